import copy
import gzip
import json
import random

import pytest

from recovery.errors import UsageError
from recovery.logs import diagnose, files, read_log
from tests.logs import workflow
from tests.logs.samples import CHAT, GENAI_SPANS, GROUP_CHAT, LANGFUSE, batch, span

TEXT = json.dumps(CHAT, indent=1, ensure_ascii=False)
SAYS = {"gen_ai.prompt": "Hi"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", [TEXT, "\n\n".join(map(json.dumps, CHAT))], ids=["json", "lines"])
def test_encoding_line_ends_and_json_lines_make_no_difference(write, text, encoding):
    saved = text.replace("\n", "\r\n").encode(encoding)

    assert read_log(write(saved)) == read_log(write(CHAT))


def test_a_file_cut_anywhere_is_called_truncated(write):
    log = [{"content": 'ø "\n', "n": [-1.5e-7, True, None]}]
    for whole in (json.dumps(log).encode(), json.dumps(log, indent=1, ensure_ascii=False).encode()):
        for length in range(1, len(whole)):
            with pytest.raises(UsageError, match="truncated"):
                read_log(write(whole[:length]))


REFUSED = {
    "is empty": [b"", "\ufeff \r\n", [], {}, {"messages": []}, {"resourceSpans": []}, "null"],
    "no content": [
        [{"role": "user", "content": " "}],
        {"gen_ai.operation.name": "chat"},
        batch(span(1, None, "GET /", {"http.method": "GET"})),
        {"run_type": "llm", "name": "chat", "inputs": {}, "outputs": {}},
    ],
    "unknown format.*'dependencies'": [{"dependencies": {}}],
    "format is unknown": ["role,content\nuser,hi", "2025-01-01 INFO started", "<html>"],
    "unknown format": [[1, 2, 3]],
    "not valid JSON at line 2": ['{"role": "user"}\n{role: 1}\n{"role": "user"}'],
    "not UTF-8": [TEXT.encode("cp1252")],
    "compressed": [gzip.compress(b"[]")],
    "message 6 has no role": [[*CHAT, {"content": "hi"}]],
    "1 of its 7 entries": [[*CHAT, "hi"]],
    "nested too deeply.*200": [
        "[" * 100_000,
        '{"a":' * 300 + "1" + "}" * 300,
        [span(number + 1, number, "step", SAYS) for number in range(300)],
    ],
    "own ancestors": [[span(1, 2, "a", SAYS), span(2, 1, "b", SAYS)]],
    "limit is 20,000": [json.dumps([CHAT[1]] * 20_001)],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(write, cause):
    for content in REFUSED[cause]:
        with pytest.raises(UsageError, match=rf"log\.json.*{cause}"):
            read_log(write(content))


def test_paths_that_are_no_log(tmp_path):
    large = tmp_path / "large.json"
    with large.open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)

    for path, cause in [(large, "64 MiB"), (tmp_path, "folder"), (tmp_path / "x", "not exist")]:
        with pytest.raises(UsageError, match=cause):
            read_log(path)


def test_the_deepest_file_allowed_can_be_diagnosed(write):
    state = json.loads('{"a":' * 195 + '"x"' + "}" * 195)
    run = {"run_type": "tool", "name": "deep", "inputs": state, "outputs": state, "error": "bad"}

    assert diagnose(write(run)).suspects[0].step == 0


def test_half_an_emoji_does_not_spoil_a_log(write):
    trace = read_log(write(r'[{"role": "user", "content": "cut \ud83d, whole \ud83d\ude00"}]'))

    assert trace.steps[0].output == "cut ?, whole \U0001f600"


def test_choosing_a_trace(write):
    ids = ["7", "71", "abc", "abd"]
    path = write([{"id": name, "messages": [{"role": "user", "content": name}]} for name in ids])

    chosen = [read_log(path, trace=wanted).inputs for wanted in (7, "abc", "#4")]

    assert chosen == ["7", "abc", "abd"]
    with pytest.raises(UsageError, match=r"2 traces match 'ab'.*#3 abc, #4 abd"):
        read_log(path, trace="ab")
    with pytest.raises(UsageError, match="no traces match"):
        read_log(path, trace="z")


def test_conversations_as_one_list_a_line_are_not_run_together(write):
    path = write([CHAT, CHAT[:2]], lines=True)

    with pytest.raises(UsageError, match="holds 2 traces"):
        read_log(path)
    assert len(read_log(path, trace="#2").steps) == 2


def _slots(value):
    for key in value.keys() if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _slots(value[key])


def damaged(log, rounds, seed):
    odd = [None, 0, -1, 1e400, True, "", "x", "[", "{}", "[[]]", [], {}, [None], [{}], {"a": []}]
    chance = random.Random(seed)
    for _ in range(rounds):
        broken = copy.deepcopy(log)
        for holder, key in chance.sample(list(_slots(broken)), 3):
            holder[key] = chance.choice(odd)
        yield broken


def test_a_field_of_the_wrong_type_is_read_or_refused_and_never_crashes(write):
    logs = [CHAT, GROUP_CHAT, batch(*GENAI_SPANS), LANGFUSE, workflow.langsmith_run("Oslo")]
    read = 0
    for broken in (broken for log in logs for broken in damaged(log, 60, seed=1)):
        try:
            trace = read_log(write(broken))
        except UsageError:
            continue
        assert [step.index for step in trace.steps] == list(range(len(trace.steps)))
        read += 1
    assert read > 150
