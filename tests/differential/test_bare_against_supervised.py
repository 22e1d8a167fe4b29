"""A healthy supervised run cannot be told from the bare one.

`RECOVERY_TEST_SEEDS=100:2000` runs another range of seeds.
"""

import os

import pytest

from recovery import Supervisor
from tests.differential.graphs import Workflow
from tests.differential.observing import converse

SEEDS = range(*map(int, os.environ.get("RECOVERY_TEST_SEEDS", "0:60").split(":")))


def first_difference(bare, ours, path=""):
    if type(bare) is type(ours) is dict:
        parts = [(key, bare.get(key), ours.get(key)) for key in {**bare, **ours}]
    elif type(bare) is type(ours) is list and len(bare) == len(ours):
        parts = zip(range(len(bare)), bare, ours, strict=True)
    elif type(bare) is type(ours) is list:
        only = [[x for x in a if a.count(x) > b.count(x)] for a, b in ((bare, ours), (ours, bare))]
        return f"{path}: only bare has {only[0]}, and only ours has {only[1]}"
    else:
        return None if bare == ours else f"{path}: bare has {bare}, and ours has {ours}"
    found = (first_difference(a, b, f"{path}/{key}") for key, a, b in parts if a != b)
    return next(found, None)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_workflow(seed):
    bare, ours, events = Workflow(seed, as_bare=True), Workflow(seed, as_bare=True), []
    policy = "observe" if seed % 10 == 9 else "default"
    with Supervisor(ours.graph, policy=policy, on_event=events.append) as supervisor:
        pairs = zip(converse(bare.graph, bare, seed), converse(supervisor, ours, seed), strict=True)
        for (label, expected), (_, found) in pairs:
            if difference := first_difference(expected, found):
                pytest.fail(f"{label}{difference}")
    assert not [event.message for event in events if event.type in ("failure", "rewind")]
