"""Turns the stream of records into pieces of runs, in which each step has its logs."""

from collections import defaultdict
from collections.abc import Iterator

from graphagent_trace import Run

from ._ledger import Ledger
from ._records import RECORD_OVERHEAD_BYTES, Entry, OpenSteps, Record, entry_of

LOG_BYTES = 16 * 2**20
LOG_BYTES_PER_STEP = 2 * 2**20


class _Logs(list[bytes]):
    size = 0


class Pieces:
    """Logs are part of their step's span, so they wait here for its end, in bounded memory."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._logs: dict[str, dict[int, _Logs]] = {}
        self._room = LOG_BYTES

    def ended(self, records: list[Record]) -> Iterator[tuple[Run, int | None]]:
        """A piece of each run, and the whole run's step count if its root is in the piece."""
        entries: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
        step_counts: dict[str, int] = {}
        for run, trace_id, is_step, line in records:
            if run is None:  # logged outside any run, so no span can carry it
                continue
            entry = entry_of(line)
            metadata = entry[2]
            if not is_step:
                self._hold(run, metadata["parent"], line)
                continue
            piece = entries[run, trace_id]
            piece.append(entry)
            if metadata["parent"] is None:
                step_counts[run] = metadata["step_count"]
                piece += self._release(run)  # also those made after their step had ended
            elif run in self._logs:
                piece += self._release(run, metadata["id"])
        for (run, trace_id), piece in entries.items():
            yield Run.from_entries(piece, trace_id=trace_id)[0], step_counts.get(run)

    def unfinished(self, open_steps: OpenSteps) -> list[Run]:
        """The runs still open, with only their open steps."""
        rooted = {run for run, step in open_steps if step == 0}
        logs = [entry for run in rooted for entry in self._release(run)]
        return Run.from_entries(logs, [open_steps[key] for key in open_steps if key[0] in rooted])

    def forget_ended(self, open_steps: OpenSteps) -> None:
        """Count the logs whose steps were dropped."""
        if self._logs:
            for run in self._logs.keys() - {run for run, _ in open_steps}:
                self._ledger.fail("logs outlasted their run", logs=len(self._release(run)))

    def _hold(self, run: str, step: int, line: bytes) -> None:
        size = len(line) + RECORD_OVERHEAD_BYTES
        logs = self._logs.get(run, {}).get(step, _Logs())
        if size > min(self._room, LOG_BYTES_PER_STEP - logs.size):
            self._ledger.fail("too many logs are waiting for their steps to end", logs=1)
            return
        self._logs.setdefault(run, {})[step] = logs
        logs.append(line)
        logs.size += size
        self._room -= size

    def _release(self, run: str, step: int | None = None) -> list[Entry]:
        if step is None:
            released = list(self._logs.pop(run, {}).values())
        else:
            released = [self._logs[run].pop(step, _Logs())]
            if not self._logs[run]:
                del self._logs[run]
        self._room += sum(logs.size for logs in released)
        return [entry_of(line) for logs in released for line in logs]
