"""The sequence model, trained for real on a bag-of-words embedder that needs no download."""

import random
import zlib

import pytest
from typer.testing import CliRunner

from recovery.attribution import Context, attribute
from recovery.attribution.dispatch import check_method
from recovery.attribution.examples import Example, confirmed_repair
from recovery.cli.app import app
from recovery.errors import UsageError
from recovery.evaluation.cases import Case, Label
from recovery.evaluation.fitting import refit
from recovery.store import open_journal
from recovery.values import Attempt, Error, Repair, Run, Status, Suspect
from tests.attribution.traces import WRONG, chat

np = pytest.importorskip("numpy")
pytest.importorskip("autograd")

from recovery.attribution.research.sequence import embedder, network, training  # noqa: E402
from recovery.attribution.research.sequence.features import encode  # noqa: E402
from recovery.attribution.research.sequence.model import SequenceModel  # noqa: E402

real_embedder = embedder.load_embedder


def bag_of_words(texts):
    vectors = np.full((len(texts), 384), 1e-3, dtype=np.float32)
    for row, text in enumerate(texts):
        for word in text.split():
            vectors[row, zlib.crc32(word.encode()) % 384] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(embedder, "load_embedder", lambda name: bag_of_words)
    monkeypatch.setattr(training, "_MOST_EPOCHS", 40)


def recovered(number, **repair):
    """A run whose mistake lies at a random step, where the winning repair blamed it."""
    pick = random.Random(number)
    length = pick.randrange(6, 9)
    culprit = pick.randrange(length)
    trace = chat(length, culprit, live=True)
    trace.inputs = f"Order {number}"
    blamed = Suspect(step=culprit, agent="a", category="unknown", reason="", confidence=0.5)
    won = Attempt(number=2, repair=Repair(action="revise_prompt", suspect=blamed, **repair))
    attempts = [Attempt(trace=trace, failure=WRONG), won]
    return Run(id=f"run-{number}", status=Status.RECOVERED, attempts=attempts)


def hits(context):
    fresh = [confirmed_repair(recovered(number)) for number in range(100, 120)]
    return sum(attribute(e.trace, WRONG, context).suspects[0].step == e.step for e in fresh)


def test_users_retrain_on_their_confirmed_repairs(tmp_path, monkeypatch):
    db, weights = tmp_path / "runs.db", tmp_path / "weights.npz"
    journal = open_journal(db)
    for run in map(recovered, range(20)):
        writer = journal.create(run, {}, None)
        writer.save(run, {}, run.attempts)
        writer.record(run.attempts[0], run.attempts[0].trace.steps)
    journal.close()
    done = CliRunner().invoke(app, ["train", "sequence", "--db", str(db), "--out", str(weights)])
    assert done.exit_code == 0, done.output
    shipped = hits(Context(method="sequence"))
    monkeypatch.setenv("RECOVERY_SEQUENCE_WEIGHTS", str(weights))
    assert hits(Context(method="sequence")) >= 18 > shipped


def test_evaluation_replaces_the_shipped_weights(monkeypatch):
    monkeypatch.setattr(training, "_MOST_EPOCHS", 10)
    cases = [Case(str(n), chat(6, None), Label(5, "reviewer"), str(n), "") for n in range(4)]
    context = refit(cases, Context(method="sequence"))
    assert attribute(chat(6, None), WRONG, context).suspects[0].step == 5
    assert attribute(chat(6, None), WRONG, Context(method="sequence")).suspects[0].step != 5


def test_restarts_and_waits_confirm_no_step():
    assert confirmed_repair(recovered(1, restart=True)) is None
    waited = recovered(1)
    error = Error(type="Timeout", message="", condition="transient")
    waited.attempts[0].failure = WRONG.model_copy(update={"error": error})
    assert confirmed_repair(waited) is None


def test_the_shipped_weights_rank_only_steps_that_called_a_model():
    trace = chat()
    for step in trace.steps[:3]:
        step.model_calls = []
    diagnosis = attribute(trace, WRONG, Context(method="sequence"))
    assert (diagnosis.method, len(diagnosis.suspects)) == ("sequence", 5)
    assert all(suspect.step >= 3 and suspect.evidence for suspect in diagnosis.suspects)


def test_padding_changes_no_score():
    pick = np.random.default_rng(0)
    weights = {name: pick.normal(size=shape) for name, shape in network.shapes(384).items()}
    short, long = encode(chat(5), bag_of_words), encode(chat(12), bag_of_words)
    alone = network.forward(weights, network.batch([short]))[0][0]
    padded = network.forward(weights, network.batch([short, long]))[0][0]
    assert padded[:5] == pytest.approx(alone, abs=1e-4)


def test_a_model_with_no_opinion_abstains_on_a_log_only():
    blank = SequenceModel([{k: np.zeros(shape) for k, shape in network.shapes(384).items()}], "")
    assert blank(chat(), WRONG, Context()).abstained
    assert blank(chat(live=True), WRONG, Context()).suspects


def test_too_few_examples_are_refused():
    with pytest.raises(UsageError, match="at least 4 different inputs"):
        training.train([Example(chat(), WRONG, 4, "one question")] * 9)


@pytest.mark.parametrize("content", [None, b"", b"not weights", b"PK\x03\x04 cut short"])
def test_unusable_weights_are_refused_before_a_run(tmp_path, monkeypatch, content):
    file = tmp_path / "weights.npz"
    if content is not None:
        file.write_bytes(content)
    monkeypatch.setenv("RECOVERY_SEQUENCE_WEIGHTS", str(file))
    with pytest.raises(UsageError, match=r"weights\.npz.*recovery train sequence"):
        check_method("sequence")


def test_a_missing_embedder_leaves_evidence_in_force(tmp_path, monkeypatch):
    monkeypatch.setattr(embedder, "load_embedder", real_embedder)
    monkeypatch.setenv("RECOVERY_EMBEDDER", str(tmp_path))
    diagnosis = attribute(chat(), WRONG, Context(method="sequence"))
    assert diagnosis.suspects == attribute(chat(), WRONG).suspects
    assert "RECOVERY_EMBEDDER" in diagnosis.warnings[-1]


def test_the_real_embedder_if_it_is_already_downloaded():
    from huggingface_hub import try_to_load_from_cache

    name = embedder.DEFAULT_EMBEDDER
    if not isinstance(try_to_load_from_cache(name, "onnx/model.onnx"), str):
        pytest.skip("the embedder is not in the Hugging Face cache")
    error, failure, pie = real_embedder(name)(["an error occurred", "it failed", "apple pie"])
    assert error @ failure > error @ pie + 0.2
