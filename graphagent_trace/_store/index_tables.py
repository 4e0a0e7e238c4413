"""The index's database: its tables, and a run as rows of them."""

import os
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import msgspec

from .._analysis.failures import Cause
from .._analysis.figures import Figures, Shape, figures_of
from .._analysis.summary import RunSummary, summary_of
from .._analysis.timing.timeline import Timeline
from .._journal.received import journal_keys, received_key
from .._journal.scores import ScoreValue
from .._model.index import FlowEdge
from .._model.run import Run
from .._query.fields import STEP_FIELDS, TAG, WHOLE_COST, Value, keyed_values, values_of
from .._query.filters import attribute_fields
from .._schema.ids import otel_ids_of

INDEX_NAME = ".index.sqlite"
INDEX_VERSION = 3
LOCK_SECONDS = 1.0

# Where a run came from. The first two are also kinds of file that can be read in parts.
JOURNAL, RECEIVED, SPANS = "journal", "received", "spans"
TRACE = "trace"  # a field among the facts, under which a run has each of its OpenTelemetry ids
SINGLE_FIELDS = ("name", "duration", "tokens", "cost", WHOLE_COST, "failed")

# A unit is what must be read again when any of its places changes: a journal's run, or a received
# trace. A received run is hidden if its `twin` is a journalled run's `run` or `twin`.
# Values have no declared type, so SQLite converts none.
_SCHEMA = (
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, path UNIQUE, kind, stamp, ends, position, warnings
    )""",
    "CREATE TABLE places (origin, unit, file INTEGER, place, ends_run)",
    "CREATE INDEX places_by_unit ON places (unit)",
    "CREATE INDEX places_by_file ON places (file)",
    "CREATE TABLE scores (trace, file INTEGER, score)",
    "CREATE INDEX scores_by_trace ON scores (trace)",
    f"""CREATE TABLE runs (
        id INTEGER PRIMARY KEY, hidden, scores,
        origin, unit, part, run, twin, start_ns, size,
        {", ".join(SINGLE_FIELDS + STEP_FIELDS)}, causes, attributes
    )""",
    "CREATE INDEX runs_by_unit ON runs (unit)",
    "CREATE INDEX runs_by_id ON runs (run)",
    "CREATE INDEX runs_by_twin ON runs (twin)",
    "CREATE INDEX runs_by_start ON runs (start_ns, run, size)",
    "CREATE TABLE summaries (id INTEGER PRIMARY KEY, summary, checksum)",
    "CREATE TABLE figures (id INTEGER PRIMARY KEY, shape, figures)",
    "CREATE TABLE edges (id INTEGER PRIMARY KEY, edges)",
    "CREATE TABLE facts (field, value, id INTEGER, PRIMARY KEY (field, value, id)) WITHOUT ROWID",
    "CREATE INDEX facts_by_run ON facts (id)",
    """CREATE TRIGGER removed AFTER DELETE ON runs BEGIN
        DELETE FROM summaries WHERE id = OLD.id;
        DELETE FROM figures WHERE id = OLD.id;
        DELETE FROM edges WHERE id = OLD.id;
        DELETE FROM facts WHERE id = OLD.id;
    END""",
)

SUMMARY_COLUMNS = "summary, checksum, scores"
FIGURE_COLUMNS = "shape, figures, scores"

encode = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode
_unpack_figures = msgspec.msgpack.Decoder(Figures).decode
_decode_summary = msgspec.json.Decoder(RunSummary).decode
_decode_scores = msgspec.json.Decoder(dict[str, ScoreValue]).decode
decode_causes = msgspec.json.Decoder(list[Cause]).decode
decode_edges = msgspec.json.Decoder(list[tuple[FlowEdge, int]]).decode
# Many runs have the same names.
decode_texts = lru_cache(4096)(msgspec.json.Decoder(tuple[str, ...]).decode)
_decode_shape = lru_cache(4096)(msgspec.json.Decoder(Shape).decode)


def is_damage(error: Exception) -> bool:
    """Whether the index should be built again, as opposed to being busy, full or forbidden."""
    if isinstance(error, sqlite3.OperationalError):
        # Plain errors are those such as a missing table.
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR
    return isinstance(error, sqlite3.DatabaseError | msgspec.DecodeError)


def connect_index(path: Path) -> sqlite3.Connection:
    """Makes the tables if they are missing. Those of another version count as damage."""
    if not path.exists():  # for its owner alone, since errors and tags may be private
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    db = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if _version_of(db) == 0:
            db.execute("PRAGMA page_size = 16384")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = WAL")
            with transaction(db, "IMMEDIATE"):
                if _version_of(db) == 0:  # unless another command was quicker
                    for statement in (*_SCHEMA, f"PRAGMA user_version = {_our_version()}"):
                        db.execute(statement)
        if _version_of(db) != _our_version():
            raise sqlite3.DatabaseError("the index is of another version")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA cache_size = -16000")
    except BaseException:
        db.close()
        raise
    return db


def remove_index(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


@cache
def _our_version() -> int:
    """Another release may work out other figures, and another list of prices other costs."""
    versions = f"{INDEX_VERSION} {version('graphagent')} {version('genai-prices')}"
    return zlib.crc32(versions.encode()) % 2**30 + 1


@contextmanager
def transaction(db: sqlite3.Connection, mode: str = "DEFERRED") -> Iterator[None]:
    db.execute(f"BEGIN {mode}")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            with suppress(sqlite3.Error):
                db.execute("ROLLBACK")


def twin_key(run: Run, origin: str) -> str:
    return received_key(run) if origin == RECEIVED else journal_keys(run)[1]


def hide_twins(db: sqlite3.Connection, keys: Iterable[str]) -> None:
    """Decides afresh whether the received runs with these keys repeat a journal's."""
    journalled = f"EXISTS (SELECT 1 FROM runs WHERE origin = '{JOURNAL}' AND {{}} = :key)"
    db.executemany(
        f"UPDATE runs SET hidden = {journalled.format('run')} OR {journalled.format('twin')}"
        f" WHERE origin = '{RECEIVED}' AND twin = :key",
        ({"key": key} for key in keys),
    )


class NewRun(NamedTuple):
    """The ``part``-th run of a unit."""

    origin: str
    unit: str
    part: int
    run: Run


def insert_runs(db: sqlite3.Connection, new: Sequence[NewRun]) -> range:
    """Adds runs, without their scores, and gives their rows' ids.

    Each stage goes through all of them, which keeps its code in the processor's cache.
    """
    (first,) = db.execute("SELECT coalesce(max(id), 0) + 1 FROM runs").fetchone()
    ids, runs = range(first, first + len(new)), [each.run for each in new]
    summaries = [summary_of(run) for run in runs]
    timelines = list(map(Timeline, runs))
    stored = list(map(encode, summaries))
    tables: dict[str, Iterable[Sequence[object]]] = {
        "runs": map(_run_row, new, summaries),
        "summaries": zip(stored, map(zlib.crc32, stored), strict=True),
        "figures": map(_figures_row, timelines, summaries),
        "edges": map(_edges_row, timelines),
    }
    for table, values in tables.items():
        rows = [(row_id, *row) for row_id, row in zip(ids, values, strict=True)]
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    insert_facts(
        db, ((*fact, at) for at, run in zip(ids, runs, strict=True) for fact in _facts(run))
    )
    return ids


def _run_row(new: NewRun, summary: RunSummary) -> list[object]:
    origin, unit, part, run = new
    row: list[object] = [False, None, origin, unit, part, run.id, twin_key(run, origin)]
    row += summary.start_ns, summary.steps
    row += [next(iter(values_of(field, summary)), None) for field in SINGLE_FIELDS]
    row += [encode(values_of(field, summary)) for field in STEP_FIELDS]
    row += encode(summary.causes) if summary.causes else None, encode(sorted(attribute_fields(run)))
    return row


def _figures_row(timeline: Timeline, summary: RunSummary) -> tuple[object, ...]:
    shape, figures = figures_of(timeline, summary.causes, summary.calls)
    figures.scores = {}  # which change, and so are kept apart
    return encode(shape), _pack(figures)


def _edges_row(timeline: Timeline) -> tuple[bytes]:
    return (encode(list(Counter(timeline.index.flow_edges()).items())),)


def _facts(run: Run) -> list[tuple[str, Value]]:
    traces = [(TRACE, trace) for trace in otel_ids_of(run.trace_id, run.root.attributes)]
    return [*traces, *keyed_values(TAG, run.tags)]


def insert_facts(db: sqlite3.Connection, facts: Iterable[tuple[str, Value, int]]) -> None:
    db.executemany("INSERT OR IGNORE INTO facts VALUES (?, ?, ?)", list(facts))


def stored_summary(stored: bytes, checksum: int, scores: bytes | None) -> RunSummary:
    """From `SUMMARY_COLUMNS`."""
    if type(stored) is not bytes or zlib.crc32(stored) != checksum:
        raise sqlite3.DatabaseError("a run's summary is damaged")
    summary = _decode_summary(stored)
    if scores is not None:
        summary.scores = _decode_scores(scores)
    return summary


def stored_figures(
    rows: Iterable[tuple[bytes, bytes, bytes | None]],
) -> Iterator[tuple[Shape, Figures]]:
    """From rows of `FIGURE_COLUMNS`."""
    for shape, packed, scores in rows:
        figures = _unpack_figures(packed)
        if scores is not None:
            figures.scores = _decode_scores(scores)
        yield _decode_shape(shape), figures
