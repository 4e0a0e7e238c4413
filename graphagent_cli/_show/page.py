"""The waterfall, with what the run was above it and what went wrong below."""

import textwrap
from collections.abc import Iterator

from click import style

from graphagent_trace import advice
from graphagent_trace._analysis import RunView, error_text
from graphagent_trace._content import transcripts
from graphagent_trace._schema import chosen_first, otel_ids_of

from .._terminal import duration, printable
from .._words import (
    STATUS_COLOURS,
    counted,
    fit,
    local_time,
    outcome,
    saving_in_words,
    scores_in_words,
    usage_in_words,
)
from .conversation import conversation_lines
from .waterfall import Waterfall, pairs

MOST_NAMED = 10
STACK_LINES = 12
MOST_ADVICE = 3


def page(view: RunView, width: int, everything: bool) -> Iterator[str]:
    yield from _heading(view, width, everything)
    yield ""
    yield from Waterfall(view, width, everything).lines()
    for paragraph in (
        _said(view, width, everything),
        _advice(view, width),
        _notes(view, width),
        _in_flight(view),
        _failure(view, everything),
    ):
        if lines := list(paragraph):
            yield from ["", *lines]


def _heading(view: RunView, width: int, everything: bool) -> Iterator[str]:
    def one_line(text: str) -> str:
        text = " ".join(text.split())
        return text if everything else fit(text, max(width - 8, 20)).rstrip()

    run = view.run
    status = outcome(run.root)
    summary = [
        style(printable(run.name), bold=True),
        style(status, STATUS_COLOURS[status], bold=True),
        *([] if run.root.duration is None else [duration(run.root.duration)]),
        counted(len(run.steps), "step"),
        local_time(run.root.start_ns),
    ]
    yield "  ".join(summary)
    jaeger_id = otel_ids_of(run.trace_id, run.root.attributes)[0]
    facts = {
        "flow": one_line(run.root.expr or ""),
        "run": run.id,
        "trace": run.trace_id + ("  (also its id in Jaeger)" if jaeger_id == run.trace_id else ""),
        "Jaeger": jaeger_id != run.trace_id and jaeger_id,
        "service": run.root.service,
        "tags": one_line(", ".join(pairs(chosen_first(run.tags)))),
        "usage": usage_in_words(view.spend),
        "scores": scores_in_words(run.scores),
        "caller": run.caller and f"step {run.caller['id']} of run {run.caller['run']}",
    }
    for label, value in facts.items():
        if value:
            yield style(f"{label:8}", dim=True) + printable(str(value))


def _said(view: RunView, width: int, everything: bool) -> Iterator[str]:
    if found := transcripts(view.run):
        yield from conversation_lines(found, width, everything)
    elif view.missing_content:
        yield from (style(line, dim=True) for line in textwrap.wrap(view.missing_content, width))


def _advice(view: RunView, width: int) -> Iterator[str]:
    if found := advice(view.run):
        yield style("Advice", bold=True)
    for item in found[:MOST_ADVICE]:
        saving = saving_in_words(item)
        text = " ".join([f"Saves {saving}:" if saving else "", item.text, *item.notes]).strip()
        yield from textwrap.wrap(
            printable(text), width, initial_indent="  - ", subsequent_indent="    "
        )


def _notes(view: RunView, width: int) -> Iterator[str]:
    for note in view.notes:
        lines = textwrap.wrap(printable(note.text), width, subsequent_indent="  ")
        yield from (style(line, "yellow") for line in lines)


def _in_flight(view: RunView) -> Iterator[str]:
    steps = view.in_flight
    if steps:
        yield style("In flight when the record stops:", "magenta", bold=True)
    for step in steps[:MOST_NAMED]:
        began = duration((step.start_ns - view.run.root.start_ns) / 1e9)
        yield f"  {printable(view.path_to(step))}, started at +{began}"
    if len(steps) > MOST_NAMED:
        yield f"  and {len(steps) - MOST_NAMED:,} more"


def _failure(view: RunView, everything: bool) -> Iterator[str]:
    step = view.origin
    if step is None:
        return
    where = printable(f"{view.path_to(step)} (step {step.id})")
    if step.service and step.service != view.run.root.service:
        where += printable(f", in {step.service}")
    if step.status == "CANCELLED" and not view.run.failed:
        yield style(f"The run was cancelled while in {where}", "cyan", bold=True)
        return
    yield style(f"The failure began in {where}", "red", bold=True)
    if not (error := view.origin_error):
        falsy = "  It gave False, or returned nothing."
        yield falsy if outcome(step) == "False" else f"  Its status is {step.status}."
        return
    lines = error.get("stack", "").splitlines()
    if not any(error.get("type", "").rpartition(".")[2] in line for line in lines):
        lines += error_text(error).splitlines()  # other systems' stacks may lack it
    if not everything and len(lines) > STACK_LINES:
        lines = ["…", *lines[-STACK_LINES:]]
    yield from (f"  {printable(line.expandtabs(4))}" for line in lines)
