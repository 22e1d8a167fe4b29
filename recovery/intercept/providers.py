"""Reads a model's name, written LiteLLM's way (`provider/model`) or LangChain's (with a colon)."""

from __future__ import annotations

import re

# LiteLLM's name for a provider, and LangChain's.
LANGCHAIN_NAMES = {
    "anthropic": "anthropic",
    "azure": "azure_openai",
    "azure_ai": "azure_ai",
    "bedrock": "bedrock_converse",
    "cohere": "cohere",
    "deepseek": "deepseek",
    "fireworks_ai": "fireworks",
    "gemini": "google_genai",
    "groq": "groq",
    "huggingface": "huggingface",
    "mistral": "mistralai",
    "nvidia_nim": "nvidia",
    "ollama": "ollama",
    "ollama_chat": "ollama",
    "openai": "openai",
    "openrouter": "openrouter",
    "perplexity": "perplexity",
    "together_ai": "together",
    "vertex_ai": "google_vertexai",
    "watsonx": "ibm",
    "xai": "xai",
}
_PROVIDERS = {
    **{theirs: ours for ours, theirs in LANGCHAIN_NAMES.items()},
    **{name: name for name in LANGCHAIN_NAMES},
    "amazon_bedrock": "bedrock",
    "azure": "azure",
}
# LiteLLM's options that belong to one provider, and must never be used for another.
ENDPOINT = (
    "api_key",
    "api_base",
    "api_version",
    "base_url",
    "client",
    "custom_llm_provider",
    "deployment_id",
    "extra_headers",
    "headers",
    "organization",
)
_PREFIXED = re.compile(r"(\w+)([/:])(.+)")


def split_model(name: str) -> tuple[str | None, str]:
    """The provider, as LiteLLM calls it, and the rest. `llama3:8b` names no provider."""
    match = _PREFIXED.fullmatch(name)
    # `mistral:7b` is a model and its size, as Ollama writes them.
    if match and match[1] in _PROVIDERS and not re.match(r":(\d|latest$)", match[2] + match[3]):
        return _PROVIDERS[match[1]], match[3]
    return None, name


def for_litellm(name: str) -> str:
    provider, model = split_model(name)
    return f"{provider}/{model}" if provider else name


def within(provider: str | None, current: str, target: str) -> str | None:
    """What a client of `provider` calls `target`; None if only another provider has it."""
    wanted, model = split_model(target)
    if split_model(current)[0] is not None:
        return for_litellm(target)  # The client talks to a gateway, which takes such names.
    same = wanted is None or LANGCHAIN_NAMES[wanted] == LANGCHAIN_NAMES.get(
        _PROVIDERS.get(provider or "", "")
    )
    return model if same else None


def same_provider(current: str, target: str, declared: str | None = None) -> tuple[str, bool]:
    """LiteLLM's name for `target`, and whether the key and address for `current` apply to it."""
    import litellm

    def provider_of(model: str) -> str | None:
        prefix, slash, _ = model.partition("/")
        if slash and prefix in litellm.provider_list:
            return prefix
        provider = litellm.model_cost.get(model, {}).get("litellm_provider")
        return str(provider) if provider else None

    target = for_litellm(target)
    now, wanted = declared or provider_of(current), provider_of(target)
    if wanted is None and now and not declared:
        return f"{now}/{target}", True
    return target, wanted in (None, now)
