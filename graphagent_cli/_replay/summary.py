"""What the replays showed: the runs grouped by their first difference, and the money."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from click import style

from graphagent_trace import Difference, Run
from graphagent_trace._analysis import UUID, Usage, usage_of
from graphagent_trace._replay import Session
from graphagent_trace._schema import API, REPLAYED, hide_credentials

from .._defaults import default_journal
from .._show.differences import difference_as_json, difference_lines, lines_of
from .._terminal import console, printable
from .._words import counted, dollars

MOST_SHOWN = 10
MOST_NAMED = 3
_LONGEST_RETURNED = 400
_EDIT = re.compile(r"\[-.*?-\]|\{\+.*?\+\}", re.DOTALL)


class _Replayed(NamedTuple):
    run: str
    trace_id: str
    new_run: str | None
    differences: list[Difference]


class _Money:
    def __init__(self) -> None:
        self.calls, self._dollars, self._is_estimated, self._is_short = 0, 0.0, False, False

    def add(self, usage: Usage | None) -> None:
        self.calls += 1
        if usage is not None:
            self._dollars += usage.cost_usd or 0
            self._is_estimated |= usage.estimated
            self._is_short |= usage.unpriced

    def in_words(self, verb: str) -> str:
        if self._is_short and not self._dollars:
            return "cost unknown"
        amount = "~" * self._is_estimated + dollars(self._dollars) + "+?" * self._is_short
        return f"{amount} {verb}"


class Summary:
    """Attributes:
    returned: What the latest call of the function gave.
    """

    returned: Any = None

    def __init__(self) -> None:
        self._replayed: list[_Replayed] = []
        self._skipped: dict[str, list[str]] = {}
        self._notes: dict[str, None] = {}
        self._saved, self._spent = _Money(), _Money()
        self._tools: Counter[bool] = Counter()  # by whether they were answered

    @property
    def differing(self) -> list[_Replayed]:
        return [each for each in self._replayed if each.differences]

    def skip(self, run: Run, reason: str) -> None:
        self._skipped.setdefault(reason, []).append(run.id)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def require_some(self) -> None:
        if not self._replayed:
            reason, runs = next(iter(self._skipped.items()))
            raise ValueError(f"run {runs[0]} cannot be replayed: {reason}")

    def add(self, session: Session) -> Iterator[Run]:
        """Gives the new runs."""
        answered = {
            (call.run.id, call.step.id) for call in session.record.calls if call.is_answered
        }
        self._notes |= dict.fromkeys(session.notes())
        if (stop := session.answers.stop) is not None and stop.is_a_change:
            self.note(f"Stopped: {stop.reason}.")
        for original, run, found in session.results:
            new_id = None if run is None else run.id
            self._replayed.append(_Replayed(original.id, original.trace_id, new_id, found))
            usage = usage_of(original)
            for step in original.steps:
                if {(original.id, step.id), (original.id, step.parent)} & answered:
                    answered.add((original.id, step.id))
                    if API in step.attributes:
                        self._saved.add(usage.get(step.id))
            if run is not None:
                self._add_spent(run, session)
                yield run

    def _add_spent(self, run: Run, session: Session) -> None:
        usage = usage_of(run) if session.answers.has_sent else {}
        for step in run.steps:
            is_answered = REPLAYED in step.attributes
            if step.operation in ("tool", "retrieval") and (
                is_answered or step.status != "CANCELLED"
            ):
                self._tools[is_answered] += 1
            elif step.id in usage and API in step.attributes and not is_answered:
                self._spent.add(usage[step.id])

    def as_json(self) -> list[dict[str, object]]:
        return [
            {
                "run": each.run,
                "trace_id": each.trace_id,
                "differences": list(map(difference_as_json, each.differences)),
            }
            for each in self._replayed
        ]

    def lines(self, source: str, journal: str) -> Iterator[str]:
        total, width = len(self._replayed), console().width
        # The others were only under way, or yet to start, when another run stopped the script.
        differing = [each for each in self.differing if each.differences[0].first]
        if not differing:
            yield style(f"Replayed {counted(total, 'run')}: no difference.", "green", bold=True)
        else:
            how_many = "it differs" if total == 1 else f"{len(differing):,} would change"
            if cut_short := len(self.differing) - len(differing):
                how_many += f", and the stop cut {cut_short:,} short"
            yield style(f"Replayed {counted(total, 'run')}: {how_many}.", "red", bold=True)
        if len(differing) == 1:
            yield from self._one(differing[0], width)
        else:
            yield from self._groups(differing, width)
        yield from [""] * bool(differing)
        if total == 1 and self.returned is not None:
            yield printable(f"Returned: {_shortened(hide_credentials(repr(self.returned)))}")
        yield from self._totals()
        yield from map(printable, [*list(self._notes)[:MOST_SHOWN], *self.skipped_lines()])
        if differing and (first := differing[0]).new_run is not None and source == journal:
            where = "" if journal == default_journal() else f" {shlex.quote(journal)}"
            yield style(printable(f"next: graphagent show{where} --run {first.new_run}"), dim=True)

    def skipped_lines(self) -> Iterator[str]:
        for reason, runs in list(self._skipped.items())[:MOST_SHOWN]:
            yield f"Not replayed: {counted(len(runs), 'run')}, such as {runs[0]}: {reason}."

    def _one(self, replayed: _Replayed, width: int) -> Iterator[str]:
        if len(self._replayed) > 1:
            yield printable(f"Run {replayed.run} of trace {replayed.trace_id}")
        yield from difference_lines(replayed.differences, width, MOST_SHOWN, more="--json")

    def _groups(self, differing: list[_Replayed], width: int) -> Iterator[str]:
        groups: dict[tuple[str, ...], list[_Replayed]] = {}
        firsts = [(each, _cause(each.differences[0])) for each in differing]
        counts = Counter(cause for _, cause in firsts)
        for each, (place, edits) in firsts:
            # One edit of the code may change other words in each run, as a new format does.
            groups.setdefault(place + edits * (counts[place, edits] > 1), []).append(each)
        largest = sorted(groups.values(), key=len, reverse=True)
        for group in largest[:MOST_SHOWN]:
            runs = ", ".join(each.run for each in group[:MOST_NAMED]) + ", …" * bool(
                group[MOST_NAMED:]
            )
            yield from ["", f"{style(counted(len(group), 'run'), bold=True)}  {printable(runs)}"]
            yield from lines_of(group[0].differences[0], width)
        if rest := largest[MOST_SHOWN:]:
            runs_left = counted(sum(map(len, rest)), "run")
            yield style(f"\n… and {runs_left} with other first differences; see --json", dim=True)

    def _totals(self) -> Iterator[str]:
        saved, spent = self._saved, self._spent
        yield (
            f"Model calls: {saved.calls:,} answered from the record ({saved.in_words('saved')}), "
            f"{spent.calls:,} sent ({spent.in_words('spent')})."
        )
        if self._tools:
            answered, ran = self._tools[True], self._tools[False]
            yield f"Tools: {answered:,} answered from the record, {ran:,} run."
            if not (ran or self.differing):
                yield style("A change inside a tool shows only with --run-tool NAME.", dim=True)


def _cause(difference: Difference) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Where it is, and the words that changed."""
    text = difference.text
    part = _EDIT.split(text)[0].partition(": ")[0] if ": " in text else ""
    node = UUID.sub("", difference.node)
    return (node, difference.kind, part), tuple(_EDIT.findall(text) or [text])


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_RETURNED else f"{text[:_LONGEST_RETURNED]}…"
