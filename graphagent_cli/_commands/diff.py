"""`graphagent diff`: what changed between two sets of runs."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from .._sources import filters, store_of
from .._tables import limit_option, percent, print_notes, print_table
from .._terminal import console, duration, json_option, print_json, print_lines, printable, table
from .._words import counted, dollars, outcome, usage_in_words

if TYPE_CHECKING:
    from graphagent_trace import Change, Diff, Run
    from graphagent_trace._analysis import Side
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store

REGRESSION_STATUS = 3
_MOST_JOINED = 200  # a side of more runs is no single trace
_SHORTEST_RUN_ID = 6  # or a mistyped folder might match the start of one


class Gate(NamedTuple):
    """A shift of the whole run that fails the command."""

    text: str
    kind: str
    score: str | None
    rising: bool

    def is_tripped_by(self, change: Change) -> bool:
        subject = change.node, change.kind, change.name
        rose = change.after > change.before
        return subject == (None, self.kind, self.score) and rose == self.rising

    def doubt(self, side: Side) -> str | None:
        """Why a side's runs could not trip it, whatever had happened."""
        from graphagent_trace._analysis import FEWEST_RUNS
        from graphagent_trace._query import nearest

        if self.score is not None:
            if side.scored[self.score] >= FEWEST_RUNS:
                return None
            near = [name for name in nearest(self.score, side.scored) if name != self.score]
            doubt = f"fewer than {FEWEST_RUNS} runs have a number, true or false for {self.score}"
            return doubt + (f" (nearest: {', '.join(near)})" if near else "")
        if side.unreported_models:
            return f"some calls to {', '.join(sorted(side.unreported_models))} reported no usage"
        if not side.with_usage:
            return "no run has tokens or cost"
        if self.kind == "cost" and side.unpriced_models:
            return f"no price is known for {', '.join(sorted(side.unpriced_models))}; see --prices"
        return None


def _parse_gate(text: str) -> Gate:
    if text in ("cost", "tokens"):
        return Gate(text, text, None, rising=True)
    field, _, direction = text.rpartition(":")
    kind, _, name = field.partition(".")
    if kind != "score" or not name or direction not in ("lower", "higher"):
        expected = "cost, tokens, score.NAME:lower or score.NAME:higher"
        raise click.BadParameter(f"{text!r} is not {expected}")
    return Gate(text, kind, name, rising=direction == "higher")


@click.command()
@click.argument("before")
@click.argument("after")
@click.option(
    "--source",
    "sources",
    metavar="SOURCE",
    multiple=True,
    help="Where to find the runs of a tag or an id. Repeatable. [default: .graphagent]",
)
@filters
@click.option(
    "--fail-on-regression",
    is_flag=True,
    help=f"Exit with {REGRESSION_STATUS} if runs got slower or fail more.",
)
@click.option(
    "--fail-on",
    "gates",
    metavar="WHAT",
    multiple=True,
    callback=lambda _context, _option, texts: list(map(_parse_gate, texts)),
    help=f"Exit with {REGRESSION_STATUS} if cost or tokens rose, or on score.NAME:lower or "
    "score.NAME:higher. Repeatable.",
)
@limit_option
@json_option
def command(
    store: Store,
    query: Query,
    before: str,
    after: str,
    fail_on_regression: bool,
    gates: list[Gate],
    limit: int,
    as_json: bool,
) -> None:
    """Show what changed between two sets of runs, or where two runs part.

    BEFORE and AFTER are each a file or folder, a tag such as version=2, a trace id or a run id.
    """
    from graphagent_trace._analysis import compare_sides

    with _noting_skipped_input() as skipped:
        (first, olds), (second, news) = (_side(store, query, side) for side in (before, after))
        found, old, new = compare_sides(olds, news)
    if first is not None and second is not None:
        _show_two_runs(first, second, found, limit, as_json=as_json)
    elif as_json:
        print_json(found)
    else:
        _print(found, limit)
    if not (fail_on_regression or gates):
        return
    if skipped:
        raise ValueError(f"some input was skipped, so the gate cannot judge: {skipped[0]}")
    if not found.tested:
        raise ValueError(f"{before}, {after}: too few runs to tell whether this is a regression")
    tripped = [gate.text for gate in gates if any(map(gate.is_tripped_by, found.changes))]
    if tripped:
        click.echo(f"Failed on {printable(', '.join(tripped))}.", err=True)
    if tripped or (fail_on_regression and found.regression):
        raise click.exceptions.Exit(REGRESSION_STATUS)
    for gate in gates:
        for name, side in ((before, old), (after, new)):
            if doubt := gate.doubt(side):
                raise ValueError(f"--fail-on {gate.text} cannot judge {name}: {doubt}")


@contextmanager
def _noting_skipped_input() -> Iterator[list[str]]:
    """Shows each such warning once, even where warnings are turned off."""
    from graphagent_trace._readers import SkippedInputWarning

    skipped: list[str] = []
    show = warnings.showwarning

    def note(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if str(message) not in skipped:
            show(message, category, *where)
            if issubclass(category, SkippedInputWarning):
                skipped.append(str(message))

    with warnings.catch_warnings(action="always", category=SkippedInputWarning):
        warnings.showwarning = note  # type: ignore[assignment]
        yield skipped


def _side(store: Store, query: Query, side: str) -> tuple[Run | None, Iterable[Run]]:
    """A side's runs; and its only one, with those that it called, if it has no other."""
    from graphagent_trace import join_calls
    from graphagent_trace._store import joined_run

    named = _is_source(side)
    runs = _runs(store, query, side)
    head = list(islice(runs, _MOST_JOINED + 1))
    if len(head) > _MOST_JOINED or len(joined := join_calls(head)) > 1:
        return None, chain(head, runs)
    return joined[0] if named or len(head) > 1 else joined_run(store, head[0]), head


def _is_source(side: str) -> bool:
    from graphagent_trace._store import DATABASE_SCHEMES, scheme_of

    return scheme_of(side) in DATABASE_SCHEMES or Path(side).exists()


def _show_two_runs(before: Run, after: Run, found: Diff, limit: int, *, as_json: bool) -> None:
    from msgspec.structs import asdict

    from graphagent_trace import differences
    from graphagent_trace._analysis import calls_of, has_content, spend_of
    from graphagent_trace._model import without_credentials

    from .._show.differences import difference_as_json, difference_lines

    parts = differences(without_credentials(before), without_credentials(after))
    if as_json:
        print_json(asdict(found) | {"differences": list(map(difference_as_json, parts))})
        return
    for label, run in (("before", before), ("after", after)):
        facts = run.name, outcome(run.root), duration(run.root.duration), f"run {run.id}"
        line = "  ".join([*facts, usage_in_words(spend_of(calls_of(run)))])
        console().print(f"{label:8}{printable(line)}".rstrip(), style="bold")
    print_lines(difference_lines(parts, console().width, limit))
    notes = [] if parts else ["No difference in their steps."]
    if not (has_content(before) and has_content(after)):
        notes.append("Messages and values are compared only if both runs have content.")
    print_notes([*notes, "Times are untested: one run a side cannot tell change from noise."])


def _runs(store: Store, query: Query, side: str) -> Iterator[Run]:
    from graphagent_trace._query import TAG, Condition, Query, RunMatcher

    if _is_source(side):
        yield from store_of([side], store.options.prices).matching(query)
        return
    if missing := [source for source in store.paths if not source.exists()]:
        looked_in = f"nor is there {missing[0]}, in which to look for a tag, trace or run"
        raise ValueError(f"{side}: no such file or folder, {looked_in}")
    key, is_tag, value = side.partition("=")
    meanings = [Query(trace_id=side)]
    if is_tag and key:
        tagged = replace(query, where=(*query.where, Condition(TAG + key, "=", value)))
        meanings.append(tagged.without_replays())
    if len(side) >= _SHORTEST_RUN_ID:
        meanings.append(Query(run_id=side))
    matchers = list(map(RunMatcher, meanings))
    found = False
    for run in store.matching(query) if store.url is None else _asked_for(store, query, meanings):
        if any(matcher.accepts(run) for matcher in matchers):
            found = True
            yield run
    if not found:
        cause = f"{side}: no such file or folder, nor a tag, trace or run in {store.name}"
        raise ValueError(
            "; ".join([cause, *(hint for matcher in matchers for hint in matcher.hints())])
        )


def _asked_for(store: Store, query: Query, meanings: list[Query]) -> Iterator[Run]:
    """A database finds the runs of each meaning without reading the others."""
    from graphagent_trace._query import RunMatcher

    within = RunMatcher(query)
    for number, meaning in enumerate(meanings):
        earlier = list(map(RunMatcher, meanings[:number]))
        for run in filter(within.accepts, store.runs(meaning)):
            if not any(matcher.accepts(run) for matcher in earlier):
                yield run


def _print(found: Diff, limit: int) -> None:
    sides = f"{counted(found.before_runs, 'run')} before, {found.after_runs:,} after"
    console().print(f"{sides}. {printable(found.headline)}", style="bold")
    headings = "", "what", "change", ">before", ">after", ">effect on a run"
    print_table(table(*headings), [_row(change) for change in found.changes], limit)
    print_notes(["! marks a regression."] * found.regression + list(found.notes))


def _row(change: Change) -> list[str]:
    subject = "(whole run)" if change.node is None else change.node
    if change.service is not None:
        subject = f"{change.service}:{subject}"
    if change.source is not None:
        subject = f"{change.source} → {subject}"
    values = change.before, change.after
    kind = change.kind
    if kind == "latency":
        kind = f"{change.statistic} {'latency' if change.node is None else 'own time'}"
        shown = map(duration, values)
    elif kind in ("tokens", "cost"):
        shown = map(dollars if kind == "cost" else "{:,.0f}".format, values)
        kind = f"{change.statistic} {kind}"
    elif kind == "score":
        shown = map("{:.3g}".format, values)
    elif kind in ("failures", "model") or (kind == "routing" and max(values) <= 1):
        shown = map(percent, values)
    else:
        shown = map(_times, values)
    if change.name is not None:
        kind = printable(f"{kind} {change.name}")
    effects = []
    if change.latency_effect:
        effects.append("+" * (change.latency_effect > 0) + duration(change.latency_effect))
    if change.failure_effect:
        effects.append(f"{change.failure_effect:+.1%} fail")
    return ["!" * change.regression, printable(subject), kind, *shown, ", ".join(effects) or "-"]


def _times(count: float) -> str:
    return f"{count:.3g}×" if count < 100 else f"{count:,.0f}×"
