"""The command-line options of every benchmark that draws on the bank."""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.real.bank import Bank, served

BANK = Path(__file__).parent / "granite"


def add_bank_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tasks", type=count, metavar="N", help="only the first N tasks of each shape")
    add("--bank", type=Path, default=BANK, metavar="FOLDER", help="one for each model")
    add("--model", help="the LiteLLM model that answers the requests which the bank lacks")
    add("--api-base", metavar="URL", help="where that model is served")


def open_bank(options: argparse.Namespace, name: str) -> Bank:
    server = served(options.model, options.api_base) if options.model else None
    return Bank(options.bank / f"{name}.jsonl", server)


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count. Give a whole number from 1 up.")
    return int(text)
