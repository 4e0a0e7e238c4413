"""What the analyses say about one run, ready to be drawn in any medium."""

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from graphagent._adapting import MAP_ITEMS, TOOL_INFERRED, UNWIRED_ACTION

from ..._model.index import Edge
from ..._model.joined import CALLED_RUN, WENT_ON
from ..._model.redaction import without_credentials
from ..._model.run import GUESSED_ORDER, MISSING_ROOT, Log, Run, Step, Wait
from ..._model.wording import counted, format_duration
from ..._schema.genai import REPLAYED, model_of
from ..failures import origin_in, telling_error
from ..retries import failures_in_words, provider_failed, retries_of
from ..timing.critical_path import Segment, path_in
from ..timing.slack import slack_in
from ..timing.timeline import Timeline, is_map
from ..unseen import asked_for_content, inferred_tools_note, unread_calls_note
from ..usage.spend import Spend, calls_of, cost_notes, spend_of
from ..usage.steps import Usage, usage_of
from .waits import shown_waits

MOST_NOTES_OF_A_KIND = 10


class Note(NamedTuple):
    """Something that a reader of the run should know. Logic looks only at its kind."""

    kind: Literal["record", "partial", "order", "provider", "usage", "tools", "unwired"]
    text: str


class RunView:
    """A run without its credentials, and look-ups by step id. Each is worked out when first used.

    Attributes:
        origin: The step in which the run's failure began. ``origin_error`` says best what it was.
        path: The critical path. ``segments`` has it by step.
        end_ns: When the last step ended, or the run was last heard of.
    """

    def __init__(self, run: Run) -> None:
        self.run = without_credentials(run)
        self.timeline = Timeline(self.run)
        self.index = self.timeline.index
        self.steps, self.children = self.index.steps, self.index.children
        self.origin = origin_in(self.index)
        self.origin_error = telling_error(self.index, self.origin) if self.origin else None
        self.path = path_in(self.timeline)
        self.segments: dict[int, list[Segment]] = {}
        for segment in self.path:
            self.segments.setdefault(segment.step.id, []).append(segment)
        self.end_ns = max(self.path[-1].end_ns, *self.index.ends.values())

    # Time

    @cached_property
    def critical(self) -> set[int]:
        """The steps whose end the run waited for, and those around them.

        One that only held the event loop or a lock for a while has a segment, but is not critical.
        """
        times, start_of = self.timeline.events.times, self.timeline.start_of
        ended = (s.step.id for s in self.path if s.end_ns == times[start_of[s.step.id] + 1])
        return self.index.with_ancestors(ended)

    def critical_seconds(self, step: Step) -> float:
        return sum(s.end_ns - s.start_ns for s in self.segments.get(step.id, ())) / 1e9

    @cached_property
    def slack(self) -> dict[int, float]:
        return slack_in(self.timeline)

    @cached_property
    def waits(self) -> dict[int, list[Wait]]:
        return shown_waits(self.timeline)

    @cached_property
    def earlier_attempts(self) -> dict[int, Step]:
        """By the id of each retry, the attempt before it. The time between them is its pause."""
        return {retry.id: failed for failed, retry in retries_of(self.index).items()}

    def guessed_edges(self) -> Iterator[Edge]:
        """Those that the critical path assumes, where the record has no cause."""
        for step_id, cause in self.timeline.guessed_causes.items():
            yield Edge(self.steps[cause], self.steps[step_id], "inferred")

    @cached_property
    def in_flight(self) -> list[Step]:
        """The unfinished steps that have no unfinished step inside them."""
        # A missing root is unfinished only because its record was lost.
        unfinished = [s for s in self.run.steps if s.end_ns is None and s.node != MISSING_ROOT]
        waiting = {step.parent for step in unfinished}
        return [step for step in unfinished if step.id not in waiting]

    # Structure

    def outline(self, chosen: Container[int] = ()) -> Iterator[tuple[Step, int]]:
        """Each step and its depth, then those inside it. A Map's ``chosen`` items come first."""
        stack = [(self.run.root, 0)]
        while stack:
            step, depth = stack.pop()
            yield step, depth
            children = self.children.get(step.id, [])
            if map_items(step) is not None:
                children = sorted(children, key=lambda child: child.id not in chosen)
            stack += [(child, depth + 1) for child in reversed(children)]

    def parent(self, step: Step) -> Step | None:
        return None if step.parent is None else self.steps.get(step.parent)

    def ancestors(self, step: Step, limit: int) -> list[Step]:
        """The nearest ones, outermost first."""
        found: list[Step] = []
        while len(found) < limit and (parent := self.parent(step)) is not None:
            found.insert(0, step := parent)
        return found

    def path_to(self, step: Step) -> str:
        outer = [ancestor for ancestor in self.ancestors(step, 4) if ancestor.parent is not None]
        return " > ".join(each.node for each in (*outer, step))

    @cached_property
    def item_indexes(self) -> dict[int, int]:
        """The index of each Map item. A retry has that of its first attempt."""
        indexes: dict[int, int] = {}
        for parent in filter(is_map, self.steps.values()):
            count = 0
            for child in self.children.get(parent.id, ()):
                if child.attempt == 1:
                    indexes[child.id] = count
                    count += 1
                elif child.after and child.after[0] in indexes:
                    indexes[child.id] = indexes[child.after[0]]
        return indexes

    @cached_property
    def logs(self) -> dict[int, list[Log]]:
        logs: dict[int, list[Log]] = {}
        for log in self.run.logs:
            logs.setdefault(log.parent if log.parent in self.steps else 0, []).append(log)
        return logs

    # Usage

    @cached_property
    def usage(self) -> dict[int, Usage]:
        return usage_of(self.run)

    @cached_property
    def spend(self) -> Spend:
        return spend_of(calls_of(self.run))

    # Words

    def remarks(self, step: Step) -> Iterator[str]:
        """What explains a step, beyond its own fields and its waits."""
        attributes, parent = step.attributes, self.parent(step)
        crossed = parent is not None and step.service and step.service != parent.service
        if CALLED_RUN in attributes:
            yield f"in {step.service}, " * bool(crossed) + f"stored as run {attributes[CALLED_RUN]}"
        elif crossed:
            yield f"in {step.service}"
        if isinstance(seconds := attributes.get(WENT_ON), float) and seconds >= 0.005:
            yield f"went on for {format_duration(seconds)} after it had answered"
        if TOOL_INFERRED in attributes:
            yield "inferred: it ran at some point in this time"
        if REPLAYED in attributes:
            yield "answered from the record"
        if (earlier := self.earlier_attempts.get(step.id)) is not None:
            pause = (step.start_ns - self.index.ends[earlier.id]) / 1e9
            if pause >= 0.005:
                yield f"tried again after a pause of {format_duration(pause)}"
        if step.id in self.timeline.losers:
            winner = self.steps[self.timeline.losers[step.id]]
            yield f"cancelled when {winner.node} {'failed' if winner.failed else 'ended'}"

    @cached_property
    def missing_content(self) -> str | None:
        """Why a model call has no messages, if one has none."""
        if not any(s.operation == "chat" and s.input is None for s in self.run.steps):
            return None
        if asked_for_content(self.run):
            return "Content was recorded, but nothing reported the model's prompts and answers."
        return (
            "Prompts and answers were not recorded. To see them, use `graphagent run --content`, "
            "or content=True in code."
        )

    @cached_property
    def notes(self) -> list[Note]:
        run, spend = self.run, self.spend
        guessed = self.timeline.guessed or any(step.via == "inferred" for step in run.steps)
        costs = cost_notes(spend.cost_estimated, spend.unpriced_models, spend.unreported_models)
        notes = [
            *_few([Note("record", note) for note in run.notes if note != GUESSED_ORDER]),
            Note("partial", _PARTIAL * run.partial),
            Note("order", _GUESSED * guessed),
            Note("provider", self._held_up()),
            *(
                Note("usage", text or "")
                for text in (*costs, self._uncounted(), unread_calls_note([run]))
            ),
            Note("tools", inferred_tools_note([run]) or ""),
            *_few([self._unwired(s) for s in run.steps if UNWIRED_ACTION in s.attributes]),
        ]
        return [note for note in notes if note.text]

    def _uncounted(self) -> str:
        """Of calls that name no model either. Tokens may stand on a step around or inside one."""
        count = sum(
            step.operation == "chat" and step.status == "OK" and not model_of(step.attributes)
            for step in self.run.steps
            if step.id not in self.children and self.usage.keys().isdisjoint((step.id, step.parent))
        )
        return f"Usage leaves out {counted(count, 'model call')} with no token count." * bool(count)

    def _unwired(self, step: Step) -> Note:
        action = step.attributes[UNWIRED_ACTION]
        return Note("unwired", f"{self.path_to(step)} ended on the unwired action {action!r}.")

    def _held_up(self) -> str:
        attempts = self.earlier_attempts.items()
        failed = {retry: attempt for retry, attempt in attempts if provider_failed(attempt)}
        if not failed:
            return ""
        paused_ns = sum(self.steps[r].start_ns - self.index.ends[a.id] for r, a in failed.items())
        return (
            f"Held up by the provider: {counted(len(failed), 'failed attempt')} "
            f"({failures_in_words(failed.values())}), and {format_duration(paused_ns / 1e9)} of "
            "pauses before trying again."
        )


_PARTIAL = "This run is partial: some of its steps are missing or unfinished."
_GUESSED = "The order of steps is inferred from timing, and so is the critical path."


def _few(notes: list[Note]) -> list[Note]:
    kept, rest = notes[:MOST_NOTES_OF_A_KIND], notes[MOST_NOTES_OF_A_KIND:]
    return kept + [Note(note.kind, f"And {len(rest):,} more such notes.") for note in rest[:1]]


def map_items(step: Step) -> int | None:
    """How many items a Map had; None for any other step."""
    items = step.attributes.get(MAP_ITEMS)
    return items if isinstance(items, int) else None


def error_text(error: Mapping[str, str]) -> str:
    return ": ".join(filter(None, (error.get("type"), error.get("message"))))
