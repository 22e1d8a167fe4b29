"""A tool that logs what really happened, and a workflow that plans its calls."""

from langchain_core.tools import StructuredTool

from tests.supervisor.kit import HINT, blaming, chain, nothing_bad, scripted


class World:
    """One tool, `act`, with a log of what really happened."""

    def __init__(self, fails=0):
        self.log = []
        self.fails = fails
        self.act = StructuredTool.from_function(self._act, name="act", description="Act.")

    def _act(self, what: str, note: str = "") -> str:
        self.log.append(what)
        if self.fails:
            self.fails -= 1
            raise ConnectionError("the line dropped")
        return f"receipt {len(self.log)}"

    def cancel(self, arguments, result):
        self.log.append(f"undo {arguments['what']} ({result})")


def planned(world, first, second):
    """A planner whose plan lists calls, a node that makes them, and a fault that guidance mends."""
    model = scripted(lambda prompt: f"good {second}" if HINT in prompt else f"bad {first}")

    def plan(state):
        return {"text": model.invoke("plan").text}

    def work(state):
        whats = state["text"].split()[1:]
        return {"log": [world.act.invoke({"what": what}) for what in whats]}

    return chain(plan, work)


def declared(world, kind, *choices, **options):
    rule = {"effect": kind, **({"undo": "cancel"} if kind == "reversible" else {})}
    scripted_blame = blaming(*choices or ["plan"], tools={"act": rule} if kind else {}, **options)
    return {"verify": nothing_bad, "undo": [world.cancel], **scripted_blame}
