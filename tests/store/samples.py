"""Made-up runs, for tests of the store and the command line that need no graph."""

import sqlite3
from contextlib import closing

from recovery.store.journal import Entry
from recovery.values import (
    Attempt,
    Category,
    Change,
    Diagnosis,
    Error,
    Failure,
    ModelCall,
    Repair,
    Run,
    Status,
    Step,
    Suspect,
    ToolCall,
    ToolRequest,
    Trace,
    Usage,
    Verdict,
)

USAGE = Usage(model_calls=1, input_tokens=30, output_tokens=12, cost_usd=0.25)


def everything(value):
    """A value as nested data that includes private fields and tells 1 from True."""
    if hasattr(type(value), "model_fields"):
        return {name: everything(item) for name, item in value}
    if isinstance(value, dict):
        return [(key, everything(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return (type(value).__name__, [everything(item) for item in value])
    return (type(value).__name__, value)


def full_step(index, text="text", **fields):
    error = Error(type="KeyError", message=text, bases=("LookupError",), retry_after=1.5)
    call = ModelCall(
        model="scripted",
        prompt=[{"role": "user", "content": text * 400}],
        guidance=text,
        tools=("pay",),
        reply=text,
        tool_requests=[ToolRequest(name="pay", arguments={"amount": 3}, error=text)],
        finish_reason="stop",
        error=error,
        usage=USAGE,
        replayed=True,
        order=1,
        identity="abc",
        recording={"choices": [text]},
    )
    defaults = {
        "node": "write",
        "path": ("team", "write"),
        "agent": "writer",
        "lane": "team/write",
        "visit": index,
        "turn": index + 1,
        "role": "assistant",
        "input": {"notes": [text] * 400, "n": index},
        "reads": ("notes",),
        "output": {"draft": text},
        "goto": ("review",),
        "model_calls": [call],
        "tool_calls": [
            ToolCall(tool="pay", arguments={"to": text}, result=[text], effect="irreversible")
        ],
        "error": error,
        "checks": [Verdict(False, text, check="limit")],
        "cached": True,
        "seconds": 0.5,
        "site": {"checkpoint": text},
    }
    return Step(index=index, **defaults | fields)


def repaired_run(run_id="run-1", text="text"):
    """A run of two attempts, and its ledger."""
    suspect = Suspect(
        step=1,
        agent="writer",
        category=Category.TOOL_CALL,
        kind="bad_arguments",
        reason=f"It wrote {text}",
        confidence=0.8,
        evidence=(text,),
    )
    steps = [full_step(0, text), full_step(1, text, parent=0), full_step(2, text, parent=0)]
    first = Attempt(
        trace=Trace(steps=steps, inputs={"task": text}, output=text, checks=[Verdict(False, text)]),
        failure=Failure(kind="verifier", message=text, related=(1, 2)),
        diagnosis=Diagnosis(suspects=[suspect], usage=USAGE),
        usage=USAGE,
    )
    trace = first.trace.branch((0, 2))
    trace.steps.append(full_step(2, text, attempt=2, node="review", path=("review",)))
    trace.checks.append(Verdict(True, check="is_right"))
    repair = Repair(
        action="revise_prompt",
        rule="policy.yaml:7",
        suspect=suspect,
        steps=(1,),
        changes=[Change(step=1, guidance=f"Mend {text}")],
    )
    second = Attempt(number=2, repair=repair, trace=trace, usage=USAGE, kept_from=(0, 2))
    entries = [
        Entry(id=0, tool="pay", effect="irreversible", arguments={"to": text}, state="done"),
        Entry(id=1, tool="pay", state="void", key=text, payload=("msgpack", b"\x00\xff")),
        Entry(id=2, tool="ask", kind="answer", result=text, detail={"a": 1}, payload=("null", b"")),
    ]
    run = Run(
        id=run_id,
        name="writers",
        thread_id="thread-1",
        status=Status.RECOVERED,
        reason=text,
        repairs=1,
        usage=USAGE + USAGE,
        output={"draft": text},
        attempts=[first, second],
        effects=[entries[0].record()],
        warnings=[text],
    )
    return run, entries


def store(journal, run, entries=()):
    writer = journal.create(run.model_copy(update={"attempts": run.attempts[:1]}), {}, None)
    for attempt in run.attempts:
        writer.save(run, {}, [attempt])
        writer.record(attempt, [step for step in attempt.trace.steps if not step.kept], entries)
    return writer


def start(journal, run_id="run-1", **fields):
    """A stored run with no steps yet, and its writer."""
    run = Run(id=run_id, attempts=[Attempt()], **fields)
    return run, journal.create(run, {}, None)


def size(path):
    """The bytes of the database, wherever its pages are now."""
    with closing(sqlite3.connect(path)) as db:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return db.execute(query).fetchone()[0]
