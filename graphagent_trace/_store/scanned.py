"""The store that reads its files through for each answer."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from .._journal.follow import follow_journals
from .._journal.scores import Score, append_scores
from .._model.run import Run
from .._query.filters import Query
from .._query.matching import RunMatcher
from .load import read_runs
from .store import Store, StoreOptions

DEFAULT_FOLDER = ".graphagent"


class ScannedFiles(Store):
    """Files and folders of any format. Scores are kept in the first, if that is a folder."""

    def __init__(self, paths: Sequence[Path], options: StoreOptions) -> None:
        super().__init__(", ".join(map(str, paths)), options)
        self.paths = paths
        self._callers: set[str] | None = None  # of any run, once a scan has seen them all

    def refresh(self, progress: object = None) -> None:
        self._callers = self._last_matcher = None

    def add_scores(self, scores: Sequence[Score]) -> None:
        if self.paths[0].is_file():
            raise ValueError("scores are kept in the first SOURCE, which is a file, not a folder")
        append_scores(self.paths[0], scores)
        self._last_matcher = None

    def follow(self, query: Query) -> Iterator[Run]:
        runs = map(self.priced, follow_journals(self.paths, (0, 1)))
        return filter(RunMatcher(query).accepts, runs)

    def _candidates(self, query: Query) -> Iterator[Run]:
        if query.callers and self._callers is not None and self._callers.isdisjoint(query.callers):
            return
        for path in self.paths:
            if not path.exists():
                raise ValueError(f"{path}: No such file or directory{_advice(str(path))}")
        callers = set()
        for run in self.options.reading(read_runs(self.paths, search=query.search)):
            if run.caller is not None:
                callers.add(run.caller["run"])
            yield run
        self._callers = callers


def _advice(missing: str) -> str:
    if missing == DEFAULT_FOLDER:
        return "; record runs with `graphagent run SCRIPT`, or name a SOURCE"
    return "" if "/" in missing or "." in missing else "; to choose a trace, use --trace-id"
