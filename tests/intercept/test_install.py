"""Installation, and the threads that a step starts."""

import queue
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from multiprocessing.pool import ThreadPool

from recovery.intercept import effect, install
from tests.intercept.fakes import Scripted
from tests.intercept.stand_in import step


@effect("irreversible")
def act(name):
    return name


def acted(scope):
    return [call.arguments["name"] for call in scope.invocations]


def test_install_imports_no_client_and_reaches_one_that_is_imported_later(server):
    script = f"""
        import sys
        from recovery.intercept import effect, install
        assert not {{"pydantic", "wrapt", "langchain_core"}} & set(sys.modules)
        install()
        from tests.intercept.stand_in import step
        assert not {{"litellm", "openai", "anthropic", "langchain_core"}} & set(sys.modules)
        with step(guidance="Hurry.") as scope:
            import openai
            client = openai.OpenAI(base_url="{server.openai_url}", api_key="any")
            client.responses.create(model="gpt-4o-mini", input="Go.")
        assert scope.call.usage.cost_usd > 0 and "litellm" not in sys.modules
    """
    root = __file__.rsplit("tests", 1)[0]
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, cwd=root)

    assert server.requests[0].text == "Go.\n\nHurry."


def test_installing_again_wraps_nothing_twice():
    install()
    submit = ThreadPoolExecutor.submit
    install()

    assert ThreadPoolExecutor.submit is submit


def test_a_pool_serves_each_caller_in_that_callers_scope():
    with ThreadPoolExecutor(1) as pool:
        with step(guidance="First.") as first:
            list(pool.map(act, ["a", "b"]))
        pool.submit(act, "unsupervised").result()
        with step() as second:
            model = Scripted()
            pool.submit(act, name="c").result()
            pool.submit(model.invoke, "Go.").result()

    assert (acted(first), acted(second)) == (["a", "b"], ["c"])
    assert model.prompts[0][0].content == "Go." and len(second.calls) == 1


def test_threads_of_every_kind_meet_the_scope():
    class Own(threading.Thread):
        def run(self):
            act("subclass")

    with step() as scope:
        for thread in (
            threading.Thread(target=act, args=["target"], daemon=True),
            threading.Timer(0, act, ["timer"]),
            Own(),
        ):
            thread.start()
            thread.join()

    assert acted(scope) == ["target", "timer", "subclass"]


def test_only_our_own_variables_travel():
    theirs = ContextVar("theirs", default="unset")
    theirs.set("set")
    with step(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(theirs.get).result() == "unset"


def test_a_daemon_worker_leaves_the_scope_when_its_step_returns():
    jobs = queue.Queue()

    def serve():
        for name in iter(jobs.get, None):
            act(name)
            jobs.task_done()

    with step() as scope:
        threading.Thread(target=serve, daemon=True).start()
        jobs.put("during")
        jobs.join()
    jobs.put("after")
    jobs.join()
    jobs.put(None)

    assert acted(scope) == ["during"]


def test_a_thread_that_outlives_its_step_still_meets_the_scope():
    go = threading.Event()
    with step() as scope:
        thread = threading.Thread(target=lambda: go.wait() and act("late"))
        thread.start()
    go.set()
    thread.join()

    assert acted(scope) == ["late"]


def test_a_multiprocessing_thread_pool_serves_each_caller_too():
    with step() as first:
        pool = ThreadPool(1)
        with step() as second:
            pool.map(act, ["mapped"])
            pool.apply(act, ["applied"])
    with pool:
        pool.apply(act, ["unsupervised"])

    assert (acted(first), acted(second)) == ([], ["mapped", "applied"])
