"""A supervised function for the command line, workers and crashes. It keeps its acts in files."""

import os
import signal
from pathlib import Path
from types import SimpleNamespace

from recovery import effect, supervised
from tests.functions.shop import Shop, states_amount


def note(line):
    with Path("done.txt").open("a") as file:
        file.write(f"{line}\n")


def spring_trap(name):
    if Path(name).exists():
        Path(name).rename(f"sprung-{os.getpid()}")
        os.kill(os.getpid(), signal.SIGKILL)


def refund(order, amount):
    note("refund")
    spring_trap("die-in-refund")
    return "refunded"


def converse(task, refund):
    shop = Shop(SimpleNamespace(openai_url=os.environ["OPENAI_BASE_URL"]))
    shop.tools["refund"] = refund
    answer = shop.agent(task)
    spring_trap("die-at-end")
    return answer


@supervised(verify=states_amount)
def agent(task):
    return converse(task, effect("irreversible")(refund))


@supervised(verify=states_amount)
def bare_agent(task):
    return converse(task, refund)
