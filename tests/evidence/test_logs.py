import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recovery.attribution import Context
from recovery.attribution.evidence import evidence
from recovery.attribution.evidence.logs.fitting import fit
from recovery.attribution.evidence.logs.scoring import shipped_weights
from recovery.evaluation.cases import examples_of, load_cases
from recovery.logs import who_and_when
from recovery.values import Error, Failure, ModelCall, Step, ToolCall, ToolRequest, Trace

FAILED = Failure(kind="log", message="")


def top(*messages, failure=FAILED):
    history = [{"role": role, "content": content} for role, content in messages]
    trace = who_and_when.build({"question": "How tall is the mast?", "history": history})
    return evidence(trace, failure, Context()).suspects[0]


def test_the_turn_that_made_up_the_answer_outranks_an_earlier_one():
    suspect = top(
        ("Ada", "We need the harbour register before going further."),
        ("Bo", "The register is closed, so assume a typical mast of 31.5 metres."),
        ("Ada", "Agreed, and thanks for looking. The answer is 31.5"),
    )
    assert (suspect.step, suspect.agent, suspect.category) == (1, "Bo", "verification")
    assert "assume" in suspect.evidence[0]
    assert suspect.confidence < 0.8


def test_a_message_about_a_placeholder_is_not_said_to_have_made_one_up():
    suspect = top(("Bo", "The register lists that name only as a placeholder for new masts."))
    assert suspect.kind != "invented_result" and "make up" not in suspect.reason


def test_the_worker_outranks_whoever_hands_out_the_work():
    suspect = top(
        ("Lead (-> Scout)", "Please look through the harbour register for that vessel."),
        ("Scout", "Opened a page about lighthouses along the northern coast."),
    )
    assert suspect.agent == "Scout"


def test_a_message_of_what_failed_is_followed_in_a_log_too():
    suspect = top(
        ("Ada", "The hull measures 12 metres by 40 metres overall."),
        ("Bo", "Her builder was Nordvik, according to my notes."),
        failure=Failure(kind="log", message="unknown builder 'Nordvik'"),
    )
    assert suspect.agent == "Bo"


def test_it_abstains_when_no_agent_spoke():
    trace = Trace(steps=[Step(index=0, node="user", role="user", output="Hi")], source="openai")
    diagnosis = evidence(trace, FAILED, Context())
    assert diagnosis.abstained and not diagnosis.suspects


def test_the_shipped_weights_are_what_fitting_gives(public_data):
    cases = load_cases(public_data / "who_and_when")
    cases += load_cases(public_data / "agentrx_tau_retail")
    assert fit(examples_of(cases)) == pytest.approx(shipped_weights(), abs=0.011)


TEXT = st.sampled_from(
    ["", " ", "0.0", "'a' 12", "Error: x", "APPROVED", "I sent İt", "plan", "(["]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 20) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
ERRORS = st.none() | st.builds(Error, type=st.just("KeyError"), message=TEXT)
MODEL_CALLS = st.builds(
    ModelCall,
    reply=TEXT,
    prompt=st.lists(st.fixed_dictionaries({"role": st.just("tool"), "content": JSON}), max_size=2),
    tool_requests=st.lists(st.builds(ToolRequest, name=TEXT, arguments=JSON), max_size=1),
    tools=st.tuples(TEXT),
    error=ERRORS,
)
TOOL_CALLS = st.builds(ToolCall, tool=TEXT, arguments=JSON, result=JSON, error=ERRORS)


@st.composite
def failed_traces(draw):
    steps = [
        Step(
            index=index,
            node=draw(TEXT),
            parent=draw(st.none() | st.integers(0, index - 1)) if index else None,
            turn=draw(st.integers(0, 2)),
            input=draw(JSON),
            output=draw(JSON),
            model_calls=draw(st.lists(MODEL_CALLS, max_size=1)),
            tool_calls=draw(st.lists(TOOL_CALLS, max_size=1)),
        )
        for index in range(draw(st.integers(1, 4)))
    ]
    failure = Failure(
        kind=draw(st.sampled_from(["exception", "verifier", "loop", "swallowed_error", "log"])),
        message=draw(TEXT),
        step=draw(st.none() | st.integers(0, len(steps))),
        error=draw(ERRORS),
    )
    return Trace(steps=steps, source=draw(st.sampled_from(["langgraph", "otel"]))), failure


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(failed_traces())
def test_any_trace_gets_an_ordered_ranking(case):
    trace, failure = case
    confidences = [s.confidence for s in evidence(trace, failure, Context()).suspects]
    assert confidences or trace.source != "langgraph"
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) <= 1
