"""Takes runs out of the database: whole days that have expired, and those that are erased."""

import time
from collections.abc import Iterable
from hashlib import sha256

import msgspec

from ..._journal.erasure import Erasure
from ..store import StoreError
from .database import Database
from .rows import day_of
from .sql import in_batches
from .tables import DEFINITIONS, ERASURES, RECORDS, RUNS, SCORES

_POLL_SECONDS = 0.25
_CLEANING_SECONDS = 900
_STRAY_AFTER_NS = 600 * 10**9


def remove_days_before(database: Database, time_ns: int) -> None:
    """Records go before their rows, so that none is left which `erase` could not be asked for."""
    database.create_tables()
    for table in (RECORDS, SCORES, RUNS):
        sql = f"SELECT DISTINCT day FROM {table} WHERE day < {{day:Date}}"
        drop = f"ALTER TABLE {table} DROP PARTITION {{day:String}}"
        for (day,) in database.rows(sql, {"day": day_of(time_ns)}):
            database.command(f"{drop} SETTINGS max_partition_size_to_drop = 0", {"day": day})


def erase(database: Database, erasure: Erasure, score_lines: Iterable[str]) -> None:
    sql = (
        "SELECT engine FROM system.tables WHERE database = currentDatabase() AND name = {t:String}"
    )
    if database.rows(sql, {"t": RUNS}) == [["Distributed"]]:
        raise ValueError(f"{database.address.name}: its tables are Distributed; name each shard")
    note = msgspec.json.encode(erasure).decode()
    database.insert(ERASURES, [{"erasure": note}])
    _delete(database, RUNS, "run", erasure.run_ids)
    _delete(database, RECORDS, "run", erasure.run_ids | _strays(database))
    _delete(database, SCORES, "line", score_lines)
    _wait_for_cleaning(database)
    _delete(database, ERASURES, "erasure", [note])
    _wait_for_cleaning(database)


def unfinished_erasure(database: Database) -> Erasure | None:
    notes = database.rows(f"SELECT erasure FROM {ERASURES} LIMIT 1")
    return msgspec.json.decode(notes[0][0], type=Erasure) if notes else None


def _strays(database: Database) -> set[str]:
    """Runs whose writer died before it stored their row. No filter could find them."""
    sql = f"SELECT DISTINCT run FROM {RECORDS} WHERE piece < {{before:Int64}} AND "
    sql += f"sipHash64(run) NOT IN (SELECT sipHash64(run) FROM {RUNS})"
    return {run for (run,) in database.rows(sql, {"before": time.time_ns() - _STRAY_AFTER_NS})}


def _delete(database: Database, table: str, column: str, values: Iterable[str]) -> None:
    """A plain DELETE would only hide the rows. The server keeps this statement, hence hashes."""
    sql = f"ALTER TABLE {table} DELETE WHERE lower(hex(SHA256({column}))) IN {{all:Array(String)}}"
    batches = list(in_batches(sha256(value.encode()).hexdigest() for value in values))
    for batch in batches:
        # They apply in order, and those that wait together rewrite each part once.
        waits = 2 if batch is batches[-1] else 0
        database.command(f"{sql} SETTINGS mutations_sync = {waits}", {"all": batch})


def _wait_for_cleaning(database: Database) -> None:
    """Until the server has removed from its disk each part that has been replaced."""
    # Only a query that names `_state` is shown the parts that are being removed.
    sql = (
        "SELECT table, name FROM system.parts WHERE database = currentDatabase() "
        "AND table IN {tables:Array(String)} AND NOT active AND _state != ''"
    )

    def replaced_parts() -> set[tuple[str, ...]]:
        return set(map(tuple, database.rows(sql, {"tables": list(DEFINITIONS)})))

    deadline, waiting = time.monotonic() + _CLEANING_SECONDS, replaced_parts()
    while waiting:
        if time.monotonic() > deadline:
            cause = "the server has yet to remove the runs' old parts from its disk"
            raise StoreError(f"{database.address.name}: {cause}")
        time.sleep(_POLL_SECONDS)
        waiting &= replaced_parts()
