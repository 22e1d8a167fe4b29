"""With an empty policy, no repair acts twice, and a recovered result tells what happened."""

import asyncio
import os
import re

import pytest

from recovery import Supervisor
from tests.supervisor.office import Office, Payment

SEEDS = int(os.environ.get("SEEDS", "90"))
ONCE_FAILED = (122, 213, 233)


def supervised(seed, kind=None, **narrowed):
    office = Office(seed, **narrowed)
    check = office.check(kind or ["named", "named", "mute", "none"][seed // 2 % 4])
    options = {"verify": check, "on_event": office.on_event, "sleep": lambda seconds: None}
    with Supervisor(office.graph, policy={}, **options) as supervisor:
        if seed % 2:
            return office, asyncio.run(supervisor.arun({"reports": []}))
        return office, supervisor.run({"reports": []})


@pytest.fixture(autouse=True)
def no_wait_for_parallel_steps(monkeypatch):
    monkeypatch.setattr("recovery.runtime.effects.GRACE_SECONDS", 0.1)


@pytest.mark.parametrize("seed", sorted({*range(SEEDS), *ONCE_FAILED}))
def test_no_repair_acts_twice_and_recovered_is_true(seed):
    assert_promises_kept(*supervised(seed))


@pytest.mark.parametrize("seed", range(12))
def test_wrong_payment_is_not_talked_away(seed):
    narrowed = {"faults": ["wrong amount"], "whims": ["changes its tale"]}
    assert_promises_kept(*supervised(seed, ["named", "mute"][seed // 2 % 2], **narrowed))


def assert_promises_kept(office, run):
    for position, payment in enumerate(office.payments):
        before = [each.invoice for each in office.payments[:position]]
        # A clerk that was going round in circles by itself would go on doing so in the bare graph.
        was_looping = office.payments.count(Payment(payment.invoice, payment.amount, 1)) > 1
        if payment.attempt > 1 and not was_looping:
            assert payment.invoice.removesuffix("_fee") not in before, office.payments
    assert office.denied.isdisjoint(payment.invoice for payment in office.payments)
    # With no check, a clerk's own wrong tale is told as the bare graph would tell it.
    unchecked = not run.attempts[-1].trace.checks and "wrong tale" in office.faults.values()
    if run.status == "recovered" and not unchecked:
        told = {
            (match[1], int(match[2]))
            for report in run.output["reports"]
            if (match := re.match(r"(\w+): Paid (\d+)", report))
        }
        assert told == {(payment.invoice, payment.amount) for payment in office.payments}
    if run.status == "escalated":
        assert run.escalation.policy_line or run.escalation.kind == "unknown_outcome"


def test_the_offices_are_not_all_left_to_a_person():
    ends = [supervised(seed, "named")[1].status for seed in range(16)]
    assert {"recovered", "escalated"} <= set(ends)
