"""Finds trace files, and hands each to the reader of its format."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from .._journal.follow import follow_journals
from .._journal.reading import JournalFile, OpenRuns, is_journal
from .._journal.received import Received, holds_received, journal_keys, received_key
from .._journal.scores import Scores, is_score_file
from .._model.run import Run
from .._query.filters import matching
from .._readers.files import find_files, open_trace_file, skipping_bad_file
from .._readers.span_files import spans_in
from .._readers.span_runs import Traces


def load(
    *paths: str | os.PathLike[str],
    follow: bool = False,
    shard: tuple[int, int] = (0, 1),
    where: Iterable[str] | str = (),
    search: str | None = None,
) -> Iterator[Run]:
    """The runs in journals and in files of spans: files or folders, compressed or not.

    A journal's runs come as they end, so that memory follows the open ones. Spans promise no
    order, and their runs come once every file is read.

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
    sources = _as_paths(paths)
    runs = follow_journals(sources, shard) if follow else _read(sources, shard, search or None)
    return matching(runs, where, search)


def runs_to_search(paths: Sequence[str | os.PathLike[str]], search: str | None) -> Iterator[Run]:
    """Every run, but those that cannot hold the text may come without their content."""
    return _read(_as_paths(paths), (0, 1), search)


def _as_paths(paths: Sequence[str | os.PathLike[str]]) -> list[Path]:
    if "" in paths:  # such as an unset shell variable; Path would make it the working directory
        raise ValueError("an empty path names no file or folder")
    return [Path(path) for path in paths]


def _read(
    paths: Sequence[Path], shard: tuple[int, int], search: str | None = None
) -> Iterator[Run]:
    files = find_files(paths, shard)
    scores = Scores.read(files if shard[1] == 1 else find_files(paths, (0, 1)))
    files = {path: named for path, named in files.items() if not is_score_file(path)}
    open_runs, traces, received = OpenRuns(), Traces(), Received()
    # Ids are kept only where they are of use, so that a journal's memory follows its open runs.
    keeps_ids = any(path.name.startswith("received-") for path in files)
    journalled: set[str] = set()
    for run in chain(
        _journal_runs(files, open_runs, traces, received, search), open_runs.unfinished()
    ):
        if keeps_ids:
            journalled.update(journal_keys(run))
        yield scores.attach(run)
    yield from map(scores.attach, traces.runs())
    if keeps_ids and shard[1] > 1:
        journalled.update(_ids_in_other_shards(paths, shard[1]))
    unseen = (run for run in received.runs() if received_key(run) not in journalled)
    yield from map(scores.attach, unseen)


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


def _ids_in_other_shards(paths: Sequence[Path], count: int) -> Iterator[str]:
    """Received spans are all in the first shard, and a run's journal may be in any."""
    for index in range(1, count):
        yield from chain.from_iterable(map(journal_keys, _read(paths, (index, count))))
