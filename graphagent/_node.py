"""Node: a named async function, and how its attempts are made and recorded."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Awaitable, Callable
from traceback import walk_tb
from typing import Any

from ._checks import check_async, check_count, check_error_types, check_name, check_seconds
from ._current import current, working_step
from ._edges import Wirable
from ._observers import NOBODY, Observers, logger
from ._open_step import begin, leave
from ._plain import plain_error, plain_text
from ._state import State
from ._step import UNWATCHED, Ids, Label, RunningStep, make_label, new_step
from ._tasks import Overdue, back_off, hidden_cancellation, within
from ._trace import ENGINE_FILES

ErrorTypes = type[BaseException] | tuple[type[BaseException], ...]

Outcome = tuple[bool | str, Ids, Any]
"""The result, the ids of the last attempts that ran, and the value returned or the error."""

Judge = Callable[[Any], bool | str]
"""Turns a function's value into the result to record."""


class Registry(dict[str, "Node"]):
    """Nodes by name. ``version`` rises when one is replaced, which outdates plans."""

    version = 0

    def add(self, node: Node) -> None:
        replaces = node.name in self
        self[node.name] = node
        self.version += replaces


registry = Registry()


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
        retry_on: The exception types that are worth a retry. A timeout is a TimeoutError.
        register: Let ``Flow()`` find this node by name.
    """

    _limits_are_for_parts = False
    """Whether ``timeout`` and ``retries`` apply to the work inside, and not to the whole."""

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
        retry_on: ErrorTypes = Exception,
        register: bool = True,
    ) -> None:
        self._label = make_label("node", check_name("name", name))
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
        self.retry_on = check_error_types("retry_on", retry_on)
        if register:
            registry.add(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    async def execute(self, state: State) -> bool:
        """Run a flow of this one node."""
        _, name, _ = self._label
        return await run_flow(self._run, state, make_label("flow", name), name, NOBODY)

    async def _run(
        self,
        parent: RunningStep,
        state: State,
        after: Ids,
        via: str | None,
        judge: Judge = bool,
        arguments: tuple[object, ...] | None = None,
    ) -> Outcome:
        """Make attempts until one is final, each a step under ``parent``.

        ``arguments`` stand in for the State. A composite that gives them decides what the last
        failure means, so it is neither raised nor logged here.
        """
        attempt = 1
        while True:
            if parent.phase is UNWATCHED:  # so there is no lock to take, and nobody to tell
                step = new_step(parent.run, parent, parent, self._label, after, via, attempt)
                current.set(step)
            else:
                step = parent.start_node(self._label, after, via, attempt)
            after = (step.id,)
            status = "ERR"
            try:
                work = self.fn(state) if arguments is None else self.fn(*arguments)
                if self.timeout is None or self._limits_are_for_parts:
                    value = await work
                else:
                    value = await within(self.timeout, work, step.halt)
                    if isinstance(value, Overdue):
                        status = "TIMEOUT"
                        message = f"Node {self.name!r} timed out after {self.timeout} s"
                        raise TimeoutError(message) from value.cause
                result = value if value is True else judge(value)
            except Exception as error:
                step.end(status, False, plain_error(error))
                if cancellation := hidden_cancellation(error):
                    # anyio knows the cancellations of its scopes by their message.
                    raise CancelledError(*cancellation.args) from error
                if not (self._may_retry(attempt) and isinstance(error, self.retry_on)):
                    if arguments is None:
                        self._give_up(error, attempt, state)
                    return False, after, error
            except GeneratorExit:  # its task was abandoned, and is being collected
                step.run.trace.without_deadlock(step.end, "CANCELLED", False)
                raise
            except BaseException:
                step.end("CANCELLED", False)
                raise
            else:
                step.end("OK", result)
                if result or not self.retry_on_false or not self._may_retry(attempt):
                    return result, after, value
            await back_off(self.backoff, attempt)
            attempt += 1
            via = "retry"

    def _may_retry(self, attempt: int) -> bool:
        return attempt <= self.retries and not self._limits_are_for_parts

    def _give_up(self, error: Exception, attempts: int, state: State) -> None:
        if self.raise_errors:
            raise error
        message = "Node %r failed on attempt %d, in trace %r: %s"
        logger.warning(message, self.name, attempts, state.trace_id, summary(error))


def make_part(
    name: str,
    fn: Callable[..., Awaitable[object]],
    timeout: float | None = None,
    retries: int = 0,
    backoff: float = 0.0,
    retry_on: ErrorTypes = Exception,
) -> Node:
    """A node for the work inside a composite, whose function takes other arguments."""
    return Node(name, fn, timeout, retries, backoff=backoff, retry_on=retry_on, register=False)


def any_value(value: object) -> bool:
    """The judge of work that fails only by raising or timing out."""
    return True


def own_step() -> RunningStep:
    """The attempt that a composite node's function is running as."""
    step = current.get()
    assert step is not None, "a composite node's function runs only inside its attempt"
    return step.prepared()


def summary(error: BaseException) -> str:
    """One log line about an error and where it was raised, whatever its message holds."""
    places = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    theirs = [f" at {file}:{line}" for file, line in places if not file.startswith(ENGINE_FILES)]
    return f"{type(error).__name__}({plain_text(error, 500)!r}){''.join(theirs[-1:])}"


async def run_flow(
    body: Callable[[RunningStep, State, Ids, None], Awaitable[Outcome]],
    state: State,
    label: Label,
    expr: str,
    observers: Observers,
) -> bool:
    """Record ``body`` as a flow: the root of a run, or a child of the step that called it."""
    if not isinstance(state, State):
        raise TypeError(f"state must be a State, not {type(state).__name__}")
    caller, way_back = working_step(), current.set(current.get())
    flow = begin(
        state._trace,
        state,
        label,
        {"expr": expr},
        caller=caller,
        observers=observers,
        becomes_current=True,
    )
    try:
        result, _, _ = await body(flow, state, (), None)
    except BaseException as error:
        leave(flow, way_back, False, error)
        raise
    leave(flow, way_back, result, None)
    return bool(result)
