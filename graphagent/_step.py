"""The ``with state.step(...)`` block."""

from collections.abc import Iterable
from types import TracebackType
from typing import Self

from ._checks import check_count, check_name
from ._plain import plain_text
from ._record import Label, Metadata, OpenStep, Trace, open_step

REASONS = ("next", "success", "failure", "loop", "retry", "route")


class StepScope:
    """Records a block of users' code as a step.

    Attributes:
        id: The step's id, from the start of the block on, for a later step's ``after``.
        result: What to record if the block does not raise: True, False or an action's name.
    """

    id: int
    _step: OpenStep

    def __init__(
        self,
        trace: Trace,
        state: object,
        name: str,
        after: Iterable[int],
        via: str | None,
        attempt: int,
        extra: Metadata,
    ) -> None:
        causes = tuple(dict.fromkeys(after)) if isinstance(after, Iterable) else (None,)
        self._after = tuple(cause for cause in causes if type(cause) is int)
        if len(self._after) < len(causes):
            raise TypeError("after must hold step ids, as in after=[earlier.id]")
        if via is not None and via not in REASONS:
            raise ValueError(f"via must be one of {', '.join(REASONS)}, not {via!r}")
        check_count("attempt", attempt, least=1)
        self._label = Label("step", check_name("name", name))
        self._trace = trace
        self._state = state
        self._via = None if via is None else plain_text(via)
        self._attempt = attempt
        self._extra = extra
        self.result: object = True

    def __enter__(self) -> Self:
        self._step = open_step(
            self._trace,
            self._state,
            self._label,
            dict(self._extra),
            after=self._after,
            via=self._via,
            attempt=self._attempt,
        )
        self.id = self._step.id
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self._step.close("OK", _plain_result(self.result))
        elif isinstance(error, Exception):
            self._step.close("ERR", False, error)
        else:
            self._step.close("CANCELLED", False)


def _plain_result(result: object) -> bool | str:
    try:
        return plain_text(result) if isinstance(result, str) and result else bool(result)
    except Exception:
        return True  # a value with no truth, such as an array, is still a result
