"""`replay`: the block in which a program runs against a record."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Literal, Self, get_args

import msgspec

from graphagent import State
from graphagent._adapting import finish_runs, open_root

from .._adapters.instrument import all_adapters
from .._adapters.support.tracing import Tracing
from .._adapters.tools.calls import ToolCall
from .._adapters.tools.turns import name_listeners
from .._adapters.wire.exchange import Wire
from .._analysis.compare.differences import Difference
from .._analysis.unseen import has_content
from .._model.assembly import as_run
from .._model.joined import join_calls
from .._model.run import Run
from .._model.wording import printable
from .._query.fields import REPLAY_TAG
from .answering import Answers, Options
from .record import Record
from .results import Result, part_to_repeat, results_of
from .stopping import Interrupter

Changed = Literal["stop", "keep", "live"]

_MOST_SHOWN = 10


class ReplayError(AssertionError):
    """A replay differed from its record, or had to stop.

    Attributes:
        differences: As `differences` gives them.
    """

    differences: Sequence[Difference] = ()


def replay(
    run: Run | State,
    *,
    changed: Changed = "stop",
    run_tools: Iterable[str] = (),
    allow: Iterable[str] = (),
    start: int | str | None = None,
) -> "Replay":
    """In this ``with`` block, answer the process's model calls and tools from a recorded run.

    No tool runs, and no connection is made, but those that are named here.

    Args:
        run: One that was recorded with content.
        changed: What becomes of a model call that the record does not hold. ``"stop"`` ends the
            block, ``"keep"`` gives it the answer from its place, and ``"live"`` sends it.
        run_tools: The names of the tools that are to run for real, or ``"*"``.
        allow: Hosts that may be reached, such as ``"localhost:5432"`` or ``"*.internal"``.
        start: With ``"live"``, the id or name of a step whose model calls are sent anyway.

    Raises:
        ReplayError: At the block's end, if the replay had to stop, or differs under ``"stop"``.
        ValueError: The run has no content, or an option is wrong.
    """
    return Replay(Session([as_run(run)], checked_options(changed, run_tools, allow, start)))


def checked_options(
    changed: str, run_tools: Iterable[str], allow: Iterable[str], start: int | str | None
) -> Options:
    if changed not in get_args(Changed):
        raise ValueError(f"changed must be 'stop', 'keep' or 'live', not {changed!r}")
    if start is not None and changed != "live":
        raise ValueError("start (--from) sends a call to the provider, so changed must be 'live'")
    tools, hosts = (
        (each,) if isinstance(each, str) else tuple(each) for each in (run_tools, allow)
    )
    if bad := [each for each in (*tools, *hosts) if not isinstance(each, str)]:
        raise TypeError(f"run_tools and allow take names, not {bad[0]!r}")
    if bad := [host for host in hosts if not host or "://" in host]:
        raise ValueError(f"allow takes hosts, such as 'localhost:5432', not {bad[0]!r}")
    return Options(changed, tools, hosts, start)


class Session:
    """One run of a program against some recorded runs. It raises nothing of its own.

    Attributes:
        results: For each recorded run, once the block has ended.
    """

    def __init__(self, runs: Sequence[Run], options: Options) -> None:
        if not any(map(has_content, runs)):
            raise ValueError(
                f"run {runs[0].id} has no content, so it cannot be replayed; record with "
                "`graphagent run --content` or instrument(observers=[journal], content=True)"
            )
        self.options = options
        self.record = Record(list(map(part_to_repeat, runs)), options.run_tools)
        self.answers = Answers(self.record, options)
        self.results: list[Result] = []
        self._entries: list[Any] = []
        self._messages: dict[bytes, Any] = {}

    def __enter__(self) -> Self:
        if Wire.answerer is not None:
            raise RuntimeError("another replay is under way, and a process has room for one")
        if self.results:
            raise RuntimeError("this replay is over; call replay() again")
        answers = self.answers
        with ExitStack() as undo:
            self._interrupter = Interrupter(undo)
            answers.on_stop = self._interrupter.start
            undo.callback(answers.order.close)
            undo.callback(answers.guard.undo)
            undo.enter_context(tracing([self]))
            answers.guard.install()
            name_listeners.append(answers)
            undo.callback(name_listeners.remove, answers)
            for owner, name in ((Wire, "answerer"), (ToolCall, "stand_in")):
                setattr(owner, name, answers)
                undo.callback(setattr, owner, name, None)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        """Swallows what the program raised because it was stopped."""
        self._interrupter.close()
        with self._undo:
            if self.answers.stop is None and not isinstance(error, KeyboardInterrupt):
                self.answers.order.drain()
            finish_runs(self)
        stop = self.answers.stop
        runs = join_calls(Run.from_entries(self._entries))
        self._entries, self._messages = [], {}
        own_error = error if stop is None and isinstance(error, Exception) else None
        self.results = results_of(self.record, runs, stop, own_error)
        return stop is not None and not isinstance(error, KeyboardInterrupt)

    def on_start(self, state: State, metadata: dict[str, Any]) -> None:
        if metadata["parent"] is None and (root := open_root(state, metadata["run"])):
            root.run.tags.setdefault(REPLAY_TAG, self.record.runs[0].id)
        self.answers.before_step(metadata["node"])

    def on_entry(self, state: State, entry: Any) -> None:
        time, text, metadata = entry
        if isinstance(asked := metadata.get("input"), dict):
            metadata = metadata | {"input": {k: self._shared(v) for k, v in asked.items()}}
        self._entries.append((time, text, metadata))

    def _shared(self, items: Any) -> Any:
        """Each call repeats the earlier messages. As in a loaded run, they become one object."""
        if not isinstance(items, list):
            return items
        return [self._messages.setdefault(msgspec.json.encode(item), item) for item in items]

    def notes(self) -> list[str]:
        """What may explain a difference, or hide one."""
        notes = []
        if refused := self.answers.guard.refused:
            notes.append(f"Refused to connect to {', '.join(refused)}; see allow (--allow).")
        if marks := sorted(set(self.record.masks.marks.values())):
            notes.append(f"Took {', '.join(marks)} in the record for text that was redacted.")
        return notes


def tracing(observers: Iterable[object] = ()) -> Tracing:
    """Whoever replays many runs holds one of these open, so that all is patched only once."""
    return Tracing(all_adapters(runtime=True, propagate=()), State, observers, content=True)


class Replay:
    """What `replay` gives. Its attributes are set when the block ends.

    Attributes:
        run: What the program did this time, with the tag ``replay.of``.
        differences: From the record, the first causes first.
    """

    run: Run
    differences: list[Difference]

    def __init__(self, session: Session) -> None:
        self._session = session

    def __enter__(self) -> Self:
        self._session.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True  # for pytest
        session = self._session
        is_stopped = session.__exit__(kind, error, traceback)
        [(original, run, self.differences)] = session.results
        if run is not None:
            self.run = run
        must_agree = session.options.changed == "stop" and isinstance(error, Exception | None)
        if is_stopped or (must_agree and self.differences):
            failure = ReplayError("\n".join(map(printable, self._lines(original))))
            failure.differences = self.differences
            raise failure from (None if is_stopped else error)

    def _lines(self, original: Run) -> list[str]:
        lines = [f"the replay differs from run {original.id} ({original.name})"]
        for each in self.differences[:_MOST_SHOWN]:
            lines.append(
                f"  {'first' if each.first else 'then'}: {each.node}: {each.kind}: {each.text}"
            )
        if more := self.differences[_MOST_SHOWN:]:
            lines.append(f"  … and {len(more):,} more")
        stop = self._session.answers.stop
        if stop is not None and all(each.text != stop.reason for each in self.differences):
            lines.append(f"Stopped: {stop.reason}.")
        return lines + self._session.notes()
