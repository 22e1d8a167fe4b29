"""Who wrote what each step read, and so which steps could have led to the failure."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque
from functools import cached_property
from itertools import islice

from recovery.attribution.evidence.roles import only_decides
from recovery.attribution.evidence.trace_view import TraceView, ends
from recovery.values import Step
from recovery.values.text import fold, leaves, text_of

_RECENT_WRITERS = 8
_SAMPLE = 60


class DataFlow(TraceView):
    """A view of a failed attempt, with the paths along which data reached the failure."""

    @cached_property
    def distance(self) -> dict[int, int]:
        """For each step that feeds the failure, how many model steps stand between them."""
        distance: dict[int, int] = {}
        queue = deque((step, 0) for step in self._sinks())
        while queue:
            step, hops = queue.popleft()
            if step.index in distance:
                continue
            distance[step.index] = hops
            for source in self.sources(step):
                if step.model_calls:
                    queue.append((source, hops + 1))
                else:
                    queue.appendleft((source, hops))
        return distance

    @cached_property
    def steps(self) -> list[Step]:
        """The steps that may be the cause: not those after the failure, or on another branch."""
        failed_step = self.failed_step
        if failed_step is None or self.failure.kind == "loop":
            return self.trace.steps
        line = {step.index: step for step in [failed_step, *self.trace.enclosing(failed_step)]}
        supersteps = {(step.parent, step.turn) for step in line.values()}
        inside = {step.index for step in self.trace.within(failed_step)}
        aside: set[int | None] = set()
        for step in self.trace.steps:
            beside = (step.parent, step.turn) in supersteps and step.index not in line
            if (beside or step.parent in aside) and step.index not in self.distance:
                aside.add(step.index)
        return [
            step
            for step in self.trace.steps
            if step.index in inside or (step.index <= failed_step.index and step.index not in aside)
        ]

    @cached_property
    def outcome(self) -> str:
        """What the failure was about, folded: what the failing step had, or what the run made."""
        if self.failed_step is not None:
            texts = self.texts(self.failed_step)
            state = fold(text_of(ends(self.failed_step.input), keys=False))
            inside = [
                self.texts(step).made for step in self.children.get(self.failed_step.index, ())
            ]
            return "\n".join([texts.saw, texts.made, state, *inside[-_RECENT_WRITERS:]])
        steps = self.trace.steps
        last = {key: step for step in steps for key in self.texts(step).change}
        arguments = [call.arguments for step in steps for call in step.tool_calls][-50:]
        written = [self.texts(step).wrote for step in last.values()]
        output = fold(text_of([ends(self.trace.output), arguments], keys=False))
        return "\n".join([*written, output])

    @cached_property
    def product(self) -> str:
        """The last piece of work, folded: what the failing step read, or the last reply."""
        if self.failed_step is not None:
            return f"{self.texts(self.failed_step).saw}\n{self.texts(self.failed_step).made}"
        work = (s for s in reversed(self.steps) if s.model_calls and not only_decides(self, s))
        return self.texts(next(work, self.steps[-1])).made

    @cached_property
    def names(self) -> set[str]:
        """The workflow's nodes and the keys of its state, in lower case."""
        nodes = {step.node for step in self.trace.steps}
        return {name.lower() for name in nodes | set(self._writers)}

    def authors(self, step: Step) -> list[Step]:
        """The nearest model steps whose work `step` read, latest first, looking through code."""
        found: list[Step] = []
        seen, queue = {step.index}, deque([step])
        while queue and len(seen) < 200:
            for source in self.sources(queue.popleft()):
                if source.index not in seen:
                    seen.add(source.index)
                    (found if source.model_calls else queue).append(source)
        return sorted(found, key=lambda source: -source.index)

    def sources(self, step: Step) -> list[Step]:
        """The steps whose output `step` took in; for an enclosing step, also those inside it."""
        found = list(self.children.get(step.index, ()))
        found += filter(None, map(self.asker, step.tool_calls))
        if found and not step.model_calls:
            return [source for source in found if source is not step]
        state = step.input if isinstance(step.input, dict) else {}
        for key in state if step.reads is None else step.reads:
            writers = self._earlier(self._writers.get(key, []), step)
            accumulates = isinstance(state.get(key), list | dict)
            found += [w for w in writers[: None if accumulates else 1] if self._read(step, w, key)]
        # Tasks, `Send` and subgraphs pass values under other names, or none.
        if not found:
            recent = self._earlier(self.trace.steps[max(step.index - 50, 0) : step.index], step)
            found = [source for source in recent if self._shows(step, source, None)]
        if self.trace.source == "function":
            # A function has no state to show it, but a conversation goes on from its last turn.
            before = self.trace.steps[max(step.index - 50, 0) : step.index]
            found += [each for each in before if each.lane == step.lane and each.output is None][
                -1:
            ]
        return [source for source in found if source is not step]

    def _sinks(self) -> list[Step]:
        if self.failed_step is not None:
            return [self.failed_step]
        # A check may read any key, and whatever tools have done.
        outer = self.children[None]
        last = {key: step for step in outer for key in self.texts(step).change}

        def lasts(step: Step, key: str, value: object) -> bool:
            is_beside_last = step.turn == last[key].turn > 0
            return step is last[key] or is_beside_last or isinstance(value, list | dict)

        return [
            *(s for s in outer if any(lasts(s, *each) for each in self.texts(s).change.items())),
            *(step for step in self.trace.steps if step.tool_calls),
        ]

    @cached_property
    def _writers(self) -> dict[str, list[Step]]:
        writers = defaultdict(list)
        for step in self.trace.steps:
            for key in self.texts(step).change:
                writers[key].append(step)
        return writers

    def _earlier(self, steps: list[Step], reader: Step) -> list[Step]:
        """The latest of `steps` that began before `reader`, at its level or around it."""
        around = {outer.index for outer in self.trace.enclosing(reader)}
        end = bisect_left(steps, reader.index, key=lambda step: step.index)
        visible = (
            step
            for step in reversed(steps[max(end - 200, 0) : end])
            if step.index not in around and (step.parent is None or step.parent in around)
        )
        found = list(visible)
        # Every task of a fan-out counts, however many there are.
        wide = [s for s in found if (s.parent, s.turn) == (found[0].parent, found[0].turn)]
        return wide if len(wide) > _RECENT_WRITERS and found[0].turn else found[:_RECENT_WRITERS]

    def _read(self, reader: Step, writer: Step, key: str) -> bool:
        beside = (writer.parent, writer.turn) == (reader.parent, reader.turn)
        certain = reader.reads is not None or not reader.model_calls
        nested = writer.parent != reader.parent
        return (certain and not beside and not nested) or self._shows(reader, writer, key)

    def _shows(self, reader: Step, writer: Step, key: str | None) -> bool:
        """Whether a value that `writer` wrote stands in what `reader` saw."""
        change = self.texts(writer).change
        values = islice(leaves(change if key is None else change[key]), 8)
        saw = self.texts(reader).saw
        shortest = 1 if key else 2
        samples = (fold(value.strip().partition("\n")[0][:_SAMPLE]) for value in values)
        return any(len(sample) >= shortest and sample in saw for sample in samples)
