"""Makes steps of other systems' spans: a run of their own, or more steps in a run of ours."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any

from msgspec.structs import replace

from .._model.run import MISSING_ROOT, Log, Run, Step
from .._schema.content import is_content_event, split_content
from .._schema.counting import Report, annotated_usage, own_usage, rename_usage
from .._schema.genai import session_tags
from .inference import Timing, infer_causes
from .outcomes import TimedScore, attribute_scores, error_of, event_scores, last_exception
from .raw_span import Event, RawSpan
from .span_tree import Faults, SpanTree, build_tree, lacks_spans, repair_notes

GUESSED_ORDER = "The order of steps was guessed from their timing"
_TOO_DEEP = "{} with content that is nested too deeply to read; it is among the attributes"

LogRecords = Mapping[str, Sequence[Event]]
"""By the id of their span."""


def foreign_run(spans: list[RawSpan], records: LogRecords) -> Run:
    """The run of one trace's spans, which it uses up."""
    tree = build_tree(spans)
    found = _Findings(records)
    root = tree.spans[0]
    if root is None:
        start_ns = min(span.start_ns for span in spans)
        found.steps.append(Step(0, "flow", MISSING_ROOT, "UNFINISHED", None, start_ns, None))
    else:
        found.add_span(root, 0, None, ())
    found.add_below_root(tree, 0, 1)
    rename_usage(_reports(found.steps), foreign=True)
    trace_id, tags = spans[0].trace_id, root.resource if root else {}
    return found.added_to(Run(foreign_run_id(trace_id), trace_id, (), tags=tags))


def foreign_run_id(trace_id: str) -> str:
    return hashlib.sha256(trace_id.encode(errors="surrogatepass")).hexdigest()[:16]


def with_inner_spans(
    run: Run,
    first_id: int,
    step_ids: Mapping[str, int],
    inner: Mapping[str, list[RawSpan]],
    records: LogRecords,
) -> Run:
    """Our run, with the spans and log records that were made inside its steps.

    Its own steps keep their ids, which other runs and back ends know them by.

    Args:
        first_id: The first id that the run has not used.
        step_ids: Its steps, by the id of their spans.
        inner: Other spans, by the id of their nearest ancestor among those.
    """
    found = _Findings(records)
    steps = {step.id: step for step in run.steps}
    hosts = sorted((step_id, span_id) for span_id, step_id in step_ids.items())
    for step_id, span_id in hosts:
        step = steps[step_id]
        found.add_logs(step_id, found.records_of(span_id, step.start_ns))
        if spans := inner.get(span_id):
            host = replace(spans[0], span_id=span_id, parent_id=None, name=step.node)
            host.start_ns, host.end_ns = step.start_ns, step.end_ns
            found.add_below_root(build_tree([host, *spans]), step_id, first_id + len(found.steps))
    run = found.added_to(run)
    if found.steps:
        _count_usage_once(run.steps)
    return run


class _Findings:
    """What other systems' spans and log records add to a run."""

    def __init__(self, records: LogRecords) -> None:
        self.steps: list[Step] = []
        self._records = dict(records)
        self._logs: list[Log] = []
        self._tags: dict[str, Any] = {}
        self._scores: list[TimedScore] = []
        self._faults: Faults = defaultdict(int)
        self._guessed = False

    def add_below_root(self, tree: SpanTree, root_id: int, first_id: int) -> None:
        ids = [root_id, *range(first_id, first_id + len(tree.spans) - 1)]
        causes = _causes(tree, ids)
        for step_id, span, parent in zip(ids, tree.spans, tree.parents, strict=True):
            if span is not None and parent is not None:
                self.add_span(span, step_id, ids[parent], causes.get(step_id, ()))
        self._guessed |= bool(causes)
        for fault, count in tree.faults.items():
            self._faults[fault] += count

    def add_span(
        self, span: RawSpan, step_id: int, parent: int | None, after: tuple[int, ...]
    ) -> None:
        attributes, ended = span.attributes, span.end_ns is not None
        failed = ended and span.error is not None
        events: list[tuple[str, Mapping[str, Any]]] = []
        exception = given = answer = None
        if span.events or span.span_id in self._records:
            records = self.records_of(span.span_id, span.start_ns)
            events = [(event.name, event.attributes) for event in (*span.events, *records)]
            exception = last_exception([*records, *span.events]) if failed else None
            logs = [*span.events, *(e for e in records if not is_content_event(e.name))]
            self.add_logs(step_id, [event for event in logs if event is not exception])
        if attributes or events:
            # The attributes keep their content too, for programs that read it there.
            try:
                _, given, answer = split_content(attributes, events)
            except RecursionError:
                self._faults[_TOO_DEEP] += 1
            self._tags = session_tags(attributes) | self._tags
            self._scores += attribute_scores(attributes, span.end_ns or span.start_ns)
        if span.kind is not None:
            attributes["span.kind"] = span.kind
        step = Step(
            id=step_id,
            kind="step",
            node=span.name or "(unnamed)",
            status="ERR" if failed else "OK" if ended else "UNFINISHED",
            result=not failed if ended else None,
            start_ns=span.start_ns,
            end_ns=span.end_ns,
            parent=parent,
            after=after,
            via="inferred" if after else None,
            service=span.service,
            attributes=attributes,
            error=error_of(span, exception) if failed else None,
            input=given,
            output=answer,
        )
        self.steps.append(step)

    def records_of(self, span_id: str, start_ns: int) -> list[Event]:
        """Each is given once, even if spans share an id."""
        records = self._records.pop(span_id, ())
        return [event if event.time_ns else replace(event, time_ns=start_ns) for event in records]

    def add_logs(self, step_id: int, events: Sequence[Event]) -> None:
        self._scores += event_scores(events)
        for event in events:
            self._logs.append(
                Log(event.time_ns // 1000 * 1000, event.name, step_id, event.attributes)
            )

    def added_to(self, run: Run) -> Run:
        scores = {name: value for _, name, value in sorted(self._scores, key=itemgetter(0))}
        return replace(
            run,
            steps=(*run.steps, *self.steps),
            logs=tuple(sorted([*run.logs, *self._logs], key=attrgetter("time_ns"))),
            tags={**self._tags, **run.tags},
            partial=run.partial or lacks_spans(self._faults),
            notes=(*run.notes, *repair_notes(self._faults), *[GUESSED_ORDER] * self._guessed),
            scores={**scores, **run.scores},
        )


def _causes(tree: SpanTree, ids: Sequence[int]) -> dict[int, tuple[int, ...]]:
    families: dict[int, list[Timing]] = {}
    for step_id, span, parent in zip(ids, tree.spans, tree.parents, strict=True):
        if span is not None and parent is not None:
            families.setdefault(parent, []).append((step_id, span.start_ns, span.end_ns))
    causes = {}
    for parent, siblings in families.items():
        if len(siblings) > 1:
            span = tree.spans[parent]
            parent_ns = span.end_ns - span.start_ns if span and span.end_ns else 0
            causes.update(infer_causes(siblings, parent_ns))
    return causes


def _reports(steps: Sequence[Step]) -> list[Report]:
    positions: dict[int | None, int] = {step.id: index for index, step in enumerate(steps)}
    return [
        Report(step.node, step.attributes, positions.get(step.parent), step.start_ns, step.end_ns)
        for step in steps
    ]


def _count_usage_once(steps: Sequence[Step]) -> None:
    """A node may annotate just what the span of a model's client reports inside it."""
    reports = _reports(steps)
    own = own_usage(reports, foreign=False)
    rename_usage(reports, foreign=False)
    for index, step in enumerate(steps):
        for name in annotated_usage(step.attributes).keys() - own.get(index, {}).keys():
            assert isinstance(step.attributes, dict)
            del step.attributes[name]
