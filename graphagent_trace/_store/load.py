"""Finds trace files, and hands each to the reader of its format."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from .._journal.follow import follow_journals
from .._journal.reading import JournalFile, OpenRuns, is_journal
from .._journal.received import Received, holds_received
from .._journal.scores import Scores, is_score_file
from .._model.run import Run
from .._query.filters import Query
from .._query.matching import matching
from .._readers.files import find_files, is_journal_name, open_trace_file, skipping_bad_file
from .._readers.span_files import spans_in
from .._readers.span_runs import Traces
from .copies import SeenRuns
from .urls import database_url


def load(
    *paths: str | os.PathLike[str],
    follow: bool = False,
    shard: tuple[int, int] = (0, 1),
    where: Iterable[str] | str = (),
    search: str | None = None,
) -> Iterator[Run]:
    """The runs in journals and in files of spans: files or folders, compressed or not.

    Or one URL, of a journal in ClickHouse, which then does the filtering.

    A journal's runs come as they end, so that memory follows the open ones. Spans promise no
    order, and their runs come once every file is read. A run that is stored twice comes once.

    Args:
        follow: Read journals only, and then wait for more runs to end, for ever.
        shard: ``(i, n)`` reads the i-th of n shares of the files, from 0, to split the work among
            processes. A journal writer's files are in one share, and so are all other files.
        where: Conditions that a run must all meet, such as ``"cost>0.1"`` or ``"tag.user.id=7"``.
        search: Text that its content, logs or errors must hold, in any case.

    Raises:
        OSError: A path is missing or unreadable.
        ValueError: A file that was named is damaged, too large or of another kind. In a folder,
            that costs only the damaged part, with a warning. Or a condition is malformed.
    """
    if not paths:
        raise TypeError("load needs a file or a folder, as in load('.graphagent')")
    if not 0 <= shard[0] < shard[1]:
        raise ValueError(f"shard must be (i, n) with 0 <= i < n, not {shard!r}")
    if url := database_url(*paths):
        return database_runs(url, Query.parse(where, search), shard, follow=follow)
    sources = as_paths(paths)
    runs = followed_runs(sources, shard) if follow else read_runs(sources, shard, search or None)
    return matching(runs, where, search)


def database_runs(
    url: str, query: Query, shard: tuple[int, int] = (0, 1), *, follow: bool = False
) -> Iterator[Run]:
    from .clickhouse.store import ClickHouseStore
    from .store import StoreOptions

    with ClickHouseStore(url, StoreOptions()) as store:
        runs = store.follow(query, shard) if follow else store.share(query, shard)
        if (first := next(runs, None)) is not None:
            yield first
            yield from runs
        elif shard[0] == 0 and store.count():
            for hint in store.hints(query):
                warnings.warn(hint, stacklevel=2)


def followed_runs(paths: Sequence[Path], shard: tuple[int, int] = (0, 1)) -> Iterator[Run]:
    return filter(SeenRuns(expects_spans=False).is_new, follow_journals(paths, shard))


def as_paths(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    if "" in paths:  # such as an unset shell variable; Path would make it the working directory
        raise ValueError("an empty path names no file or folder")
    return [Path(path) for path in paths]


def read_runs(
    paths: Sequence[Path], shard: tuple[int, int] = (0, 1), search: str | None = None
) -> Iterator[Run]:
    """Every run, but those that cannot hold ``search`` may come without their content."""
    files = find_files(paths, shard)
    scores = Scores.read(files if shard[1] == 1 else find_files(paths, (0, 1)))
    files = {path: named for path, named in files.items() if not is_score_file(path)}
    open_runs, traces, received = OpenRuns(), Traces(), Received()
    seen = SeenRuns(expects_spans=not all(map(_is_surely_journal, files)))
    ended = _journal_runs(files, open_runs, traces, received, search)
    yield from map(scores.attach, filter(seen.is_new, chain(ended, open_runs.unfinished())))
    for number, run in enumerate(chain(traces.runs(), received.runs())):
        if number == 0:  # spans are all in the first shard, and a run's journal may be in any
            for index in range(1, shard[1]):
                for journalled in read_runs(paths, (index, shard[1])):
                    seen.is_new(journalled)
        yield from map(scores.attach, seen.new_parts(run))


def _is_surely_journal(path: Path) -> bool:
    if is_journal_name(path.name):
        return True
    if path.is_file():  # a pipe cannot be looked into first
        with suppress(OSError, ValueError), open_trace_file(path, False, lambda _: None) as file:
            return is_journal(file.head) and not holds_received(file)
    return False


def _journal_runs(
    files: Mapping[Path, bool],
    open_runs: OpenRuns,
    traces: Traces,
    received: Received,
    search: str | None,
) -> Iterator[Run]:
    """The runs that end in the journals. What other files hold is gathered on the way."""
    for path, named in files.items():
        with skipping_bad_file(path, named), open_trace_file(path, named) as file:
            if holds_received(file):
                received.add(file)
            elif is_journal(file.head):
                yield from JournalFile(file, open_runs, search=search).read()
            else:
                traces.add(spans_in(file), file.damaged)
