"""A task's attempts as steps. A task is one start of a node, a `Send` or a `@task` call."""

from collections.abc import AsyncIterator, Iterable
from typing import Any

from graphagent._adapting import RunningStep

from ...support.calls import Inside, Recorder
from .reads import values_read
from .signals import SteeredCall

_WHOLE_VALUE = ("__return__", "__end__", "__root__")
_PLUMBING = ("branch:to:", "join:", "__")


class TaskSteps:
    """Stands in for a task's runnable, which LangGraph calls once for each attempt."""

    def __init__(
        self,
        recorder: Recorder,
        task: Any,
        parent: RunningStep,
        *,
        after: tuple[int, ...] | None,
        via: str | None = None,
        round: int | None = None,
        subgraph: Any = None,
        reader: Any = None,
    ) -> None:
        self._recorder = recorder
        self._runnable, self._name, self._writes = task.proc, task.name, task.writes
        self._parent, self._after, self._via, self._round = parent, after, via, round
        self.subgraph = subgraph
        self._reader = reader  # the runnable of a node that is given the graph's state
        self.attempts = 0
        self.step: RunningStep | None = None  # the latest attempt's
        self.was_interrupted = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runnable, name)

    def invoke(self, *args: Any) -> Any:
        attempt = self._recorder.begin(self.begin, args[:1], {})
        return self._recorder.call(attempt, self._runnable.invoke, args, {})

    async def ainvoke(self, *args: Any) -> Any:
        attempt = self._recorder.begin(self.begin, args[:1], {})
        return await self._recorder.acall(attempt, self._runnable.ainvoke, args, {})

    async def astream(self, *args: Any) -> AsyncIterator[None]:
        attempt = self._recorder.begin(self.begin, args[:1], {})
        await self._recorder.acall(attempt, self._drain, args, {})
        yield None

    async def _drain(self, *args: Any) -> None:
        # LangGraph drops these items too: what it streams to the program goes another way.
        async for _ in self._runnable.astream(*args):
            pass

    def begin(self, input: Any) -> "_Attempt":
        self.attempts += 1
        after, via = ((self.step.id,), "retry") if self.step else (self._after, self._via)
        is_call = self._round is None
        self.step = step = self._recorder.setup.begin(
            self._name,
            parent=self._parent,
            kind="node",
            after=after,
            via=via if after else None,
            attempt=self.attempts,
            fields=None if is_call else {"round": self._round},
            outlasts=is_call,  # its caller need not wait for it
        )
        if step.wants_content:
            read = _arguments(*input) if is_call else values_read(self._reader, input)
            step.capture_if_asked(input=read)
        return _Attempt(step, self)

    def capture_writes(self, step: RunningStep, returned: Any) -> None:
        # A Command for the parent graph is written only after the attempt has ended.
        written = (
            _state_written(self._writes) if self._writes else getattr(returned, "update", None)
        )
        step.capture_if_asked(output=written)


class _Attempt(SteeredCall):
    def __init__(self, step: RunningStep, task: TaskSteps) -> None:
        self.step, self._task = step, task

    def returned(self, value: Any) -> None:
        if self.step.wants_content:
            self._task.capture_writes(self.step, None if isinstance(value, dict) else value)
        self.step.finish()

    def interrupted(self) -> None:
        self._task.was_interrupted = True
        super().interrupted()


class EntryTask:
    """Stands in for the runnable of START, which is no step: its routing runs in the graph's."""

    def __init__(self, task: Any, graph: RunningStep) -> None:
        self._runnable, self._graph = task.proc, graph

    def invoke(self, *args: Any) -> Any:
        with Inside(self._graph):
            return self._runnable.invoke(*args)

    async def ainvoke(self, *args: Any) -> Any:
        with Inside(self._graph):
            return await self._runnable.ainvoke(*args)

    async def astream(self, *args: Any) -> AsyncIterator[None]:
        with Inside(self._graph):
            async for _ in self._runnable.astream(*args):
                pass
        yield None


def _arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {str(place): value for place, value in enumerate(args)} | kwargs


def _state_written(writes: Iterable[tuple[str, Any]]) -> Any:
    values: dict[str, list[Any]] = {}
    for channel, value in writes:
        if channel in _WHOLE_VALUE:
            return value
        if not channel.startswith(_PLUMBING):
            values.setdefault(channel, []).append(value)
    return {key: each[0] if len(each) == 1 else each for key, each in values.items()}
