"""Runs for the report to tell. The agents are scripted."""

from recovery import Supervisor, effect
from recovery.values import Attempt, Diagnosis, Failure, ModelCall, Run, Step, Suspect, Trace
from tests.supervisor.kit import HINT, Nodes, blaming, chain, needs_hint, nothing_bad, scripted

KEY = "sk-proj-" + "A1b2C3d4" * 5
PASSWORD = "correct horse"
MARKUP = '</script><!--<img src=x onerror="document.title=1"><b id="planted">{{ 7*7 }}</b>\x1b[31m'


def mended(**options):
    """`plan` is kept, `write` is guided, `title` is replayed. Each model call is 15 tokens."""
    nodes = Nodes()
    graph = chain(
        nodes.asking("plan", scripted(lambda prompt: "an outline")),
        nodes.asking("write", needs_hint()),
        nodes.asking("title", scripted(lambda prompt: "a headline")),
    )
    with Supervisor(graph, verify=nothing_bad, **{**blaming("write"), **options}) as supervisor:
        return supervisor.run({"log": []})


def awkward():
    """Markup and secrets in every place that text can stand."""
    text = f"{MARKUP} {KEY} \u202e\ud800"
    model = scripted(lambda prompt: f"{'good' if HINT in prompt else 'bad'} {text}")

    @effect("idempotent")
    def send(body, password):
        return {"echo": body, "password": password}

    def write(state):
        reply = model.invoke(text).text
        return {"log": [{MARKUP: send(reply, PASSWORD), "__proto__": 2**60 + 1}]}

    def check(state):
        assert "bad" not in repr(state), text

    name = "<i id=planted>writer</i>"
    graph = chain((name, write))
    with Supervisor(graph, verify=check, name=MARKUP, **blaming(name)) as supervisor:
        return supervisor.run({"text": text}, {"configurable": {"thread_id": KEY}})


def debate(steps):
    """A made-up run whose state and prompts grow at each step, as messages and as one text."""
    messages, minutes, made = [{"role": "user", "content": "Debate."}], "Minutes:\n", []
    for index in range(steps):
        node = ("pro", "con")[index % 2]
        reply = f"Point {index} stands. " + f"It follows from point {index * 7 % 101}. " * 6
        said = {"role": "assistant", "content": reply}
        call = ModelCall(model="scripted", reply=reply)
        call.prompt = [*messages, {"role": "user", "content": minutes}]
        step = Step(index=index, node=node, agent=node, path=(node,), turn=index)
        step.input, step.output = {"messages": messages, "minutes": minutes}, {"messages": [said]}
        step.model_calls, step.reads = [call], ("messages", "minutes")
        made.append(step)
        messages, minutes = [*messages, said], f"{minutes}{reply[:60]}\n"
    suspect = Suspect(step=steps - 300, agent="pro", category="planning", reason="", confidence=1)
    attempt = Attempt(
        trace=Trace(steps=made),
        failure=Failure(kind="verifier", message="The debate went astray."),
        diagnosis=Diagnosis(suspects=[suspect]),
    )
    return Run(id="long", name="debate", status="failed", attempts=[attempt])
