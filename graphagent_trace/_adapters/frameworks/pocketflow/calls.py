"""What is known about each PocketFlow node while it runs.

None of it lives on the node, which PocketFlow copies and may run many times at once.
"""

from __future__ import annotations

import asyncio
import threading
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from enum import Enum
from typing import Any, Self

from graphagent._adapting import (
    MAP_CONCURRENCY,
    MAP_ITEMS,
    UNWIRED_ACTION,
    Ids,
    RunningStep,
    begin_step,
    current_step,
    leave,
    make_current,
    runs_left,
)

from ...support.setup import Setup

current_call: ContextVar[Call | None] = ContextVar("graphagent.pocketflow", default=None)

_LONGEST_UNWIRED_ACTION = 80


class Block:
    """Records a ``with`` block as a step. A ``state`` keeps it in the trace of that State."""

    step: RunningStep

    def __init__(self, setup: Setup, state: Any, name: str, **options: Any) -> None:
        self.result: object = True
        self._start = setup, state, name, options

    def __enter__(self) -> Self:
        setup, state, name, options = self._start
        parent = current_step()
        self._way_back = make_current(parent)
        options = {**options, "becomes_current": True}
        if state is None:
            self.step = setup.begin(name, parent=parent, **options)
        else:
            self.step = begin_step(name, parent, lambda: state, **options)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leave(self.step, self._way_back, self.result, error)


class Call:
    """A call in progress on ``node``. Meanwhile it is the current one, and ``block`` is open."""

    def __init__(self, setup: Setup, state: Any, node: Any, block: Block | None) -> None:
        self.setup = setup
        self.state = state
        self.node = node
        self.block = block
        self.ended = False
        self._undo = ExitStack()

    def is_in_a_run_left(self) -> bool:
        """Whether the caller only inherited this call, and now serves other runs."""
        return self.block is not None and self.step.run.id in runs_left()

    def inner_block(self, name: str, after: Ids, via: str = "next", attempt: int = 1) -> Block:
        return Block(self.setup, self.state, name, after=after, via=via, attempt=attempt)

    def __enter__(self) -> Self:
        if self.block is not None:
            self.step = self._undo.enter_context(self.block).step
            self.state = self.step.state
        self._token = current_call.set(self)
        return self

    def __exit__(self, *exception: Any) -> None:
        self.ended = True
        with suppress(ValueError):  # an abandoned coroutine is closed in some other context
            current_call.reset(self._token)
        del self._token
        self._undo.__exit__(*exception)

    def annotate(self, attributes: dict[str, Any]) -> None:
        if current_call.get() is self:  # and not abandoned, with its counts incomplete
            self.step.annotate(attributes)

    def returned(self, action: object) -> None:
        """Called with the method's value, unless it raised."""


class NodeCall(Call):
    """One run of a node or a flow, from ``prep`` to ``post``."""

    def __init__(self, pocketflow: Any, setup: Setup, node: Any, outer: Call | None) -> None:
        self.pocketflow = pocketflow
        self.name = _name_of(node, pocketflow)
        self.walk = outer if isinstance(outer, Walk) else None
        is_batch = isinstance(node, pocketflow.BatchNode | pocketflow.BatchFlow)
        self.batch = Batch() if is_batch else None
        self.unwired_action: str | None = None
        state = outer.state if outer else None
        after = self.walk.last if self.walk else None
        self._own_block = Block(setup, state, self.name, after=after, via="route")
        super().__init__(setup, state, node, self._own_block)

    def returned(self, action: object) -> None:
        self._own_block.result, unwired = _read_action(self.node, action)
        if self.walk is not None:
            self.walk.dead_end = unwired

    def __exit__(self, *exception: Any) -> None:
        if self.walk is not None:
            self.walk.last = (self.step.id,)
            if exception[0] is not None:
                self.walk.dead_end = None
        if self.batch is not None:
            self.annotate(self.batch.attributes())
        if self.unwired_action is not None:
            self.annotate({UNWIRED_ACTION: self.unwired_action})
        super().__exit__(*exception)


class Walk(Call):
    """One pass of a flow through its nodes. A batch flow makes many, and each is a step."""

    def __init__(self, flow: NodeCall) -> None:
        self.flow = flow
        self.last: tuple[int, ...] = ()
        self.dead_end: str | None = None
        block = None
        if flow.batch is not None:
            block = flow.inner_block(f"{flow.name}.item", flow.batch.start_item())
        super().__init__(flow.setup, flow.state, flow.node, block)

    def __exit__(self, *exception: Any) -> None:
        if self.dead_end is not None:
            self.flow.unwired_action = self.dead_end
        if self.flow.batch is not None:
            self.flow.batch.last = (self.step.id,)
            if self.dead_end is not None:
                self.annotate({UNWIRED_ACTION: self.dead_end})
        super().__exit__(*exception)


class Batch:
    """The items of a batch node or batch flow.

    Items that run in the batch's own task wait for each other, and those in tasks of their own
    do not. That holds however a subclass schedules them.
    """

    def __init__(self) -> None:
        self.last: tuple[int, ...] = ()
        self._owner = _task_or_thread()
        self._count = 0
        self._parallel = False

    def start_item(self) -> tuple[int, ...]:
        """Count an item, and return the ids that it comes after."""
        self._count += 1
        if _task_or_thread() is self._owner:
            return self.last
        self._parallel = True
        return ()

    def attributes(self) -> dict[str, int]:
        return {MAP_ITEMS: self._count, MAP_CONCURRENCY: self._count if self._parallel else 1}


def _task_or_thread() -> object:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()


def _name_of(node: Any, pocketflow: Any) -> str:
    cls = type(node)
    start = getattr(node, "start_node", None) if cls.__module__ == pocketflow.__name__ else None
    # Few programs subclass Flow, and their flows must not all share one name.
    return cls.__name__ if start is None else f"{cls.__name__}({type(start).__name__})"


def _read_action(node: Any, action: object) -> tuple[bool | str, str | None]:
    """The result to record, and the action's name if the node has edges but none for it.

    As in a Graph, only a wired action is a result: any other value may be a model's whole answer.
    """
    try:
        if not node.successors:
            return True, None
        action = action or "default"
        if action in node.successors:
            return action == "default" or _action_name(action), None
        return True, _action_name(action)[:_LONGEST_UNWIRED_ACTION]
    except Exception:  # an array has no truth and a list no hash; PocketFlow will say so itself
        return True, None


def _action_name(action: object) -> str:
    if isinstance(action, str):
        return action
    return str(action) if isinstance(action, int | Enum) else f"<{type(action).__name__}>"
