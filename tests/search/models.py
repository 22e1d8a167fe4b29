"""Fake models for the search's tests. Tokens are estimated from the texts' lengths."""

import math
import threading
from collections import Counter
from collections.abc import Callable

from langchain_core.language_models import SimpleChatModel

_lock = threading.Lock()


class Replying(SimpleChatModel):
    """`script` is a function of the prompt."""

    script: Callable
    temperature: float | None = None
    certainty: Callable | None = None
    prompts: list = []  # noqa: RUF012
    _llm_type = "replying"

    def _call(self, messages, *args, **kwargs):
        prompt = "\n".join(message.text for message in messages)
        with _lock:
            self.prompts.append(prompt)
            return self.script(prompt)

    def _generate(self, *args, **kwargs):
        result = super()._generate(*args, **kwargs)
        reply = result.generations[0].message
        if self.certainty:
            token = {"token": reply.text, "logprob": math.log(self.certainty(reply.text))}
            reply.response_metadata["logprobs"] = {"content": [token]}
        return result

    def asked(self):
        """How often each question was asked. A question is the first line of a prompt."""
        return Counter(prompt.splitlines()[0] for prompt in self.prompts)

    def guided(self):
        return [prompt for prompt in self.prompts if "earlier attempt" in prompt]


def sampling(draws, **fields):
    """Gives each question its listed replies in turn, and then the last one for ever."""

    def script(prompt):
        question = prompt.splitlines()[0]
        replies = draws[question]
        return replies[min(model.asked()[question], len(replies)) - 1]

    model = Replying(script=script, **fields)
    return model
