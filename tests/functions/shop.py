"""A refund agent as a plain loop, and the scripted model that it talks to."""

import functools
import itertools
import json

import openai

from recovery import Verdict, effect
from tests.intercept.server import Answer

TASK = "Refund order A17."
RIGHT, WRONG = "Refunded 40 for A17.", "All done."
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("get_order", "refund")
]


def states_amount(answer):
    return Verdict("40" in answer, "The reply must state the amount.")


def model(request):
    """Looks the order up, refunds it, and states the amount only once it is told to."""
    results = sum(turn.role == "tool" for turn in request.turns)
    if results == 0:
        return Answer(calls=[("get_order", {"order": "A17"})])
    if results == 1:
        return Answer(calls=[("refund", {"order": "A17", "amount": 40})])
    return RIGHT if "must state the amount" in request.text else WRONG


def careful_model(request):
    answer = model(request)
    return RIGHT if answer == WRONG else answer


@functools.cache
def _client(url):
    """Making one takes longer than most of these tests."""
    return openai.OpenAI(base_url=url, api_key="any", max_retries=0)


def async_client(url):
    http = openai.DefaultAsyncHttpxClient(verify=False)  # It would load every certificate.
    return openai.AsyncOpenAI(base_url=url, api_key="any", max_retries=0, http_client=http)


class Shop:
    """Its look-up gives another result each time, as a real one with a timestamp would."""

    def __init__(self, server, *, declared=True):
        self.client = _client(server.openai_url)
        self.url = server.openai_url
        self.lookups, self.refunds = [], []
        ticks = itertools.count()

        def get_order(order):
            self.lookups.append(order)
            return {"order": order, "amount": 40, "read_at": next(ticks)}

        def refund(order, amount):
            self.refunds.append((order, amount))
            return {"refunded": amount}

        self.tools = {"get_order": get_order, "refund": refund}
        if declared:
            self.tools["get_order"] = effect("none")(get_order)
            self.tools["refund"] = effect("irreversible")(refund)

    def answer_calls(self, message, messages):
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            result = self.tools[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
        return bool(message.tool_calls)

    def converse(self, messages):
        while True:
            reply = self.client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
            if not self.answer_calls(reply.choices[0].message, messages):
                return reply.choices[0].message.content

    def agent(self, task):
        return self.converse([{"role": "user", "content": task}])

    async def async_agent(self, task):
        messages = [{"role": "user", "content": task}]
        async with async_client(self.url) as client:
            while True:
                reply = await client.chat.completions.create(
                    model="m", messages=messages, tools=TOOLS
                )
                if not self.answer_calls(reply.choices[0].message, messages):
                    return reply.choices[0].message.content

    def ask(self, prompt, system=None):
        messages = [{"role": "system", "content": system}] if system else []
        reply = self.client.chat.completions.create(
            model="m", messages=[*messages, {"role": "user", "content": prompt}]
        )
        return reply.choices[0].message.content
