"""Node: a named async function, and how its attempts are made and recorded."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from ._checks import check_async, check_count, check_name, check_seconds
from ._edges import Wirable
from ._observers import NOBODY, Audience, logger
from ._plain import plain_text
from ._record import Ids, Label, OpenStep, current, open_step
from ._state import State
from ._tasks import OVERDUE, back_off, hides_cancellation, within

Outcome = tuple[bool | str, Ids, Any]
"""The result, the ids of the last attempts that ran, and the value returned or the error."""

Judge = Callable[[Any], bool | str]
"""Turns a function's value into the result to record."""

registry: dict[str, Node] = {}


class Node(Wirable):
    """A named piece of work. It holds no run state, so it can run many times at once.

    Args:
        name: What expressions and traces call it.
        fn: An async callable of the State. The truth of its value is the node's result.
        timeout: Seconds allowed for each attempt.
        retries: How many more attempts follow one that raises or times out.
        raise_errors: Raise the last failure, instead of logging it and giving False.
        retry_on_false: Retry a falsy value too.
        backoff: Seconds before the first retry. It doubles, with jitter, up to 30.
        register: Let ``Flow()`` find this node by name.
    """

    def __init__(
        self,
        name: str,
        fn: Callable[[State], Awaitable[object]],
        timeout: float | None = None,
        retries: int = 0,
        raise_errors: bool = False,
        retry_on_false: bool = False,
        *,
        backoff: float = 0.0,
        register: bool = True,
    ) -> None:
        self._label = Label("node", check_name("name", name))
        check_async("fn", fn)
        if timeout is not None:
            check_seconds("timeout", timeout, zero_allowed=False)
        check_count("retries", retries, least=0)
        check_seconds("backoff", backoff, zero_allowed=True)
        self.name = name
        self.fn: Callable[..., Awaitable[object]] = fn
        self.timeout = timeout
        self.retries = retries
        self.raise_errors = raise_errors
        self.retry_on_false = retry_on_false
        self.backoff = backoff
        if register:
            registry[name] = self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    async def execute(self, state: State) -> bool:
        """Run a flow of this one node."""
        name = self._label.name
        return await run_flow(
            state, Label("flow", name), name, NOBODY, lambda flow: self._run(flow, state, (), None)
        )

    async def _run(
        self,
        parent: OpenStep,
        state: State,
        after: Ids,
        via: str | None,
        judge: Judge = bool,
        arguments: tuple[object, ...] | None = None,
    ) -> Outcome:
        """Make attempts until one is final, each a step under ``parent``."""
        attempt = 1
        while True:
            step = OpenStep(
                parent.run, parent, parent.audience, state, self._label, after, via, attempt, None
            )
            after = (step.id,)
            status = "ERR"
            try:
                work = self.fn(state) if arguments is None else self.fn(*arguments)
                value = await (work if self.timeout is None else within(self.timeout, work))
                if value is OVERDUE:
                    status = "TIMEOUT"
                    raise TimeoutError(f"Node {self.name!r} timed out after {self.timeout} s")
                result = judge(value)
            except Exception as error:
                step.close(status, False, error)
                if hides_cancellation(error):
                    raise CancelledError from error
                if attempt > self.retries:
                    self._give_up(error, attempt)
                    return False, after, error
            except BaseException:
                step.close("CANCELLED", False)
                raise
            else:
                step.close("OK", result)
                if result or not self.retry_on_false or attempt > self.retries:
                    return result, after, value
            await back_off(self.backoff, attempt)
            attempt += 1
            via = "retry"

    def _give_up(self, error: Exception, attempts: int) -> None:
        if self.raise_errors:
            raise error
        logger.warning("Node %r failed on attempt %d: %s", self.name, attempts, summary(error))


class Part(Node):
    """Work inside a composite node, which fails only by raising or timing out."""

    def __init__(
        self,
        owner: str,
        role: str,
        fn: Callable[..., Awaitable[object]],
        timeout: float | None = None,
        retries: int = 0,
        backoff: float = 0.0,
    ) -> None:
        super().__init__(f"{owner}.{role}", fn, timeout, retries, backoff=backoff, register=False)

    def call(
        self, parent: OpenStep, state: State, after: Ids, via: str | None, *arguments: object
    ) -> Coroutine[Any, Any, Outcome]:
        return self._run(parent, state, after, via, _any_value, arguments)

    def _give_up(self, error: Exception, attempts: int) -> None:
        """The composite finds the error in the outcome, and decides."""


def _any_value(value: object) -> bool:
    return True


def own_step() -> OpenStep:
    """The attempt that a composite node's function is running as."""
    step = current.get()
    assert step is not None, "a composite node's function runs only inside its attempt"
    return step


def summary(error: BaseException) -> str:
    """One log line about an error, whatever its message holds."""
    return f"{type(error).__name__}({plain_text(error, 500)!r})"


async def run_flow(
    state: State,
    label: Label,
    expr: str,
    audience: Audience,
    body: Callable[[OpenStep], Awaitable[Outcome]],
) -> bool:
    """Record ``body`` as a flow: the root of a run, or a child of the step that called it."""
    if not isinstance(state, State):
        raise TypeError(f"state must be a State, not {type(state).__name__}")
    extra = state._opening_details()
    extra["expr"] = expr
    step = open_step(state._trace, state, label, extra, audience)
    try:
        result = bool((await body(step))[0])
    except Exception as error:
        step.close("ERR", False, error)
        raise
    except BaseException:
        step.close("CANCELLED", False)
        raise
    step.close("OK", result)
    return result
