"""A small trained model that scores steps without generating text (StepFinder, arXiv 2606.03467).

Only `check_ready` works without the extra `sequence`.

Ours is smaller than the paper's, and reads structural traits too. It takes the category from
evidence, so that is `unknown` where evidence does not suspect the step. The shipped weights come
from 131 failures of Who&When and AgentRx, as those papers' authors labelled them:

    recovery train sequence WHO_AND_WHEN AGENTRX --out weights.npz
"""

from __future__ import annotations

import os
from pathlib import Path

from recovery.attribution.context import Context
from recovery.errors import require_extra
from recovery.values import Diagnosis, Failure, Trace

SHIPPED = Path(__file__).with_name("weights.npz")
_NEEDS = ("numpy", "autograd", "onnxruntime", "tokenizers", "huggingface_hub")


def check_installed() -> None:
    require_extra("sequence", "The attribution method 'sequence'", _NEEDS)


def check_ready() -> None:
    """Raise `UsageError` unless the extra is installed and the weights can be read."""
    check_installed()
    from recovery.attribution.research.sequence.model import SequenceModel

    SequenceModel.load(_weights())


def sequence(trace: Trace, failure: Failure, context: Context) -> Diagnosis:
    from recovery.attribution.research.sequence.model import SequenceModel

    return SequenceModel.load(_weights())(trace, failure, context)


def _weights() -> Path:
    return Path(os.environ.get("RECOVERY_SEQUENCE_WEIGHTS") or SHIPPED).expanduser()
