"""Records the attempts and the fallback of one ``exec``."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from .calls import NodeCall


class Attempts:
    """Stands in for a node in PocketFlow's retry loop, for one ``exec`` or one item of a batch.

    Only that loop sees it. The user's methods are called on the node itself.
    """

    def __init__(self, call: NodeCall) -> None:
        # Set directly, since assignments are for the node.
        vars(self).update(_node=call.node, _steps=_Steps(call))

    @classmethod
    def if_several(cls, call: NodeCall) -> Any:
        """A stand-in if the node has items, retries or a fallback, or else the node itself."""
        several = call.batch or call.node.max_retries != 1 or _has_fallback(call)
        return cls(call) if several else call.node

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._node, name, value)  # the loop keeps its count in ``cur_retry``

    def exec(self, prepared: object) -> object:
        with self._steps.attempt():
            return self._node.exec(prepared)

    async def exec_async(self, prepared: object) -> object:
        with self._steps.attempt():
            return await self._node.exec_async(prepared)

    def exec_fallback(self, prepared: object, error: Exception) -> object:
        with self._steps.fallback():
            return self._node.exec_fallback(prepared, error)

    async def exec_fallback_async(self, prepared: object, error: Exception) -> object:
        with self._steps.fallback():
            return await self._node.exec_fallback_async(prepared, error)


class _Steps:
    """Opens each attempt, and then the fallback, after the step before it."""

    def __init__(self, call: NodeCall) -> None:
        self._call = call
        self._after: tuple[int, ...] = ()
        self._attempts = 0

    def attempt(self) -> AbstractContextManager[None]:
        batch = self._call.batch
        self._attempts += 1
        if batch and self._attempts == 1:
            self._after = batch.start_item()  # only now is a parallel item in its own task
        role = "item" if batch else "exec"
        return self._step(role, "retry" if self._attempts > 1 else "next", self._attempts)

    def fallback(self) -> AbstractContextManager[None]:
        return self._step("fallback", "failure", 1) if _has_fallback(self._call) else nullcontext()

    def _step(self, role: str, via: str, attempt: int) -> AbstractContextManager[None]:
        call = self._call
        self._undo = ExitStack()
        self._block = call.inner_block(f"{call.name}.{role}", self._after, via, attempt)
        return self

    def __enter__(self) -> None:
        self._after = (self._undo.enter_context(self._block).step.id,)
        if self._call.batch:
            self._call.batch.last = self._after

    def __exit__(self, *exception: Any) -> None:
        self._undo.__exit__(*exception)


def _has_fallback(call: NodeCall) -> bool:
    """Whether the node has a fallback of its own. PocketFlow's only raises the error again."""
    pocketflow = call.pocketflow
    if isinstance(call.node, pocketflow.AsyncNode):
        own, stock = call.node.exec_fallback_async, pocketflow.AsyncNode.exec_fallback_async
    else:
        own, stock = call.node.exec_fallback, pocketflow.Node.exec_fallback
    return getattr(own, "__func__", None) is not stock
