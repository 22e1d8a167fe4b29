"""Work grows with a log's length and no faster, and what is past a limit is never parsed."""

import json
import sys

import pytest

from benchmarks.large_inputs import LOGS, write_log
from recovery.attribution.evidence.logs import messages
from recovery.errors import UsageError
from recovery.logs import diagnose, files, read_log
from recovery.logs.diagnosis import failure_of

FAILURE = "The notes miss part 7"


def lines_executed(function):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(count)
    try:
        function()
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("kind", LOGS)
def test_four_times_the_log_is_about_four_times_the_work(kind, tmp_path):
    def work(size):
        write_log(path := tmp_path / "log.jsonl", LOGS[kind](size))
        return lines_executed(lambda: diagnose(path, failure=FAILURE))

    work(12)  # The first diagnosis also imports modules.
    assert work(1200) < 4.6 * work(300)


def test_a_message_is_not_compared_with_every_word_before_it(tmp_path, monkeypatch):
    """A set operation is one line however much it does, so this counts hashes."""
    hashes = []

    class Word(str):
        def __hash__(self):
            hashes.append(None)
            return super().__hash__()

    words_of = messages.words_of
    monkeypatch.setattr(messages, "words_of", lambda text: set(map(Word, words_of(text))))
    write_log(path := tmp_path / "log.jsonl", LOGS["Who&When"](500))
    diagnose(path)
    assert 500 < len(hashes) < 500 * 40


@pytest.mark.parametrize(
    "text",
    [
        "{}\n" * 11 + "never parsed",
        json.dumps([{}] * 11),
        json.dumps([[{"a": 1}] * 6] * 2),
        json.dumps({"spans": [{}] * 11}),
        json.dumps({"runs": [{}] * 11}),
    ],
)
def test_too_many_entries_are_refused(text, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ENTRIES", 10)
    (path := tmp_path / "log.json").write_text(text)
    with pytest.raises(UsageError, match=r"log\.json.*too many entries: the limit is 10\. Export"):
        read_log(path)


def test_values_are_counted_before_parsing_and_only_outside_strings(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_VALUES", 20)
    path = tmp_path / "log.json"
    texts = ['a "quoted, text", ' * 30 + "\\", json.dumps([1] * 30), "", "{[," * 30]
    path.write_text(json.dumps([{"role": "user", "content": text} for text in texts]))
    assert [step.output for step in read_log(path).steps] == texts
    assert files.decoded(texts[1]) == texts[1]

    path.write_text("[" + "{}," * 30 + "never parsed")
    with pytest.raises(UsageError, match="too many JSON values: the limit is 20"):
        read_log(path)
    path.write_text("a,b,c\n" * 30)
    with pytest.raises(UsageError, match="is not JSON"):
        read_log(path)


def test_a_long_cycle_is_found_in_linear_work(tmp_path):
    def work(length):
        replies = (
            {"role": "assistant", "content": f"Part {n % length}"} for n in range(6 * length)
        )
        write_log(path := tmp_path / "log.jsonl", replies)
        trace, found = read_log(path), []
        lines = lines_executed(lambda: found.append(failure_of(trace)))
        assert found[0].kind == "loop"
        return lines

    assert work(280) < 4.6 * work(70)
