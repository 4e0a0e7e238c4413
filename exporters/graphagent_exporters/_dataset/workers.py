"""Where the heavy work happens: in this process, or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Spread(Protocol):
    """Calls ``task(item, *shared)`` for each item, and gives the results in order."""

    def __call__(
        self, task: Callable[..., R], items: Sequence[T], /, *shared: Any
    ) -> Iterator[R]: ...


def here(task: Callable[..., R], items: Sequence[T], /, *shared: Any) -> Iterator[R]:
    return (task(item, *shared) for item in items)


@contextmanager
def cluster(address: str, scratch: Path) -> Iterator[Spread]:
    """The scheduler repeats the tasks of a worker that dies, and all of ours may be repeated."""
    from dask import delayed
    from distributed import Client, KilledWorker

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OSError(f"{address}: cannot reach a Dask scheduler there: {error}") from None

    def spread(task: Callable[..., R], items: Sequence[T], /, *shared: Any) -> Iterator[R]:
        # One copy for all tasks, which the scheduler can make again, unlike scattered data.
        common = client.compute(delayed(_Opaque(shared), traverse=False, pure=False))
        calls = [_Opaque((task, item)) for item in items]
        futures = client.map(_call, calls, shared=common, key=task.__name__, pure=False)
        futures.reverse()
        while futures:
            yield futures.pop().result()

    with client:
        try:
            if not client.submit(scratch.is_dir, pure=False).result():
                raise OSError(f"{scratch.parent}: the workers of {address} cannot see this folder")
            yield spread
        except KilledWorker:
            raise OSError(f"{address}: workers kept dying; they may need more memory") from None


class _Opaque:
    """Dask searches tuples, lists and dicts for tasks, and would take ours apart."""

    def __init__(self, values: tuple[Any, ...]) -> None:
        self.values = values


def _call(call: _Opaque, shared: _Opaque) -> Any:
    task, item = call.values
    return task(item, *shared.values)
