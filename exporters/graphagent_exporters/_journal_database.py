"""Writes a Journal's steps, logs and scores to ClickHouse.

Each turn stores what is new of each run as a piece of its record. A run's row, which has its
figures, is stored when it ends, and now and then while it goes on.
"""

import math
import os
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from graphagent_trace._journal import (
    DAY_SECONDS,
    MAX_LINE_BYTES,
    Score,
    ValueWriter,
    fitting_line,
    own_header_line,
)
from graphagent_trace._query import texts_in
from graphagent_trace._schema import folded
from graphagent_trace._store import (
    RECORDS,
    RUNS,
    Address,
    Database,
    Row,
    RunKey,
    StoreError,
    Unavailable,
    append_scores,
    held_runs,
    record_row,
    records_of,
    remove_days_before,
    run_in,
    run_rows,
)

from ._delivery.ledger import Ledger
from ._delivery.records import (
    RECORD_OVERHEAD_BYTES,
    Metadata,
    OpenSteps,
    Record,
    chunks,
    content_of,
    count_steps,
    decode,
    marked_as_shed,
)

INSERT_BYTES = 2 * 2**20
HELD_BYTES = 16 * 2**20
REMEMBERED_RUNS = 5000
TIMEOUT_SECONDS = 30
REMOVAL_SECONDS = 600
LONGEST_PAUSE_SECONDS = 2

T = TypeVar("T")

_ROOT = b'"parent":null'

# The first price imports a library. A child that was forked meanwhile could never finish that.
_pricing = threading.RLock()


def _new_lock() -> None:
    global _pricing
    _pricing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _pricing.acquire(),
        after_in_parent=lambda: _pricing.release(),
        after_in_child=_new_lock,
    )


class _Run:
    """A run that is being stored.

    Attributes:
        lines: Those that its row is made from; None if they have to be read back.
        held: About the bytes of memory that `release` would free.
    """

    def __init__(self, key: RunKey, has_ended: bool) -> None:
        self.key, self.has_ended = key, has_ended
        self.piece_ns = self.record_bytes = self.line_count = self.lines_in_row = 0
        self.row_time = 0.0
        self.started: set[int] = set()
        self.release()
        self.lines: list[bytes] | None = []

    def release(self) -> None:
        """The next piece will need nothing that the earlier ones hold."""
        self.lines, self.held = None, 0
        self._values: ValueWriter | None = None
        self._texts_stored: set[int] = set()

    def piece(
        self, header: bytes, starts: list[Metadata], records: list[Record]
    ) -> tuple[Row, int]:
        """The next row of its record, and how many steps lost their content."""
        lines = [header] if self._values is None else []
        lines += map(fitting_line, starts)
        values = self._values = self._values or ValueWriter()
        value_lines: list[bytes] = []
        searched: list[object] = []
        shed = 0
        for _, _, is_step, line in records:
            content = content_of(line)
            may_matter = b'"error":' in line or _ROOT in line
            if content or not is_step or may_matter or len(line) > MAX_LINE_BYTES:
                fields = decode(line)
                try:
                    stored, new_values = values.store(content, math.inf)
                    line = fitting_line(fields | stored)
                    value_lines += new_values
                    searched += content.values()
                except ValueError:
                    line, shed = fitting_line(fields := marked_as_shed(fields)), shed + 1
                searched += map(fields.get, ["error"] if is_step else ["text", "attributes"])
                self.has_ended |= is_step and fields["parent"] is None
            lines.append(line)
        texts = {hash(t): t for t in texts_in(searched) if hash(t) not in self._texts_stored}
        self._texts_stored.update(texts)
        self.held += RECORD_OVERHEAD_BYTES * 2 * (len(texts) + len(value_lines))
        if self.lines is not None:
            self.lines += lines
            self.held += sum(map(len, lines)) + RECORD_OVERHEAD_BYTES * len(lines)
        ends = len(lines) - len(records)
        whole = [*lines[:ends], *value_lines, *lines[ends:]]
        self.piece_ns = max(self.piece_ns + 1, time.time_ns())
        row = record_row(self.key, self.piece_ns, whole, map(folded, texts.values()))
        self.line_count += len(lines)
        self.record_bytes += len(row["lines"])
        return row, shed

    def needs_row(self, is_going: bool) -> bool:
        """Seldom for a long run, since each row takes time for all of its steps."""
        is_old = time.monotonic() > self.row_time + 5 + self.line_count / 100
        return not is_going or is_old or self.line_count >= 2 * self.lines_in_row


class DatabaseWriter:
    """A `JournalWriter`. While the server is away it waits, and the Journal's queue fills."""

    def __init__(self, address: Address, ledger: Ledger) -> None:
        self._database = Database(address, TIMEOUT_SECONDS)
        self._header = own_header_line()
        self.limit(None, None)
        self._ledger = ledger
        self._runs: OrderedDict[str, _Run] = OrderedDict()  # the latest to change is last
        self._outdated: dict[str, _Run] = {}  # those whose row lacks some of their lines
        self._held = 0

    def limit(self, max_bytes: int | None, keep_days: float | None) -> None:
        self._keep_days, self._next_removal = keep_days, -math.inf

    def write(self, records: list[Record], open_steps: OpenSteps) -> None:
        # What was logged outside any run is read by nothing.
        *earlier, last = [*chunks([r for r in records if r[0] is not None], INSERT_BYTES)] or [[]]
        going = {run for run, _ in open_steps}
        for chunk in earlier:
            self._store(chunk, {}, lambda run: run.has_ended)
        self._store(last, open_steps, lambda run: run.needs_row(run.key.run in going))
        self._make_room(going)
        if records and self._keep_days is not None and time.monotonic() > self._next_removal:
            self._next_removal = time.monotonic() + REMOVAL_SECONDS
            before_ns = int(max(time.time() - self._keep_days * DAY_SECONDS, 0)) * 10**9
            try:
                remove_days_before(self._database, before_ns)
            except (OSError, ValueError) as error:
                self._ledger.warn(f"old runs could not be removed: {error}")

    def add_score(self, score: Score) -> None:
        append_scores(self._database, [score])

    def close(self) -> None:
        self._store([], {}, lambda _: True)
        self._database.close()

    def _store(
        self, records: list[Record], open_steps: OpenSteps, wants_row: Callable[[_Run], bool]
    ) -> None:
        steps, changed = count_steps(records), []
        try:
            changed = self._changes(records, open_steps)
            pieces = [self._piece(*change) for change in changed]
            self._keep_trying(partial(self._database.insert, RECORDS, [row for row, _ in pieces]))
            due = list(filter(wants_row, self._outdated.values()))
            for run in due:
                del self._outdated[run.key.run]
            self._keep_trying(partial(self._insert_rows, due))
        except (OSError, ValueError) as error:
            for run, _, _ in changed:
                self._release(run)
                self._outdated.pop(run.key.run, None)
            self._ledger.fail(self._cause(error), steps=steps, logs=len(records) - steps)
        else:
            self._ledger.settle(sent=steps)
            self._ledger.shed("it is too large for the journal", sum(shed for _, shed in pieces))

    def _changes(
        self, records: list[Record], open_steps: OpenSteps
    ) -> list[tuple[_Run, list[Metadata], list[Record]]]:
        """Each run that has anything new: starts of open steps, or records."""
        starts: defaultdict[str, list[Metadata]] = defaultdict(list)
        own: defaultdict[str, list[Record]] = defaultdict(list)
        for record in records:
            own[record[0] or ""].append(record)
        for (run_id, step_id), start in open_steps.items():
            if run_id not in self._runs or step_id not in self._runs[run_id].started:
                starts[run_id].append(start)
        run_ids = dict.fromkeys([*own, *starts])
        self._meet({r: (starts[r], own[r]) for r in run_ids if r not in self._runs})
        changes = []
        for run_id in run_ids:
            self._runs.move_to_end(run_id)
            run = self._runs[run_id]
            run.started = {step for step in run.started if (run_id, step) in open_steps}
            run.started.update(start["id"] for start in starts[run_id])
            changes.append((run, starts[run_id], own[run_id]))
        return changes

    def _meet(self, new: dict[str, tuple[list[Metadata], list[Record]]]) -> None:
        """Gives each run its key. One that comes without its root may have one already."""
        firsts = {run: _first_of(*parts) for run, parts in new.items()}
        rootless = [run for run, first in firsts.items() if first["parent"] is not None]
        held = self._keep_trying(partial(self._held_runs, rootless)) if rootless else {}
        for run_id, first in firsts.items():
            start_ns = first.get("start_ns") or int(first["time"] * 1e9)
            first_ns, has_ended, _ = held.get(run_id, (start_ns, False, 0))
            run = self._runs[run_id] = _Run(RunKey(first_ns, run_id), has_ended)
            if run_id in held:
                run.release()

    def _held_runs(self, run_ids: list[str]) -> dict[str, list[Any]]:
        self._database.create_tables()
        return held_runs(self._database, run_ids)

    def _piece(self, run: _Run, starts: list[Metadata], records: list[Record]) -> tuple[Row, int]:
        if not run.has_ended:  # readers stop at the root's end
            self._outdated[run.key.run] = run
        self._held -= run.held
        try:
            return run.piece(self._header, starts, records)
        finally:
            self._held += run.held

    def _insert_rows(self, runs: Iterable[_Run]) -> None:
        whole = []
        for run in runs:
            if run.lines is None:
                record = records_of(self._database, [run.key]).get(run.key.run, b"")
            else:
                record = b"\n".join([*run.lines, b""])
            if read := run_in(record, self._ledger.name, content=False):
                whole.append((run.key, read, run.record_bytes))
        with _pricing:
            rows = list(run_rows(whole))
        self._database.insert(RUNS, rows)
        for run in runs:
            run.lines_in_row, run.row_time = run.line_count, time.monotonic()
            if run.has_ended:
                self._release(run)

    def _keep_trying(self, request: Callable[[], T]) -> T:
        pause = 0.1
        while not self._ledger.given_up:
            try:
                return request()
            except Unavailable as error:
                self._ledger.warn(f"{self._cause(error)}; trying again")
                self._ledger.report()
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        raise StoreError("the journal was closed")

    def _cause(self, error: Exception) -> str:
        return str(error).removeprefix(f"{self._database.address.name}: ")

    def _release(self, run: _Run) -> None:
        self._held -= run.held
        run.release()

    def _make_room(self, going: set[str]) -> None:
        """A run is remembered for a while after its end, since a step may end after its root."""
        for _ in range(len(self._runs) - len(going) - REMEMBERED_RUNS):
            run_id, run = self._runs.popitem(last=False)
            if run_id in going:
                self._runs[run_id] = run
            else:
                self._release(run)
        if self._held > HELD_BYTES:
            for run in sorted(self._runs.values(), key=lambda run: -run.held):
                if self._held > HELD_BYTES // 2:
                    self._release(run)


def _first_of(starts: list[Metadata], records: list[Record]) -> Metadata:
    """The fields of a run's root, if that is among these, or else of any step or log."""
    lines = (line for _, _, is_step, line in reversed(records) if is_step and _ROOT in line)
    roots = (each for each in chain(starts, map(decode, lines)) if each["parent"] is None)
    return next(roots, None) or (starts[0] if starts else decode(records[0][3]))
