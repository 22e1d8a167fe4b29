"""A refund desk with a scripted model, and the same one-agent workflow in each framework."""

import asyncio
import inspect
from collections import Counter
from typing import TypedDict

from langgraph.graph import START, StateGraph

import recovery
from tests.intercept.server import Answer

TASK = "Refund order 7."
COMPLAINT = "The reply must give the amount in euros."
RIGHT, WRONG = "Refunded 30 euros.", "Refunded."
LOOK_UP, REFUND = ("get_order", {"order": 7}), ("refund", {"order": 7, "amount": 30})


def in_euros(reply):
    return recovery.Verdict(passed="euros" in str(reply), message=COMPLAINT)


def results(request):
    return [turn.text for turn in request.turns if turn.role == "tool"]


def guided(request):
    return COMPLAINT in request.text


class Shop:
    def __init__(self):
        self.calls = Counter()
        self.refund_fails_with = None

        def get_order(order: int) -> str:
            """Look an order up."""
            self.calls["get_order"] += 1
            return f"Order {order} cost 30."

        def refund(order: int, amount: int, note: str = "") -> str:
            """Pay an order back."""
            self.calls["refund"] += 1
            if self.refund_fails_with:
                raise self.refund_fails_with
            return f"Paid {amount} back."

        self.get_order, self.refund = get_order, refund
        self.tools = [get_order, refund]

    @staticmethod
    def model(request):
        """Looks up, refunds, and leaves out the currency unless guidance reaches it."""
        seen = "\n".join(results(request))
        if "cost" not in seen:
            return Answer(calls=[LOOK_UP])
        if len(results(request)) == 1 or results(request)[-1].startswith("Order"):
            return Answer(calls=[REFUND])
        return RIGHT if guided(request) else WRONG


def agents_model():
    """The SDK's default client is shared by the process, and its connections by event loops."""
    from agents import OpenAIResponsesModel
    from openai import AsyncOpenAI

    return OpenAIResponsesModel("gpt-4o-mini", AsyncOpenAI(max_retries=0))


def _openai_agents(tools):
    from agents import Agent, Runner, function_tool

    agent = Agent("billing", tools=[*map(function_tool, tools)], model=agents_model())
    return lambda task: asyncio.run(Runner.run(agent, task)).final_output


def _pydantic_ai(tools):
    from pydantic_ai import Agent

    agent = Agent("openai:gpt-4o-mini", name="billing", tools=tools)
    return lambda task: asyncio.run(agent.run(task)).output


def crew_member(role, tools=(), **options):
    from crewai import Agent
    from crewai.tools import BaseTool, tool

    tools = [each if isinstance(each, BaseTool) else tool(each) for each in tools]
    options.setdefault("llm", "openai/gpt-4o-mini")
    return Agent(role=role, goal="Help.", backstory="You help.", tools=tools, **options)


def _crewai(tools):
    from crewai import Crew, Task

    agent = crew_member("billing", tools)
    task = Task(description="{task}", expected_output="A sentence.", agent=agent)
    crew = Crew(agents=[agent], tasks=[task])
    return lambda task: crew.kickoff({"task": task}).raw


FRAMEWORKS = {"agents": _openai_agents, "pydantic_ai": _pydantic_ai, "crewai": _crewai}


def as_function(function, verify=in_euros, **options):
    agent = recovery.supervised(verify=verify, **options)(function)
    is_async = inspect.iscoroutinefunction(function)
    return asyncio.run(agent.arun(TASK)) if is_async else agent.run(TASK)


class _State(TypedDict):
    reply: object


def in_node(function, verify=in_euros, **options):
    async def anode(state):
        return {"reply": await function(TASK)}

    is_async = inspect.iscoroutinefunction(function)
    builder = StateGraph(_State)
    builder.add_node("desk", anode if is_async else lambda state: {"reply": function(TASK)})
    graph = builder.add_edge(START, "desk").compile()
    supervisor = recovery.Supervisor(graph, verify=lambda state: verify(state["reply"]), **options)
    inputs = {"reply": ""}
    return asyncio.run(supervisor.arun(inputs)) if is_async else supervisor.run(inputs)


ENGINES = {"function": as_function, "node": in_node}


def reply_of(run):
    return run.output["reply"] if isinstance(run.output, dict) else run.output


def tool_calls(run, attempt=0):
    return [call for step in run.attempts[attempt].trace.steps for call in step.tool_calls]


def speakers(run, attempt=0):
    return [step.agent for step in run.attempts[attempt].trace.steps if step.model_calls]
