"""A LangChain chat model whose reply is a function of its prompt."""

from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic import Field


class Scripted(BaseChatModel):
    answer: Callable = lambda messages: "a plain answer"
    model_name: str = "small"
    prompts: list = Field(default_factory=list)
    names: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def _reply(self, messages):
        self.prompts.append(messages)
        self.names.append(self.model_name)
        reply = self.answer(messages)
        return AIMessage(reply) if isinstance(reply, str) else reply

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages))])


class Streaming(Scripted):
    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for letter in self._reply(messages).content:
            yield ChatGenerationChunk(message=AIMessageChunk(letter))
