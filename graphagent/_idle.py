"""Ends a run whose root no block of the program's will end."""

from typing import Any

from ._observers import Entry, Metadata, Observers
from ._run import MAX_DELAY_SECONDS, _delayed
from ._step import RunningStep


class IdleEnding:
    """Ends a root when and as its last step ended, once nothing has run in it for a while.

    Closing an observer of the run, or the program's exit, cuts that wait short.

    Attributes:
        output: What the root is to record as its output, if content is asked for.
    """

    output: object = None

    def __init__(self, root: RunningStep) -> None:
        self.observers = root.observers
        self._root = root
        self._patience_seconds: float = MAX_DELAY_SECONDS
        self._last: Metadata | None = None
        root.observers |= Observers([self])

    def wait_for(self, seconds: float) -> None:
        self._patience_seconds = seconds
        if self._is_idle():
            if seconds:
                _delayed.add(self, self._patience_seconds)
            else:
                self.cancel_the_rest()

    def on_start(self, state: Any, metadata: Metadata) -> None:
        _delayed.deadlines.pop(self, None)

    def on_entry(self, state: Any, entry: Entry) -> None:
        if entry[2]["kind"] != "log":
            self._last = {
                key: entry[2].get(key) for key in ("status", "error", "start_ns", "duration")
            }
        if self._is_idle():
            _delayed.add(self, self._patience_seconds)

    def cancel_the_rest(self) -> None:
        _delayed.deadlines.pop(self, None)
        self._root.run.trace.without_deadlock(self._end)

    def _end(self) -> None:
        if self._is_idle() and (last := self._last) is not None:
            end_ns = last["start_ns"] + round(last["duration"] * 1e9)
            self._root.capture_if_asked(output=self.output)
            self._root.end(last["status"], last["status"] == "OK", last["error"], end_ns)

    def _is_idle(self) -> bool:
        root = self._root
        return root.is_open and not root.children and len(root.run.children) == 1
