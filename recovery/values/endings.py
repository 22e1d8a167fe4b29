"""How a model's reply ended, in the same words for every provider."""

from __future__ import annotations

from typing import Literal

Ending = Literal["complete", "cut_off", "filtered", "refused", "malformed", "other"]

# From the SDKs of OpenAI, Anthropic, Bedrock, Gemini, Cohere and Mistral, in lower case. Azure,
# Groq, Ollama and vLLM use OpenAI's words. LiteLLM's own mapping calls a malformed reply `stop`.
_REASONS: dict[Ending, str] = {
    "complete": "stop end_turn stop_sequence completed complete eos eos_token "
    "tool_calls tool_call tool_use function_call",
    "cut_off": "length max_tokens max_output_tokens model_length model_context_window_exceeded "
    "continuation reasoning_deadline_exceeded",
    "filtered": "content_filter content_filtered guardrail_intervened safety recitation language "
    "blocklist prohibited_content spii image_safety image_prohibited_content image_recitation "
    "model_armor jailbreak escalation pup_limited_disabled error_toxic sensitive",
    "refused": "refusal",
    "malformed": "malformed_function_call malformed_response unexpected_tool_call "
    "malformed_tool_use malformed_model_output schema_enforcement_failed",
    # LiteLLM reports these as cut off or filtered, which they are not.
    "other": "pause_turn compaction other image_other no_image",
}
_ENDINGS = {reason: ending for ending, reasons in _REASONS.items() for reason in reasons.split()}


def ending_of(finish_reason: str | None) -> Ending | None:
    """None without a reason, and `other` for a reason that is not listed here."""
    return _ENDINGS.get(finish_reason.lower(), "other") if finish_reason else None


def more_exact(translated: str | None, native: str | None) -> str | None:
    """The reason to record where a gateway gives the provider's own beside its translation."""
    if not native or ending_of(native) == ending_of(translated):
        return translated
    is_listed = native.lower() in _ENDINGS
    return native if is_listed or ending_of(translated) == "complete" else translated
