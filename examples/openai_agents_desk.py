"""A refund desk in OpenAI Agents: triage hands the customer off to billing.

    pip install openai-agents
    OPENAI_API_KEY=… python examples/openai_agents_desk.py "Please refund order 7."

The agents are plain ones. Only the two decorators from `recovery` were added.
"""

import asyncio
import sys

from agents import Agent, Runner, function_tool

from recovery import effect, supervised

ORDERS = {7: 30, 8: 125, 9: 64}


@function_tool
@effect("irreversible", key="order")
def refund(order: int) -> str:
    """Refund an order."""
    print(f"Paying order {order} back.")
    return f"Refunded {ORDERS[order]} euros. Reference RF-{4400 + order}."


billing = Agent(
    name="billing",
    instructions="Refund the order. Then text the customer its reference, in 70 characters.",
    tools=[refund],
)
triage = Agent(name="triage", instructions="Hand refunds off to billing.", handoffs=[billing])


def fit_to_send(text, effects):
    assert effects, "No refund was made."
    reference = effects[0].result.split()[-1].rstrip(".")
    assert reference in text, "The text must quote the refund's reference."
    assert len(text) <= 70, "The text must have at most 70 characters."


@supervised(verify=fit_to_send)
async def desk(message: str) -> str:
    result = await Runner.run(triage, message)
    return result.final_output


if __name__ == "__main__":
    run = asyncio.run(desk.arun(sys.argv[1] if sys.argv[1:] else "Please refund order 7."))
    print(f"{run.status}: {run.output}")
