"""Turns texts into unit vectors with a sentence embedder in ONNX form."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recovery.errors import UsageError

Array = NDArray[np.floating[Any]]
Embed = Callable[[Sequence[str]], Array]

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
_MOST_TOKENS = 128
_REMEMBERED = 20_000


def load_embedder(name: str) -> Embed:
    """`name` is on the Hugging Face hub, or a folder. `RECOVERY_EMBEDDER` names a local copy."""
    return _load(os.environ.get("RECOVERY_EMBEDDER") or name)


@cache
def _load(name: str) -> Embed:
    import onnxruntime  # type: ignore[import-untyped]
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Spinning threads would take the processor from the workflow.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        tokenizer = Tokenizer.from_file(_file(name, "tokenizer.json"))
        session = onnxruntime.InferenceSession(
            _file(name, "onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:  # These libraries share no base class for their errors.
        raise UsageError(
            f"The embedder {name} cannot be loaded ({type(error).__name__}). Connect to the "
            "Hugging Face hub once, or set RECOVERY_EMBEDDER to a folder that holds its "
            "tokenizer.json and onnx/model.onnx."
        ) from error
    tokenizer.no_padding()
    tokenizer.enable_truncation(_MOST_TOKENS)
    wanted = [entry.name for entry in session.get_inputs()]

    # Steps recur in every attempt of a run, and in every fold of an evaluation.
    @lru_cache(_REMEMBERED)
    def embed_one(text: str) -> Array:
        ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean: Array = session.run(None, {key: inputs[key] for key in wanted})[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    return lambda texts: np.stack([embed_one(text) for text in texts])


def _file(name: str, file: str) -> str:
    if (folder := Path(name).expanduser()).is_dir():
        return str(folder / file)
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    try:
        return hf_hub_download(name, file, local_files_only=True)
    except LocalEntryNotFoundError:
        was_quiet = are_progress_bars_disabled()
    if was_quiet:
        return hf_hub_download(name, file)
    disable_progress_bars()
    try:
        return hf_hub_download(name, file)
    finally:
        enable_progress_bars()
