"""A store of runs that are already in memory."""

from collections.abc import Iterable

from .._model.run import Run
from .._query.filters import Query
from .store import Store, StoreOptions


class HeldRuns(Store):
    def __init__(self, runs: Iterable[Run], name: str = "the runs") -> None:
        super().__init__(name, StoreOptions())
        self._runs = {run.id: run for run in runs}

    def _candidates(self, query: Query) -> Iterable[Run]:
        return self._runs.values()
