"""From Python 3.14 on, an annotation may name what is only imported under TYPE_CHECKING."""

import sys

from recovery import Supervisor, effect
from tests.supervisor.kit import chain

SOURCE = """
def cancel(arguments: Missing, result: Missing): undone.append(arguments["seat"])
def allowed(arguments: Missing) -> Missing: return True

@effect("reversible", undo=cancel, check=allowed)
def book(seat: Missing) -> Missing: return seat

def check(state: Missing, inputs: Missing) -> Missing: return False
def factory(config: Missing) -> Missing: return chain(("book", lambda state: {"text": book("1A")}))
"""


def test_checks_effects_undos_and_factories_may_have_unresolved_annotations():
    names = {"effect": effect, "chain": chain, "undone": []}
    deferred = "from __future__ import annotations\n" * (sys.version_info < (3, 14))
    exec(deferred + SOURCE, names)
    policy = {"rules": [{"do": ["abort"]}]}

    run = Supervisor(names["factory"], verify=names["check"], policy=policy).run({})

    assert (run.status, run.attempts[0].failure.kind) == ("failed", "verifier")
    assert names["undone"] == ["1A"]
