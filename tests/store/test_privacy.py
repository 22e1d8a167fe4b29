"""What the user's checkpointer encrypts or deletes is not kept in clear by us either."""

import asyncio
import hashlib
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import zstandard
from langchain_core.language_models import SimpleChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt

import recovery
from recovery.errors import StoreError, UnknownRun, UsageError
from recovery.store import open_journal
from recovery.store.journal import EncryptedRun
from recovery_checkpoints import RecoverySaver

SECRET = "PATIENT-4711"
LONG = f"{SECRET} " + "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(250))
THREAD = {"configurable": {"thread_id": "u"}}


class StreamCipher:
    """A stand-in for a real cipher, which gives noise and no error for a wrong key."""

    def __init__(self, key):
        self.key = key

    def encrypt(self, plaintext):
        nonce = os.urandom(8)
        return "stream", nonce + self._mixed(nonce, plaintext)

    def decrypt(self, name, ciphertext):
        return self._mixed(ciphertext[:8], ciphertext[8:])

    def _mixed(self, nonce, data):
        stream = hashlib.shake_128(self.key + nonce).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))


class OwnSerializer:
    """Encrypts without being an `EncryptedSerializer`."""

    def dumps_typed(self, value):
        kind, data = JsonPlusSerializer().dumps_typed(value)
        return kind, StreamCipher(b"own").encrypt(data)[1]

    def loads_typed(self, typed):
        data = StreamCipher(b"own").decrypt("", typed[1])
        return JsonPlusSerializer().loads_typed((typed[0], data))


SERDE = EncryptedSerializer(StreamCipher(b"key"))


class Scripted(SimpleChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *args, **kwargs):
        guided = any("politely" in str(message.content) for message in messages)
        return f"Dear {SECRET}" if guided else f"Oi, {SECRET}"


def is_polite(state):
    said = state["messages"][-1].content
    return recovery.Verdict(said.startswith("Dear"), f"Address {SECRET} politely.")


def clinic(saver, bills=None):
    @recovery.effect("irreversible")
    def bill(patient):
        (bills if bills is not None else []).append(patient)
        return f"billed {patient}"

    def admit(state):
        bill(SECRET)

    def answer(state):
        return {"messages": [Scripted().invoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_sequence([admit, answer])
    return builder.add_edge(START, "admit").compile(saver)


def asking(saver):
    builder = StateGraph(MessagesState)
    builder.add_node("ask", lambda state: {"messages": [interrupt(SECRET)]})
    return builder.add_edge(START, "ask").compile(saver)


def stored_bytes(db):
    """All that the store holds: its files and cells, and whatever in a cell decompresses."""
    if "://" in str(db):
        import psycopg

        url, schema = db.split("?schema=")
        with psycopg.connect(url) as link:
            names = link.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema])
            rows = [r for (t,) in names.fetchall() for r in link.execute(f"TABLE {schema}.{t}")]
        found = []
    else:
        with closing(sqlite3.connect(db)) as link:
            names = link.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            rows = [row for (name,) in names for row in link.execute(f"SELECT * FROM {name}")]
        found = [file.read_bytes() for file in Path(db).parent.glob("runs.db*") if file.is_file()]
    for cell in (cell for row in rows for cell in row):
        found.append(cell if isinstance(cell, bytes) else str(cell).encode())
        if found[-1][4:5] == b"z" and isinstance(cell, bytes) and cell[5:7] == b"\x28\xb5":
            found.append(zstandard.decompress(cell[5:]))
    return b"".join(found)


def leaks(db):
    stored = stored_bytes(db)
    return SECRET.encode() in stored or LONG[5000:5040].encode() in stored


@pytest.mark.parametrize("serde", [None, SERDE, OwnSerializer()], ids=["clear", "cipher", "own"])
@pytest.mark.parametrize("config", [THREAD, None], ids=["thread", "no thread"])
def test_a_repaired_run_is_in_clear_only_if_its_checkpointer_is(db, serde, config):
    graph = clinic(InMemorySaver(serde=serde))
    with recovery.Supervisor(graph, db=db, verify=is_polite) as supervisor:
        run = supervisor.run({"messages": [LONG]}, config)
        assert run.status == "recovered"
        assert leaks(db) == (serde is None)
    stored = recovery.Supervisor(lambda: graph, db=db).get_run(run.id)
    assert stored.model_dump(mode="json") == run.model_dump(mode="json")


@pytest.mark.parametrize("serde", [None, SERDE], ids=["clear", "cipher"])
def test_what_a_node_only_read_is_in_clear_only_if_its_checkpointer_is(db, serde):
    store = InMemoryStore()
    store.put(("patients",), "latest", {"name": SECRET})

    def look(state, *, store):
        assert store.get(("patients",), "latest")

    builder = StateGraph(MessagesState).add_node(look).add_edge(START, "look")
    graph = builder.compile(InMemorySaver(serde=serde), store=store)
    with recovery.Supervisor(graph, db=db) as supervisor:
        assert supervisor.run({"messages": []}, THREAD).status == "succeeded"
        assert leaks(db) == (serde is None)


def test_an_escalated_run_resumes_through_a_factory_and_pays_once(db):
    saver, bills = InMemorySaver(serde=SERDE), []
    options = {"db": db, "verify": is_polite, "policy": {"version": 1, "mode": "approve"}}
    with recovery.Supervisor(lambda: clinic(saver, bills), **options) as supervisor:
        run = supervisor.run({"messages": [LONG]}, THREAD)
    assert (run.status, leaks(db)) == ("escalated", False)
    with recovery.Supervisor(lambda: clinic(saver, bills), **options) as supervisor:
        assert supervisor.resume(run.id, decision="approve").status == "recovered"
    assert (bills, leaks(db)) == ([SECRET], False)


@pytest.fixture
def encrypted(db):
    with recovery.Supervisor(clinic(InMemorySaver(serde=SERDE)), db=db, verify=is_polite) as s:
        return s.run({"messages": [LONG]}, THREAD)


def test_without_the_key_a_run_is_listed_and_pruned_but_not_read(encrypted, journal, db):
    [listed], [outline] = journal.runs(), journal.outlines()
    assert (listed.status, listed.usage) == ("recovered", encrypted.usage)
    assert "RECOVERY_SERDE" in listed.reason
    assert [attempt.failure for attempt in outline.attempts] == [None, None]
    with pytest.raises(EncryptedRun, match=r"no key was given.*RECOVERY_SERDE"):
        journal.load(encrypted.id)
    with pytest.raises(EncryptedRun, match="the key that was given is another"):
        journal.encrypted_like(EncryptedSerializer(StreamCipher(b"other"))).load(encrypted.id)
    journal.save_launch(encrypted.id, {"context": SECRET})
    assert (journal.load_launch(encrypted.id), leaks(db)) == (None, False)
    assert journal.prune(keep=0) == [encrypted.id]


def test_the_command_line_says_what_is_encrypted_and_how_to_read_it(encrypted, db):
    def cli(*words):
        command = [sys.executable, "-m", "recovery", *words, "--db", db]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    assert encrypted.id in cli("runs")[1]
    status, _, complaint = cli("show", encrypted.id)
    assert (status, "RECOVERY_SERDE" in complaint) == (2, True)
    status, figures, note = cli("stats")
    assert (status, "1 recovered" in figures, "encrypted runs (1)" in note) == (0, True, True)


def test_the_environment_names_the_key_for_readers(encrypted, journal, db, monkeypatch):
    monkeypatch.setitem(sys.modules, "clinic_keys", sys.modules[__name__])
    monkeypatch.setenv("RECOVERY_SERDE", "clinic_keys:SERDE")
    assert SECRET in journal.outlines()[0].attempts[0].failure.message
    assert LONG in json.dumps(journal.load(encrypted.id).output)
    journal.save_launch(encrypted.id, {"context": SECRET})
    assert (journal.load_launch(encrypted.id), leaks(db)) == ({"context": SECRET}, False)
    with pytest.raises(EncryptedRun, match="would go on in clear"):
        journal.writer(encrypted.id)
    monkeypatch.setenv("RECOVERY_SERDE", "clinic_keys:MISSING")
    with pytest.raises(UsageError, match="cannot be imported"):
        journal.load(encrypted.id)


@pytest.mark.sqlite
def test_digests_confirm_no_guess(tmp_path):
    digests = []
    for name in ("a.db", "b.db"):
        with recovery.Supervisor(clinic(InMemorySaver(serde=SERDE)), db=tmp_path / name) as s:
            s.run({"messages": [LONG]}, THREAD)
        with closing(sqlite3.connect(tmp_path / name)) as link:
            query = "SELECT digest FROM pieces UNION SELECT digest FROM checkpoint_chunks"
            digests.append(set(link.execute(query)))
    assert digests[0] and not digests[0] & digests[1]


def test_a_cipher_that_fails_stores_nothing_in_clear(journal, db):
    class Down(StreamCipher):
        def encrypt(self, plaintext):
            raise ConnectionError("the key service is down")

    view = journal.encrypted_like(EncryptedSerializer(Down(b"")))
    with pytest.raises(StoreError, match="key service is down"):
        view.create(recovery.Run(id="a", reason=SECRET), {}, None)
    assert not leaks(db)


DELETIONS = {
    "delete_thread": lambda saver: saver.delete_thread("u"),
    "adelete_thread": lambda saver: asyncio.run(saver.adelete_thread(thread_id="u")),
    "delete_threads": lambda saver: saver.delete_threads(iter(["u"])),
    "prune": lambda saver: saver.prune(["u"], strategy="delete"),
}


@pytest.mark.parametrize("how", DELETIONS)
def test_deleting_a_thread_removes_its_bytes_and_no_other_run(db, how):
    saver, other = RecoverySaver(":memory:"), {"configurable": {"thread_id": "u|2"}}
    builder = StateGraph(MessagesState).add_node("a", lambda state: None).add_edge(START, "a")
    with recovery.Supervisor(builder.compile(saver), db=db) as supervisor:
        kept = supervisor.run({"messages": ["hello"]}, other)
        for _ in range(2):
            supervisor.run({"messages": [LONG]}, THREAD)
        saver.prune(["u"])
        assert leaks(db)
        DELETIONS[how](saver)
        assert (leaks(db), saver.get(THREAD)) == (False, None)
        assert supervisor.get_run(kept.id).status == "succeeded"


def test_a_supervised_node_of_a_bare_graph_goes_with_the_outer_thread(db):
    saver = InMemorySaver()
    with recovery.Supervisor(clinic(None), db=db) as inner:
        outer = StateGraph(MessagesState).add_node("inner", lambda state: inner.invoke(state))
        outer.add_edge(START, "inner").compile(saver).invoke({"messages": ["hello"]}, THREAD)
        assert leaks(db)
        saver.delete_thread("u")
    assert not leaks(db)


def test_a_db_that_is_refused_does_not_keep_a_thread_from_being_deleted():
    saver = InMemorySaver()
    supervisor = recovery.Supervisor(asking(saver), db=["runs.db"])
    saver.delete_thread("u")
    with pytest.raises(UsageError, match="db is a list"):
        supervisor.run({"messages": []}, THREAD)


def on_file(path):
    return SqliteSaver.from_conn_string(str(path))


def test_a_process_that_only_deletes_removes_the_runs_too(db, tmp_path):
    with on_file(tmp_path / "own.db") as saver, recovery.Supervisor(asking(saver), db=db) as first:
        first.run({"messages": []}, THREAD)
    assert leaks(db)
    with on_file(tmp_path / "own.db") as saver:
        recovery.Supervisor(asking(saver), db=db)
        saver.delete_thread("u")
    assert not leaks(db)


@pytest.mark.parametrize("policy", [None, "observe"])
def test_a_thread_deleted_elsewhere_loses_its_runs_at_its_next_run(db, tmp_path, policy):
    builder = StateGraph(MessagesState).add_node("a", lambda state: None).add_edge(START, "a")
    with on_file(tmp_path / "own.db") as saver, on_file(tmp_path / "own.db") as elsewhere:
        with recovery.Supervisor(builder.compile(saver), db=db, policy=policy) as supervisor:
            supervisor.run({"messages": [LONG]}, THREAD)
            elsewhere.delete_thread("u")
            assert leaks(db)
            assert supervisor.run({"messages": ["hello"]}, THREAD).status == "succeeded"
        assert not leaks(db)


def test_and_at_its_next_resume(db, tmp_path):
    with on_file(tmp_path / "own.db") as saver, on_file(tmp_path / "own.db") as elsewhere:
        supervisor = recovery.Supervisor(asking(saver), db=db)
        run = supervisor.run({"messages": []}, THREAD)
        elsewhere.delete_thread("u")
        with pytest.raises(UsageError, match="was deleted from its checkpointer"):
            supervisor.resume(run.id, answer="yes")
        with pytest.raises(UnknownRun):
            supervisor.get_run(run.id)
    assert not leaks(db)


@pytest.mark.parametrize("places", [("own.db", "mistaken.db"), (":memory:", ":memory:")])
def test_another_checkpointer_is_no_deletion(db, tmp_path, monkeypatch, places):
    monkeypatch.chdir(tmp_path)
    for place in places:
        with on_file(place) as saver, recovery.Supervisor(clinic(saver), db=db) as supervisor:
            supervisor.run({"messages": ["hello"]}, THREAD)
    with closing(open_journal(db)) as journal:
        assert len(journal.runs()) == 2
