"""The waterfall, with what the run was above it and what went wrong below."""

import textwrap
from collections.abc import Iterator

from click import style

from graphagent._adapting import UNWIRED_ACTION
from graphagent_trace._analysis.timing.timeline import order_is_guessed
from graphagent_trace._analysis.usage.spend import cost_notes
from graphagent_trace._content.transcript import transcripts
from graphagent_trace._model.run import GUESSED_ORDER
from graphagent_trace._schema.ids import otel_ids_of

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
from .conversation import NO_CONTENT, UNREPORTED_CONTENT, conversation_lines
from .findings import Findings
from .waterfall import Waterfall, error_text, pairs

MOST_NAMED = 10
STACK_LINES = 12
MOST_ADVICE = 3


def page(findings: Findings, width: int, everything: bool) -> Iterator[str]:
    yield from _heading(findings, width, everything)
    yield ""
    yield from Waterfall(findings, width, everything).lines()
    for paragraph in (
        _said(findings, width, everything),
        _advice(findings, width),
        _caveats(findings),
        _in_flight(findings),
        _failure(findings, everything),
    ):
        if lines := list(paragraph):
            yield from ["", *lines]


def _heading(findings: Findings, width: int, everything: bool) -> Iterator[str]:
    def one_line(text: str) -> str:
        text = " ".join(text.split())
        return text if everything else fit(text, max(width - 8, 20)).rstrip()

    run = findings.run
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
        "tags": one_line(", ".join(pairs(run.tags))),
        "usage": usage_in_words(findings.spend),
        "scores": scores_in_words(run.scores),
        "caller": run.caller and f"step {run.caller['id']} of run {run.caller['run']}",
    }
    for label, value in facts.items():
        if value:
            yield style(f"{label:8}", dim=True) + printable(str(value))


def _said(findings: Findings, width: int, everything: bool) -> Iterator[str]:
    steps = findings.run.steps
    if found := transcripts(findings.run):
        yield from conversation_lines(found, width, everything)
    elif any(step.operation == "chat" and step.input is None for step in steps):
        was_on = any(step.operation == "tool" and step.output is not None for step in steps)
        text = UNREPORTED_CONTENT if was_on else NO_CONTENT
        yield from (style(line, dim=True) for line in textwrap.wrap(text, width))


def _advice(findings: Findings, width: int) -> Iterator[str]:
    if findings.advice:
        yield style("Advice", bold=True)
    for item in findings.advice[:MOST_ADVICE]:
        saving = saving_in_words(item)
        text = " ".join([f"Saves {saving}:" if saving else "", item.text, *item.notes]).strip()
        yield from textwrap.wrap(
            printable(text), width, initial_indent="  - ", subsequent_indent="    "
        )


def _caveats(findings: Findings) -> Iterator[str]:
    run = findings.run
    caveats = [
        *(note for note in run.notes if note != GUESSED_ORDER),  # said below, for any source
        *cost_notes(
            findings.spend.cost_estimated,
            findings.spend.unpriced_models,
            findings.spend.unreported_models,
        ),
    ]
    if uncounted := _calls_without_tokens(findings):
        caveats.append(f"Usage leaves out {counted(uncounted, 'model call')} with no token count.")
    if run.partial:
        caveats.append("This run is partial: some of its steps are missing or unfinished.")
    if order_is_guessed(run):
        caveats.append("The order of steps is inferred from timing, and so is the critical path.")
    unwired = [step for step in run.steps if UNWIRED_ACTION in step.attributes]
    for step in unwired[:MOST_NAMED]:
        action = step.attributes[UNWIRED_ACTION]
        caveats.append(f"{findings.path_to(step)} ended on the unwired action {action!r}.")
    return (style(printable(caveat), "yellow") for caveat in caveats)


def _calls_without_tokens(findings: Findings) -> int:
    """A call's tokens may stand on a step that wraps it, or on one that it wraps."""
    steps = findings.run.steps
    counting = {key for key, spend in findings.usage.items() if spend.tokens or spend.cost_usd}
    parents = {step.parent for step in steps}
    return sum(
        step.operation == "chat"
        and step.status == "OK"
        and step.id not in parents
        and counting.isdisjoint((step.id, step.parent))
        for step in steps
    )


def _in_flight(findings: Findings) -> Iterator[str]:
    steps = findings.in_flight
    if steps:
        yield style("In flight when the record stops:", "magenta", bold=True)
    for step in steps[:MOST_NAMED]:
        began = duration((step.start_ns - findings.run.root.start_ns) / 1e9)
        yield f"  {findings.path_to(step)}, started at +{began}"
    if len(steps) > MOST_NAMED:
        yield f"  and {len(steps) - MOST_NAMED:,} more"


def _failure(findings: Findings, everything: bool) -> Iterator[str]:
    step = findings.origin
    if step is None:
        return
    if step.status == "CANCELLED" and not findings.run.failed:
        where = f"{findings.path_to(step)} (step {step.id})"
        yield style(f"The run was cancelled while in {where}", "cyan", bold=True)
        return
    yield style(f"The failure began in {findings.path_to(step)} (step {step.id})", "red", bold=True)
    if not step.error:
        falsy = "  It gave False, or returned nothing."
        yield falsy if outcome(step) == "False" else f"  Its status is {step.status}."
        return
    lines = step.error.get("stack", "").splitlines()
    if not any(step.error.get("type", "").rpartition(".")[2] in line for line in lines):
        lines += error_text(step.error).splitlines()  # other systems' stacks may lack it
    if not everything and len(lines) > STACK_LINES:
        lines = ["…", *lines[-STACK_LINES:]]
    yield from (f"  {printable(line.expandtabs(4))}" for line in lines)
