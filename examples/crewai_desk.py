"""A refund desk in CrewAI: a clerk refunds, and a writer texts the customer.

    pip install crewai
    OPENAI_API_KEY=… python examples/crewai_desk.py "Please refund order 7."

The agents are plain ones. Only the two decorators from `recovery` were added.
"""

import sys

from crewai import Agent, Crew, Task
from crewai.tools import tool

from recovery import effect, supervised

ORDERS = {7: 30, 8: 125, 9: 64}


@tool
@effect("irreversible", key="order")
def refund(order: int) -> str:
    """Refund an order."""
    print(f"Paying order {order} back.")
    return f"Refunded {ORDERS[order]} euros. Reference RF-{4400 + order}."


clerk = Agent(role="clerk", goal="Refund orders.", backstory="You are exact.", tools=[refund])
writer = Agent(role="writer", goal="Inform customers.", backstory="You are brief.")
crew = Crew(
    agents=[clerk, writer],
    tasks=[
        Task(description="{message}", expected_output="The refund's result.", agent=clerk),
        Task(
            description="Text the customer the refund's reference.",
            expected_output="At most 70 characters.",
            agent=writer,
        ),
    ],
)


def fit_to_send(text, effects):
    assert effects, "No refund was made."
    reference = effects[0].result.split()[-1].rstrip(".")
    assert reference in text, "The text must quote the refund's reference."
    assert len(text) <= 70, "The text must have at most 70 characters."


@supervised(verify=fit_to_send)
def desk(message: str) -> str:
    return crew.kickoff({"message": message}).raw


if __name__ == "__main__":
    run = desk.run(sys.argv[1] if sys.argv[1:] else "Please refund order 7.")
    print(f"{run.status}: {run.output}")
