"""CrewAI holds pydantic at a release that does not lock the building of a model."""

import threading
from concurrent.futures import ThreadPoolExecutor

from pydantic_core import core_schema

from recovery.values.base import DeferredModel


def test_threads_that_first_use_a_model_together_build_it_once():
    builds, second = [], threading.Event()

    class Slow:
        @classmethod
        def __get_pydantic_core_schema__(cls, source, handler):
            builds.append(cls)
            second.set() if len(builds) > 1 else second.wait(0.3)
            return core_schema.int_schema()

    class Model(DeferredModel):
        number: Slow

    with ThreadPoolExecutor(2) as pool:
        made = list(pool.map(lambda number: Model(number=number).number, [1, 2]))

    assert (made, len(builds)) == ([1, 2], 1)
