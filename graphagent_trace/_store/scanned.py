"""The store that reads its files through for each answer."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from .._journal.copying import RunWriter
from .._journal.erasure import Erasure
from .._journal.scores import Score, Scores, append_scores, write_scores
from .._model.run import Run
from .._query.filters import Query
from .._query.matching import RunMatcher
from .._readers.files import find_files
from .erase_files import erase_from_folders, noted_erasure
from .load import followed_runs, read_runs
from .store import Progress, Store, StoreOptions, ignore

DEFAULT_FOLDER = ".graphagent"


class ScannedFiles(Store):
    """Files and folders of any format. Scores are kept in the first, if that is a folder."""

    def __init__(self, paths: Sequence[Path], options: StoreOptions) -> None:
        super().__init__(", ".join(map(str, paths)), options)
        self.paths = paths
        self._callers: set[str] | None = None  # of any run, once a scan has seen them all

    def refresh(self, progress: Progress = ignore) -> None:
        self._changed()

    def add_scores(self, scores: Sequence[Score]) -> None:
        append_scores(self._first_folder("scores"), scores)
        self._changed()

    def add_runs(self, runs: Iterable[tuple[Run, Sequence[Score]]]) -> int:
        folder = self._first_folder("runs")
        held = self.summaries() if folder.exists() else []
        # A run that was still going when it was copied is copied again once it has grown.
        sizes = {run.run: (run.duration is not None, run.steps) for run in held}
        held_scores, new_scores = self.score_records(), dict[Score, None]()
        writer, count = RunWriter(folder), 0
        try:
            for run, scores in runs:
                ended, steps = sizes.get(run.id, (False, 0))
                if not ended and (run.root.end_ns is not None or len(run.steps) > steps):
                    writer.add(run)
                    count += 1
                known = set(held_scores.about(run))
                new_scores.update((score, None) for score in scores if score not in known)
            writer.flush()
            if new_scores:
                write_scores(folder, sorted(new_scores, key=lambda score: score.time_ns))
        finally:
            self._changed()
        return count

    @property
    def can_erase(self) -> bool:
        """A file's runs may go on in the others of its folder, where its scores and index are."""
        return not any(path.is_file() for path in self.paths)

    def erase(self, erasure: Erasure) -> None:
        if not self.can_erase:
            super().erase(erasure)
        try:
            erase_from_folders(self.paths, erasure)
        finally:
            self._changed()

    def unfinished_erasure(self) -> Erasure | None:
        return noted_erasure(self.paths[0])

    def score_records(self, traces: Collection[str] | None = None) -> Scores:
        return Scores.read(find_files([path for path in self.paths if path.exists()], (0, 1)))

    def follow(self, query: Query) -> Iterator[Run]:
        runs = map(self.priced, followed_runs(self.paths))
        return filter(RunMatcher(query).accepts, runs)

    def called_by(self, runs: Iterable[Run]) -> list[Run]:
        callers = self._callers
        return super().called_by(run for run in runs if callers is None or run.id in callers)

    def _changed(self) -> None:
        self._callers = self._last_matcher = None

    def _first_folder(self, what: str) -> Path:
        if self.paths[0].is_file():
            raise ValueError(f"{what} are kept in the first SOURCE, which is a file, not a folder")
        return self.paths[0]

    def _candidates(self, query: Query) -> Iterator[Run]:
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
