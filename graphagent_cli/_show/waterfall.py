"""A run's steps as rows of text, each with a bar on a shared time axis."""

from collections.abc import Iterator, Mapping
from itertools import groupby

from click import style

from graphagent._adapting import IS_TASK, ROUTER_CHOICES
from graphagent_trace import Step, Wait
from graphagent_trace._analysis import RunView, error_text, map_items, waits_in_words
from graphagent_trace._schema import AMOUNT_NAMES

from .._terminal import duration, printable
from .._words import STATUS_COLOURS, cells, counted, fit, outcome, usage_in_words
from .as_json import spend_of_step
from .selection import telling_steps

CRITICAL, OFF_PATH, AROUND, WAITING = "█", "░", "─", "·"
LEGEND = f"{CRITICAL} critical path   {OFF_PATH} off it   {AROUND} around its children"
DEEPEST_INDENT = 10
MOST_LOGS = 3
MOST_WAITS = 100


class Waterfall:
    def __init__(self, view: RunView, width: int, everything: bool) -> None:
        self.view = view
        # Only a step with content has more to show under --step, so only then are ids needed.
        self.numbered = any(s.input is not None or s.output is not None for s in view.run.steps)
        self.id_width = max(len(str(view.run.steps[-1].id)), 2)
        self.margin = " " * (self.id_width + 1) * self.numbered
        self.width = width = width - len(self.margin)
        self.everything = everything
        self.shown = view.steps.keys() if everything else telling_steps(view)
        self.outline = list(view.outline(self.shown))
        rows = [row for row in self.outline if row[0].id in self.shown]
        names = max(cells(self._name(step, depth)) for step, depth in rows)
        self.name_width = max(min(names, width * 2 // 5), len("step"))
        self.status_width = max(len("status"), *(len(outcome(step)) for step, _ in rows))
        self.bar_width = max(width - len(self._table("", "", "", "")) - 1, 16)
        self.start_ns = view.run.root.start_ns
        self.total_ns = max(view.end_ns - self.start_ns, 1)
        self.least_wait_ns = max(self.total_ns / 50, 5e6)
        self.has_waits = False
        self.critical = self._critical_stretches()

    def _critical_stretches(self) -> dict[int, list[tuple[int, int]]]:
        """By step id. Those of a step that is not shown go to the nearest one around it."""
        rows: dict[int | None, int] = {}
        for step in self.view.run.steps:
            rows[step.id] = step.id if step.id in self.shown else rows.get(step.parent, 0)
        stretches: dict[int, list[tuple[int, int]]] = {}
        for row, group in groupby(self.view.path, lambda segment: rows[segment.step.id]):
            segments = list(group)
            stretches.setdefault(row, []).append((segments[0].start_ns, segments[-1].end_ns))
        return stretches

    def lines(self) -> Iterator[str]:
        ids = "id ".rjust(len(self.margin)) * self.numbered
        axis = "0" + duration(self.total_ns / 1e9).rjust(self.bar_width - 1)
        yield style(ids + self._table("step", "status", "time", "slack") + axis, bold=True)
        for is_shown, group in groupby(self.outline, lambda row: row[0].id in self.shown):
            rows = list(group)
            if is_shown:
                for step, depth in rows:
                    yield self._row(step, depth)
                    details = self._details(step, _indent(depth) + "  ")
                    yield from (self.margin + line for line in details)
            else:
                failed = sum(step.failed for step, _ in rows)
                gap = f"… {counted(len(rows), 'more step')}" + (
                    f", {failed:,} failed" if failed else ""
                )
                yield self.margin + style(_indent(min(depth for _, depth in rows)) + gap, dim=True)
        folded = len(self.shown) < len(self.outline)
        yield ""
        legend = LEGEND + f"   {WAITING} waiting" * self.has_waits
        yield style(legend + ("   --all shows every step" if folded else ""), dim=True)

    def _table(self, name: str, status: str, time: str, slack: str) -> str:
        padded = status.ljust(self.status_width)
        coloured = style(padded, STATUS_COLOURS[status]) if status in STATUS_COLOURS else padded
        return f"{fit(name, self.name_width)}  {coloured}  {time:>7}  {slack:>7}  "

    def _name(self, step: Step, depth: int) -> str:
        name = _indent(depth) + (f"[{depth:,}] " if depth > DEEPEST_INDENT else "")
        name += printable(step.node[:200])
        if step.attempt > 1:
            name += f" (attempt {step.attempt})"
        if isinstance(step.result, str):
            name += f" → {printable(step.result[:200])}"
        return name

    def _row(self, step: Step, depth: int) -> str:
        slack = self.view.slack.get(step.id)
        spare = duration(slack) if slack else "-"
        table = self._table(self._name(step, depth), outcome(step), duration(step.duration), spare)
        return (
            style(f"{step.id:>{self.id_width}} ", dim=True) * self.numbered
            + table
            + self._bar(step)
        )

    def _bar(self, step: Step) -> str:
        view = self.view
        extent = self._columns(step.start_ns, view.end_ns if step.end_ns is None else step.end_ns)
        is_parent = step.id in view.children
        marks = dict.fromkeys(extent, AROUND if is_parent else OFF_PATH)
        for start_ns, end_ns in self.critical.get(step.id, ()):
            # A parent has a sliver of its own between any two children; those would fill its bar.
            if not is_parent or (end_ns - start_ns) * self.bar_width * 2 >= self.total_ns:
                marks.update(dict.fromkeys(self._columns(start_ns, end_ns), CRITICAL))
        colour = "blue" if outcome(step) == "OK" else STATUS_COLOURS[outcome(step)]
        for start_ns, end_ns in self._waiting(step):
            self.has_waits = True
            waiting = self._columns(start_ns, end_ns)
            marks.update({column: WAITING for column in waiting if column != extent[-1]})
        drawn = range(min(marks), max(marks) + 1)
        return " " * drawn.start + style("".join(marks.get(c, " ") for c in drawn), colour)

    def _waiting(self, step: Step) -> Iterator[tuple[int, int]]:
        """Its waits, and the pause before it if it is a retry."""
        yield from ((w.start_ns, w.end_ns) for w in long_waits(self.view, step, self.least_wait_ns))
        if earlier := self.view.earlier_attempts.get(step.id):
            since_ns = self.view.index.ends[earlier.id]
            if step.start_ns - since_ns >= self.least_wait_ns:
                yield since_ns, step.start_ns

    def _columns(self, start_ns: int, end_ns: int) -> range:
        """At least one, and all within the axis."""
        scale = self.bar_width / self.total_ns
        first = min(max(round((start_ns - self.start_ns) * scale), 0), self.bar_width - 1)
        last = min(round((end_ns - self.start_ns) * scale), self.bar_width)
        return range(first, max(last, first + 1))

    def _details(self, step: Step, indent: str) -> Iterator[str]:
        def line(text: str, colour: str | None = None) -> str:
            text = printable(indent + text) if self.everything else fit(indent + text, self.width)
            return style(text.rstrip(), colour, dim=colour is None)

        children = self.view.children.get(step.id, ())
        if step.error and not any(_same_error(child, step) for child in children):
            yield line(error_text(step.error), "red")
        if facts := self._facts(step):
            yield line("  ".join(facts))
        for text in delays_in_words(self.view, step, self.least_wait_ns):
            yield line(text)
        logs = self.view.logs.get(step.id, [])
        shown = logs if self.everything else logs[:MOST_LOGS]
        for log in shown:
            yield line("  ".join([f"· {log.text}", *pairs(log.attributes)]))
        if len(shown) < len(logs):
            yield line(f"· … and {len(logs) - len(shown):,} more")

    def _facts(self, step: Step) -> list[str]:
        attributes, facts = dict(step.attributes), list(self.view.remarks(step))
        if spend := spend_of_step(self.view, step):
            model = self.view.usage[step.id].model
            facts.append(" ".join(filter(None, [model, usage_in_words(spend)])))
            if not self.everything:
                attributes = {
                    k: v for k, v in attributes.items() if k not in ("model", *AMOUNT_NAMES)
                }
        if not self.everything:
            if (items := map_items(step)) is not None:
                attempts = self.view.children.get(step.id, ())
                failed = sum(each.failed - (each.via == "retry") for each in attempts)
                facts.append(
                    counted(items, "item") + (f", {failed:,} failed" if failed > 0 else "")
                )
            if choices := _router_choices(step):
                facts.append(f"chose {', then '.join(choices)}")
            # Dotted keys are those of libraries, which write dozens on every span.
            attributes = {k: v for k, v in attributes.items() if "." not in k and k != IS_TASK}
        return facts + pairs(attributes)


def long_waits(view: RunView, step: Step, least_ns: float) -> list[Wait]:
    """The bars of a Map's items show their queue, so only recorded waits need words."""
    waits = view.waits.get(step.id, [])[:MOST_WAITS] if step.waits else []
    return [wait for wait in waits if wait.end_ns - wait.start_ns >= least_ns]


def delays_in_words(view: RunView, step: Step, least_ns: float) -> Iterator[str]:
    yield from waits_in_words(view.index, long_waits(view, step, least_ns))
    if step.blocking and step.blocking * 1e9 >= 5 * least_ns:  # every step holds it a little
        yield f"held the event loop for {duration(step.blocking)}"


def _router_choices(step: Step) -> list[str]:
    choices = step.attributes.get(ROUTER_CHOICES)
    return [
        f"{choice['node']} ({choice['reason']})"
        for choice in (choices if isinstance(choices, list) else ())
        if isinstance(choice, dict) and choice.keys() >= {"node", "reason"}  # the end may be cut
    ]


def pairs(mapping: Mapping[str, object]) -> list[str]:
    return [f"{key}={value}" for key, value in mapping.items()]


def _same_error(one: Step, other: Step) -> bool:
    return error_text(one.error or {}) == error_text(other.error or {})


def _indent(depth: int) -> str:
    return "  " * min(depth, DEEPEST_INDENT)
