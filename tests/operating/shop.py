"""A workflow that mails a customer, and can be made to end in each way. Its agent is scripted."""

from contextlib import closing, suppress

from recovery import Supervisor, effect
from recovery.store import open_journal
from tests.supervisor.kit import HINT, blaming, chain, scripted

POLITE = "Thank you for your patience while we looked into your order. " * 8


class Crash(BaseException):
    """Ends a run as the death of its process would, with nothing said of how it ended."""


class Shop:
    """Ends each run as its `outcome` says, and keeps the mails that were really sent."""

    def __init__(self, db=None, *, kind="irreversible", checkpointer=None, **options):
        self.sent, self.db = [], db
        model = scripted(lambda prompt: "129.50" if HINT in prompt or "ok" in prompt else "192.50")

        def recall(arguments, result):
            self.sent.remove(arguments["body"])

        @effect(kind, undo=recall if kind == "reversible" else None)
        def send_mail(to, body):
            self.sent.append(body)
            return "sent"

        def draft(state):
            outcome = state["log"][0]
            return {"text": model.invoke("ok" if outcome == "succeeded" else state["log"][1]).text}

        def send(state):
            outcome, address = state["log"]
            if outcome not in ("recovered", "failed"):
                send_mail(address, f"{POLITE}We will refund {state['text']} today. {POLITE}")
            if outcome == "crashed":
                raise Crash
            if outcome.startswith("failed"):
                raise PermissionError("the account is closed")
            return {}

        def has_the_amount(state):
            assert state["text"] == "129.50", "The amount is wrong"

        graph = chain(draft, send, ("file", lambda state: {}), checkpointer=checkpointer)
        options = {"verify": has_the_amount, "name": "shop", **blaming("draft"), **options}
        options["policy"]["rules"].insert(
            0, {"when": {"error": "PermissionError"}, "do": ["abort"]}
        )
        self.supervisor = Supervisor(graph, db=db, **options)

    def run(self, outcome, run_id=None, address="ada@example.com", config=None, **options):
        """`outcome` is a status, `crashed`, or `failed-late` for a failure after the mail."""
        with suppress(Crash):
            given = {"log": [outcome, address]}
            return self.supervisor.run(given, config, run_id=run_id or outcome, **options)

    def journal(self):
        return closing(open_journal(self.db))
