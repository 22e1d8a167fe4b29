"""A refund desk in Pydantic AI: a clerk refunds, and a writer texts the customer.

    pip install 'pydantic-ai-slim[openai]'
    OPENAI_API_KEY=… python examples/pydantic_ai_desk.py "Please refund order 7."

The agents are plain ones. Only the two decorators from `recovery` were added.
"""

import os
import sys

from pydantic_ai import Agent

from recovery import effect, supervised

MODEL = os.environ.get("MODEL", "openai:gpt-4o-mini")
ORDERS = {7: 30, 8: 125, 9: 64}


@effect("irreversible", key="order")
def refund(order: int) -> str:
    """Refund an order."""
    print(f"Paying order {order} back.")
    return f"Refunded {ORDERS[order]} euros. Reference RF-{4400 + order}."


clerk = Agent(MODEL, instructions="Refund the order, and report the result.", tools=[refund])
writer = Agent(MODEL, instructions="Text the customer the refund's reference, in 70 characters.")


def fit_to_send(text, effects):
    assert effects, "No refund was made."
    reference = effects[0].result.split()[-1].rstrip(".")
    assert reference in text, "The text must quote the refund's reference."
    assert len(text) <= 70, "The text must have at most 70 characters."


@supervised(verify=fit_to_send)
def desk(message: str) -> str:
    report = clerk.run_sync(message).output
    return writer.run_sync(report).output


if __name__ == "__main__":
    run = desk.run(sys.argv[1] if sys.argv[1:] else "Please refund order 7.")
    print(f"{run.status}: {run.output}")
