"""Makes steps of other systems' spans: a run of their own, or more steps in a run of ours."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from .._model.run import GUESSED_ORDER, Log, Run, Step, logged_scores, missing_root
from .._schema.counting import Report, annotated_usage, own_usage, rename_usage
from .._schema.foreign_spans import log_of, span_meaning
from .._schema.raw_span import Event, RawSpan, link_to
from .inference import Timing, infer_causes
from .span_tree import Faults, SpanTree, build_tree, lacks_spans, repair_notes

_TOO_DEEP = "{} with content that is nested too deeply to read; it is left out"

_Causes = tuple[tuple[int, ...], str | None]
"""A step's ``after`` and ``via``."""
_NO_CAUSES: _Causes = (), None

# A program's arguments may hold a key or a prompt.
_COMMAND_LINE = ("process.command_args", "process.command_line")

LogRecords = Mapping[str, Sequence[Event]]
"""By the id of their span."""


def foreign_run(spans: list[RawSpan], records: LogRecords) -> Run:
    """The run of one trace's spans, which it uses up."""
    tree = build_tree(spans)
    found = _Findings(records)
    root = tree.spans[0]
    if root is None:
        start_ns = min(span.start_ns for span in spans)
        found.steps.append(missing_root(start_ns))
    else:
        found.add_span(root, 0, None, _NO_CAUSES)
    found.add_below_root(tree, 0, 1)
    rename_usage(_reports(found.steps), foreign=True)
    trace_id, tags = spans[0].trace_id, root.resource if root else {}
    tags = {key: value for key, value in tags.items() if key not in _COMMAND_LINE}
    run = Run(foreign_run_id(trace_id), trace_id, (), tags=tags, traceparent=_continued_by(root))
    return found.added_to(run)


def _continued_by(root: RawSpan | None) -> str | None:
    """A root whose parent is elsewhere names it, so that `join_calls` can find its caller."""
    header = root and f"00-{root.trace_id}-{root.parent_id}-01"
    return header if header and re.fullmatch(r"00-[0-9a-f]{32}-[0-9a-f]{16}-01", header) else None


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
        found.add_logs(step_id, filter(None, map(log_of, found.records_of(span_id, step.start_ns))))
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
        self._faults: Faults = defaultdict(int)

    def add_below_root(self, tree: SpanTree, root_id: int, first_id: int) -> None:
        ids = [root_id, *range(first_id, first_id + len(tree.spans) - 1)]
        causes = _causes(tree, ids)
        for step_id, span, parent in zip(ids, tree.spans, tree.parents, strict=True):
            if span is not None and parent is not None:
                self.add_span(span, step_id, ids[parent], causes.get(step_id, _NO_CAUSES))
        for fault, count in tree.faults.items():
            self._faults[fault] += count

    def add_span(self, span: RawSpan, step_id: int, parent: int | None, causes: _Causes) -> None:
        ended = span.end_ns is not None
        read = partial(
            span_meaning,
            span.attributes,
            [*self.records_of(span.span_id, span.start_ns), *span.events],
            kind=span.kind,
            links=span.links,
            failure=span.error if ended else None,
            end_ns=span.end_ns or span.start_ns,
        )
        try:
            meaning = read(content=True)
        except RecursionError:
            self._faults[_TOO_DEEP] += 1
            meaning = read(content=False)
        failed = meaning.error is not None
        self.add_logs(step_id, meaning.logs)
        if meaning.tags:
            self._tags = {**meaning.tags, **self._tags}
        step = Step(
            id=step_id,
            kind="step",
            node=span.name or "(unnamed)",
            status="ERR" if failed else "OK" if ended else "UNFINISHED",
            result=not failed if ended else None,
            start_ns=span.start_ns,
            end_ns=span.end_ns,
            parent=parent,
            after=causes[0],
            via=causes[1],
            service=span.service,
            attributes=meaning.attributes,
            error=meaning.error,
            input=meaning.input,
            output=meaning.output,
        )
        self.steps.append(step)

    def records_of(self, span_id: str, start_ns: int) -> list[Event]:
        """Each is given once, even if spans share an id."""
        records = self._records.pop(span_id, ())
        return [event if event.time_ns else replace(event, time_ns=start_ns) for event in records]

    def add_logs(self, step_id: int, events: Iterable[Event]) -> None:
        for event in events:
            self._logs.append(
                Log(event.time_ns // 1000 * 1000, event.name, step_id, event.attributes)
            )

    def added_to(self, run: Run) -> Run:
        logs = tuple(sorted([*run.logs, *self._logs], key=attrgetter("time_ns")))
        guessed = any(step.via == "inferred" for step in self.steps)
        return replace(
            run,
            steps=(*run.steps, *self.steps),
            logs=logs,
            tags={**self._tags, **run.tags},
            partial=run.partial or lacks_spans(self._faults),
            notes=(*run.notes, *repair_notes(self._faults), *[GUESSED_ORDER] * guessed),
            scores={**logged_scores(logs), **run.scores},
        )


def _causes(tree: SpanTree, ids: Sequence[int]) -> dict[int, _Causes]:
    """A span's links to siblings that had ended are its causes. Without any, timing is all."""
    families: dict[int, list[tuple[int, RawSpan]]] = {}
    for step_id, span, parent in zip(ids, tree.spans, tree.parents, strict=True):
        if span is not None and parent is not None:
            families.setdefault(parent, []).append((step_id, span))
    causes: dict[int, _Causes] = {}
    for parent, siblings in families.items():
        if len(siblings) > 1:
            span = tree.spans[parent]
            parent_ns = span.end_ns - span.start_ns if span and span.end_ns else 0
            timings: list[Timing] = [(id_, s.start_ns, s.end_ns) for id_, s in siblings]
            for step_id, after in infer_causes(timings, parent_ns).items():
                causes[step_id] = after, "inferred"
            if any(sibling.links for _, sibling in siblings):
                causes.update(_linked_causes(siblings))
    return causes


def _linked_causes(siblings: list[tuple[int, RawSpan]]) -> Iterator[tuple[int, _Causes]]:
    ends: dict[str, tuple[int, int]] = {}
    for step_id, span in siblings:
        earlier = (ends[link] for link in span.links if link in ends)
        if after := sorted({cause for cause, end_ns in earlier if end_ns <= span.start_ns}):
            yield step_id, (tuple(after), "link")
        if span.end_ns is not None:
            ends[link_to(span.trace_id, span.span_id)] = step_id, span.end_ns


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
