"""Whole runs in ClickHouse: reading, adding and removing them."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from ..._journal.copying import RunLines
from ..._journal.erasure import Erasure
from ..._journal.scores import Score, Scores
from ..._model.run import Run
from ..._query.filters import EVERY_RUN, Query
from ..._query.matching import RunMatcher, searched_parts, texts_in
from ..._schema.ids import otel_ids_meant_by, otel_ids_of
from ..._schema.text import folded
from ..store import Progress, Store, StoreOptions, ignore
from .database import Address, Database
from .removal import erase, unfinished_erasure
from .rows import RunKey, record_row, run_in, run_rows, score_rows
from .sql import MOST_IN_A_LIST, Selection, in_batches
from .tables import DEFINITIONS, RECORDS, RUNS, SCORES

KEY_COLUMNS = "first_ns, run, record_bytes"
BY_KEYS = "first_ns IN {times:Array(Int64)} AND run IN {runs:Array(String)}"

_KEYS_IN_A_PAGE = 50_000
_BATCH_BYTES = 4 * 2**20
_COPIES_IN_A_BATCH = 200
_POLL_SECONDS = 0.5
_LATE_SECONDS = 60  # for which an insert may stay unseen

_decode_score = msgspec.json.Decoder(Score).decode


def key_parameters(keys: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """For `BY_KEYS`."""
    return {"times": [key[0] for key in keys], "runs": [key[1] for key in keys]}


def records_of(database: Database, keys: Sequence[Sequence[Any]]) -> dict[str, bytes]:
    """Each run's lines, by its id."""
    sql = f"SELECT run, piece, lines FROM {RECORDS} WHERE {BY_KEYS}"
    pieces: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for run, piece, lines in database.rows(sql, key_parameters(keys)):
        pieces[run][piece] = lines
    return {run: "".join(map(own.__getitem__, sorted(own))).encode() for run, own in pieces.items()}


def held_runs(database: Database, run_ids: Iterable[str]) -> dict[str, list[Any]]:
    """For each that has a row: its ``first_ns``, whether it has ended, and its number of steps."""
    columns = "run, first_ns, duration_ns IS NOT NULL, step_count"
    sql = f"SELECT {columns} FROM {RUNS} FINAL WHERE run IN {{runs:Array(String)}}"
    pages = (database.rows(sql, {"runs": some}) for some in in_batches(run_ids))
    return {run: rest for page in pages for run, *rest in page}


def append_scores(database: Database, scores: Sequence[Score]) -> None:
    """They come after all that their traces have, even if another host's clock is ahead."""
    database.create_tables()
    times = [score.time_ns for score in scores[:1]]
    sql = f"SELECT max(time_ns) + 1 FROM {SCORES} WHERE trace IN {{traces:Array(String)}}"
    for traces in in_batches({t for score in scores for t in otel_ids_meant_by(score.trace_id)}):
        times += database.rows(sql, {"traces": traces})[0]
    timed = (msgspec.structs.replace(s, time_ns=max(times) + n) for n, s in enumerate(scores))
    database.insert(SCORES, [row for score in timed for row in score_rows(score)])


def _traces_of(runs: Iterable[Run]) -> set[str]:
    return {trace for run in runs for trace in otel_ids_of(run.trace_id, run.root.attributes)}


class ClickHouseRuns(Store):
    """Works each answer out from whole runs, as other prices than the stored ones need."""

    def __init__(self, url: str, options: StoreOptions) -> None:
        self._database = Database(Address(url))
        super().__init__(self._database.address.name, options)
        self.url = url
        self._version, self._sizes = 0, list[list[Any]]()

    @property
    def version(self) -> int:
        return self._version

    def close(self) -> None:
        self._database.close()

    def refresh(self, progress: Progress = ignore) -> None:
        if self.options.live:
            self._database.create_tables()
            counts = ", ".join(f"(SELECT count() FROM {table})" for table in DEFINITIONS)
            before, self._sizes = self._sizes, self._database.rows(f"SELECT {counts}")
            self._version += self._sizes != before

    # Reading

    def _candidates(self, query: Query) -> Iterator[Run]:
        return self.options.reading(self._read(self._keys(self._narrowed(query))))

    def share(self, query: Query, shard: tuple[int, int]) -> Iterator[Run]:
        """The i-th of n shares of the runs. A minute's runs lie together, and are in one share."""
        runs = self._read(self._keys(self._narrowed(query, shard)))
        return filter(RunMatcher(query).accepts, map(self.priced, runs))

    def follow(self, query: Query, shard: tuple[int, int] = (0, 1)) -> Iterator[Run]:
        self._database.create_tables()
        matcher, since = RunMatcher(query), 0
        given: dict[str, int] = {}  # when each was stored, for those that a poll may find again
        while True:
            [[now]] = self._database.rows("SELECT toUInt32(now())")
            chosen = self._narrowed(query, shard)
            chosen.where += f" AND duration_ns IS NOT NULL AND stored >= {chosen.bind(since)}"
            since = now - _LATE_SECONDS
            for keys in in_batches(self._keys(chosen, "toUInt32(stored)")):
                runs = self._read(key for key in keys if key[1] not in given)
                yield from filter(matcher.accepts, map(self.priced, runs))
                given |= {run: stored for _, run, _, stored in keys if stored >= since}
            given = {run: stored for run, stored in given.items() if stored >= since}
            time.sleep(_POLL_SECONDS)

    def _narrowed(self, query: Query, shard: tuple[int, int] = (0, 1)) -> Selection:
        if self.options.prices is not None:
            query = replace(query, where=tuple(c for c in query.where if c.field != "cost"))
        chosen = Selection(self._database, query)
        if shard[1] > 1:
            chosen.where += f" AND intDiv(first_ns, {60 * 10**9}) % {shard[1]:d} = {shard[0]:d}"
        return chosen

    def _keys(self, chosen: Selection, *more: str) -> Iterator[list[Any]]:
        """`KEY_COLUMNS`, a page at a time, so that no query stays open while its runs are used."""
        columns, after = ", ".join([KEY_COLUMNS, *more]), ""
        while True:
            keys = chosen.ask(columns, f"{after} ORDER BY first_ns, run LIMIT {_KEYS_IN_A_PAGE}")
            yield from keys
            if len(keys) < _KEYS_IN_A_PAGE:
                return
            first_ns, run = map(chosen.bind, keys[-1][:2])
            after = f"AND first_ns >= {first_ns} AND (first_ns > {first_ns} OR run > {run})"

    def _read(self, keys: Iterable[Sequence[Any]]) -> Iterator[Run]:
        batch, size = [], 0
        for key in keys:
            batch.append(key)
            if (size := size + key[2]) >= _BATCH_BYTES or len(batch) == MOST_IN_A_LIST:
                yield from self._read_batch(batch)
                batch, size = [], 0
        if batch:
            yield from self._read_batch(batch)

    def _read_batch(self, keys: Sequence[Sequence[Any]]) -> Iterator[Run]:
        records = records_of(self._database, keys)
        found = (run_in(records.pop(key[1], b""), f"{self.name}, run {key[1]}") for key in keys)
        runs = list(filter(None, found))
        return map(self.score_records(_traces_of(runs)).attach, runs)

    def score_records(self, traces: Collection[str] | None = None) -> Scores:
        if traces is None:
            lines = [line for (line,) in self._database.rows(f"SELECT line FROM {SCORES}")]
        else:
            lines = self._score_lines(traces)
        return Scores(map(_decode_score, dict.fromkeys(lines)))

    def with_score_records(self, runs: Iterable[Run]) -> Iterator[tuple[Run, list[Score]]]:
        for some in in_batches(runs, _COPIES_IN_A_BATCH):
            records = self.score_records(_traces_of(some))
            yield from ((run, records.records_of(run)) for run in some)

    def _score_lines(self, traces: Iterable[str]) -> list[str]:
        sql = f"SELECT DISTINCT line FROM {SCORES} WHERE trace IN {{traces:Array(String)}}"
        pages = (self._database.rows(sql, {"traces": some}) for some in in_batches(traces))
        return [line for page in pages for (line,) in page]

    def _total(self, query: Query) -> int:
        return int(Selection(self._database, EVERY_RUN).ask("count()")[0][0])

    # Adding

    def add_scores(self, scores: Sequence[Score]) -> None:
        append_scores(self._database, scores)

    def add_runs(self, runs: Iterable[tuple[Run, Sequence[Score]]]) -> int:
        self._database.create_tables()
        return sum(map(self._add_batch, in_batches(runs, _COPIES_IN_A_BATCH)))

    def _add_batch(self, batch: list[tuple[Run, Sequence[Score]]]) -> int:
        held = held_runs(self._database, [run.id for run, _ in batch])
        records, copies = [], []
        for run, _ in batch:
            first_ns, ended, steps = held.get(run.id, (run.root.start_ns, False, 0))
            # A run that was still going when it was copied is copied again once it has grown.
            if not ended and (run.root.end_ns is not None or len(run.steps) > steps):
                key, lines = RunKey(first_ns, run.id), list(RunLines().of(run))
                words = dict.fromkeys(map(folded, texts_in(searched_parts(run))))
                records.append(record_row(key, time.time_ns(), lines, words))
                record = b"\n".join([*lines, b""])
                copies.append((key, run_in(record, self.name, content=False) or run, len(record)))
        scores = (
            row for r, given in batch for s in given for row in score_rows(s, r.root.start_ns)
        )
        self._database.insert(SCORES, list(scores))
        self._database.insert(RECORDS, records)
        self._database.insert(RUNS, list(run_rows(copies)))
        return len(copies)

    # Erasing

    def erase(self, erasure: Erasure) -> None:
        given = self._score_lines(erasure.runs)
        erase(self._database, erasure, [s for s in given if erasure.takes(_decode_score(s))])

    def unfinished_erasure(self) -> Erasure | None:
        return unfinished_erasure(self._database)
