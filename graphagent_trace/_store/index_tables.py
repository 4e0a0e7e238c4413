"""The index's database: its tables, and a run as rows of them."""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from hashlib import blake2b
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from .._analysis.summary import RunSummary
from .._analysis.usage.spend import Calls
from .._files import owner_only
from .._journal.budget import INDEX_NAME
from .._journal.scores import ScoreValue
from .._model.run import Run
from .._query.fields import COMMON_FIELDS, NUMBER_COLUMNS, Fact, Value, number_of
from .copies import has_one_service
from .rows import rows_of

T = TypeVar("T")

INDEX_VERSION = 5
LOCK_SECONDS = 1.0
PAGE_BYTES = 16384

# Where a run came from, in the order in which copies of it give way. The first and the last are
# also kinds of file that can be read in parts.
JOURNAL, SPANS, RECEIVED = 0, 1, 2

# A unit is what must be read again when any of its places changes: a journal's run, a received
# trace, or all files of spans. Values have no declared type, so SQLite converts none.
# `shared` holds what many runs have in common, under its hash: a shape, edges or common facts.
_SCHEMA = (
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, path UNIQUE, kind, stamp, ends, position, warnings, unreadable
    )""",
    "CREATE TABLE places (origin, unit, file INTEGER, place)",
    "CREATE INDEX places_by_unit ON places (unit)",
    "CREATE INDEX places_by_file ON places (file)",
    "CREATE TABLE span_traces (trace PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE scores (trace, file INTEGER, score)",
    "CREATE INDEX scores_by_trace ON scores (trace)",
    f"""CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, origin, unit, one_service, run UNIQUE, name,
        start_ns, size, scores, common, edges, {", ".join(NUMBER_COLUMNS)}
    )""",
    f"CREATE INDEX runs_by_unit ON runs (unit) WHERE origin != {JOURNAL}",
    "CREATE INDEX runs_by_start ON runs (start_ns)",
    "CREATE TABLE summaries (id INTEGER PRIMARY KEY, summary, checksum)",
    """CREATE TABLE figures (
        id INTEGER PRIMARY KEY, shape, trace_id, duration_ns, failed, cancelled, partial, guessed,
        steps, calls, causes
    )""",
    "CREATE TABLE shared (id INTEGER PRIMARY KEY, data)",
    *(
        f"""CREATE TABLE {facts} (
            field, value, id INTEGER, number, PRIMARY KEY (field, value, id)
        ) WITHOUT ROWID"""
        for facts in ("facts", "common_facts")
    ),
    "CREATE INDEX facts_by_id ON facts (id)",
    "CREATE INDEX common_facts_by_id ON common_facts (id)",
    """CREATE TRIGGER removed AFTER DELETE ON runs BEGIN
        DELETE FROM summaries WHERE id = OLD.id;
        DELETE FROM figures WHERE id = OLD.id;
        DELETE FROM facts WHERE id = OLD.id;
    END""",
)

SUMMARY_COLUMNS = "summary, checksum, scores"

encode = msgspec.json.Encoder().encode
_decode_summary = msgspec.json.Decoder(RunSummary).decode
decode_scores = msgspec.json.Decoder(dict[str, ScoreValue]).decode


def is_damage(error: Exception) -> bool:
    """Whether the index should be built again, as opposed to being busy, full or forbidden."""
    if isinstance(error, sqlite3.OperationalError):
        # Plain errors are those such as a missing table.
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) == sqlite3.SQLITE_ERROR
    return isinstance(error, sqlite3.DatabaseError | msgspec.DecodeError)


def connect_index(path: Path) -> sqlite3.Connection:
    """Makes the tables if they are missing. Those of another version count as damage."""
    if not path.exists():
        os.close(owner_only(str(path), os.O_CREAT | os.O_WRONLY))
    db = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        if _version_of(db) == 0:
            db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            with transaction(db, "IMMEDIATE"):
                if _version_of(db) == 0:  # unless another command was quicker
                    for statement in (*_SCHEMA, f"PRAGMA user_version = {_our_version()}"):
                        db.execute(statement)
        if _version_of(db) != _our_version():
            raise sqlite3.DatabaseError("the index is of another version")
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA cache_size = -16000")
        # WAL mode needs shared memory, which a network file system lacks. Without it a writer
        # shuts readers out from its first write to the file, so that is put off until it commits.
        db.execute("PRAGMA cache_spill = OFF")
    except BaseException:
        db.close()
        raise
    return db


def is_built(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / INDEX_NAME).stat().st_size > 0
    return False


def _version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


@cache
def _our_version() -> int:
    """Another release may work out other figures, and another list of prices other costs."""
    # A checkout that is only on the path has no distribution.
    found = (next(iter(distributions(name=name)), None) for name in ("graphagent", "genai-prices"))
    versions = " ".join([str(INDEX_VERSION), *(each.version for each in found if each)])
    columns = (*NUMBER_COLUMNS, *COMMON_FIELDS, *RunSummary.__struct_fields__)
    return zlib.crc32(encode([versions, columns, Calls.__struct_fields__])) % 2**30 + 1


@contextmanager
def transaction(
    db: sqlite3.Connection,
    mode: str = "DEFERRED",
    committing: AbstractContextManager[object] = nullcontext(),  # noqa: B008 - it has no state
) -> Iterator[None]:
    db.execute(f"BEGIN {mode}")
    try:
        yield
        with committing:
            db.execute("COMMIT")
    finally:
        if db.in_transaction:
            with suppress(sqlite3.Error):
                db.execute("ROLLBACK")


class NewRun(NamedTuple):
    origin: int
    unit: str
    run: Run


def insert_runs(db: sqlite3.Connection, new: Sequence[NewRun]) -> range:
    """Adds runs, without their scores, and gives their rows' ids. No id is ever used again."""
    (last,) = db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()
    ids = range(last + 1, last + 1 + len(new))
    share = cache(lambda value: _share(db, value))
    share_facts = cache(lambda facts: _share_facts(db, facts))
    runs, summaries, figures, facts = [], [], [], []
    for at, (origin, unit, run), row in zip(ids, new, rows_of([n.run for n in new]), strict=True):
        summary, own = encode(row.summary), row.figures
        where = origin, None if origin == JOURNAL else unit, has_one_service(run)
        what = run.id, run.name, own.start_ns, len(run.steps), None
        shared = share_facts(row.common_facts), share(row.edges)
        runs.append((at, *where, *what, *shared, *row.numbers))
        summaries.append((at, summary, zlib.crc32(summary)))
        marks = own.failed, own.cancelled, own.partial, own.guessed
        packed = own.steps, own.calls, encode(own.causes) if own.causes else None
        figures.append((at, share(row.shape), own.trace_id, own.duration_ns, *marks, *packed))
        facts += fact_rows(at, row.own_facts)
    for table, rows in ("runs", runs), ("summaries", summaries), ("figures", figures):
        db.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
    insert_facts(db, facts)
    return ids


FactRow = tuple[str, Value, int, float | None]


def fact_rows(row_id: int, facts: Iterable[Fact]) -> list[FactRow]:
    return [(field, value, row_id, number_of(value)) for field, value in facts]


def insert_facts(db: sqlite3.Connection, rows: list[FactRow], table: str = "facts") -> None:
    db.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?)", rows)


def _hash_of(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def _share(db: sqlite3.Connection, value: object) -> int:
    data = encode(value)
    db.execute("INSERT OR IGNORE INTO shared VALUES (?, ?)", (key := _hash_of(data), data))
    return key


def _share_facts(db: sqlite3.Connection, facts: Sequence[Fact]) -> int:
    key = _hash_of(encode(facts))
    if db.execute("INSERT OR IGNORE INTO shared VALUES (?, NULL)", (key,)).rowcount:
        insert_facts(db, fact_rows(key, facts), "common_facts")
    return key


def drop_unshared(db: sqlite3.Connection) -> None:
    """Deletes what only runs that are gone had in common."""
    used = "SELECT common FROM runs UNION SELECT edges FROM runs UNION SELECT shape FROM figures"
    db.execute(f"DELETE FROM shared WHERE id NOT IN ({used})")
    db.execute("DELETE FROM common_facts WHERE id NOT IN (SELECT id FROM shared)")


def stored_shared(db: sqlite3.Connection, key: int, decode: Callable[[bytes], T]) -> T:
    (data,) = db.execute("SELECT data FROM shared WHERE id = ?", (key,)).fetchone()
    if _hash_of(data) != key:
        raise sqlite3.DatabaseError("what some runs have in common is damaged")
    return decode(data)


def stored_summary(stored: bytes, checksum: int, scores: bytes | None) -> RunSummary:
    """From `SUMMARY_COLUMNS`."""
    if type(stored) is not bytes or zlib.crc32(stored) != checksum:
        raise sqlite3.DatabaseError("a run's summary is damaged")
    summary = _decode_summary(stored)
    if scores is not None:
        summary.scores = decode_scores(scores)
    return summary
