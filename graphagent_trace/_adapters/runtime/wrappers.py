"""The wrappers that the runtime puts on several libraries' methods."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..support.patcher import Function, Wrap
from .steps import Resource
from .strands import GroupNews, Waiting, current_strand

T = TypeVar("T")


def attached(owner: object, name: str, make: Callable[[], T]) -> T:
    """What the runtime keeps on one of the program's objects, made at first use."""
    found: T | None = vars(owner).get(name)
    return vars(owner).setdefault(name, make()) if found is None else found


def group_news_of(owner: object) -> GroupNews:
    return attached(owner, "_graphagent_group_news", GroupNews)


def resource_of(owner: object, kind: str, capacity: object) -> Resource:
    return Resource(kind, id(owner), capacity if type(capacity) is int and capacity > 0 else None)


def awaits(describe: Callable[[Any], Resource | None], holds: bool = False) -> Wrap:
    """Wraps a coroutine method that waits for the resource described or, with None, a result.

    ``holds`` says that the caller keeps the slot for a while, so that a free one is worth noting.
    """

    def wrap(method: Function) -> Function:
        async def wait(self: object, *args: Any, **kwargs: Any) -> Any:
            with Waiting(describe(self)) as waiting:
                result = await method(self, *args, **kwargs)
            if holds and waiting.resource and not waiting.was_woken:
                waiting.strand.took_free_slot(waiting.resource)
            return result

        return wait

    return wrap


def blocks(describe: Callable[[Any], Resource | None]) -> Wrap:
    """As `awaits`, for a method that blocks its thread."""

    def wrap(method: Function) -> Function:
        def wait(self: object, *args: Any, **kwargs: Any) -> Any:
            with Waiting(describe(self)):
                return method(self, *args, **kwargs)

        return wait

    return wrap


def a_result(_: object) -> None:
    return None


def reports(method: Function) -> Function:
    """Wraps a method by which the caller tells a group that its part is done."""

    def report(self: object) -> Any:
        group_news_of(self).add(current_strand().news())
        return method(self)

    return report
