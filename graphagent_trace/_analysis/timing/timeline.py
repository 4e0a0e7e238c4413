"""What each step waited for: the one model behind the critical path, slack and simulations.

A run becomes a graph of events: each step's start and end, and the moments at which it began
to wait and went on. docs/reference/analysis.md gives the rules in words.
"""

from collections.abc import Iterable
from itertools import chain, pairwise

from graphagent._adapting import MAP_CONCURRENCY, TOOL_INFERRED

from ..._model.barriers import stored_waits
from ..._model.index import RunIndex
from ..._model.run import Run, Step, Wait
from .events import NOTICEABLE_NS, Ended, Events
from .guesses import LEAST_BLOCKING_SECONDS, Guesses, held_up_by_blocking, outlasts, race_winners
from .limits import Limit, limit_of_map
from .wait_links import WaitLinks


class Timeline:
    """A run as events.

    Attributes:
        barriers: By step id, the event at which its round let it start.
        blocks: By step id, the events at which it let go of the loop that others waited for.
        losers: For each step that was cancelled because a sibling had ended, that sibling's id.
        guessed_causes: For each step with no recorded cause that is taken to have followed its
            siblings, the id of the last of them to end.
        guessed: Whether any of this rests on timing alone.
    """

    FIRST, LAST = 0, 1  # the root's start and end

    def __init__(self, run: Run) -> None:
        self.run = run
        self.index = RunIndex(run)
        self.events = Events(self.index.steps)
        self.start_of = self.events.start_of
        self.barriers: dict[int, int] = {}
        self.blocks: dict[int, list[int]] = {}
        self.limits: list[Limit] = []
        self.losers: dict[int, int] = {}
        self.guessed_causes: dict[int, int] = {}
        self.guessed = False
        _Builder(self).build()

    @property
    def duration_ns(self) -> int:
        return self.events.times[self.LAST] - self.events.times[self.FIRST]

    def downstream_of(self, chosen: Iterable[int]) -> set[int]:
        """The events that data from these could reach. A slot, a round or the loop carries none."""
        sources = list(self.events.sources)
        for event in (*self.barriers.values(), *chain.from_iterable(self.blocks.values())):
            sources[event] = ()
        for hold in (hold for limit in self.limits for hold in limit.holds):
            if hold.grant is not None:
                sources[hold.grant] = (hold.request,)
        followers: list[list[int]] = [[] for _ in sources]
        for event, earlier in enumerate(sources):
            for source in earlier:
                followers[source].append(event)
        reached, unseen = set[int](), list(chosen)
        while unseen:
            news = [event for event in followers[unseen.pop()] if event not in reached]
            reached.update(news)
            unseen += news
        return reached


class _Builder:
    """Fills a Timeline in, from the root inwards."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.index, self.events, self.start_of = timeline.index, timeline.events, timeline.start_of
        self.guesses = Guesses(self.index)
        self.waits = self._gather_waits()
        self.links = WaitLinks(self.index, self.events, self.waits)

    def build(self) -> None:
        timeline, index, events, links = self.timeline, self.index, self.events, self.links
        self._place_steps()
        for step_id in sorted(index.children.keys() | self.waits.keys()):
            step = index.steps[step_id]
            if step_id in index.children:
                self._link_family(step, index.children[step_id])
            else:
                events.sources[self.start_of[step_id] + 1] = (links.in_midst(step),)
        # A loser's end is no work of its own. It comes with the winner's.
        for loser, winner in timeline.losers.items():
            events.sources[self.start_of[loser] + 1] = (self.start_of[winner] + 1,)
            events.owners[self.start_of[loser] + 1] = index.parent_id(index.steps[loser])
        links.finish()
        timeline.limits += links.slots.limits.values()
        timeline.barriers |= links.barriers
        timeline.blocks = links.blocks

    def _gather_waits(self) -> dict[int, list[Wait]]:
        index, blockers, waits = self.index, [], {}
        for step in index.run.steps:
            if step.waits is not None:
                if stored := stored_waits(step):
                    waits[step.id] = list(stored)
                if (step.blocking or 0) >= LEAST_BLOCKING_SECONDS and step.id not in index.children:
                    blockers.append(step)
        if blockers:
            for step_id, wait in held_up_by_blocking(index, blockers, waits):
                waits.setdefault(step_id, []).append(wait)
                self.timeline.guessed = True
        return waits

    def _place_steps(self) -> None:
        """Set each step's times, clipped to its parent's unless it really outlasted that."""
        index, times, start_of = self.index, self.events.times, self.start_of
        ends = index.ends
        times[:2] = index.run.root.start_ns, ends[0]
        for parent_id in sorted(index.children):
            first, last = times[start_of[parent_id]], times[start_of[parent_id] + 1]
            for child in index.children[parent_id]:
                start, end = child.start_ns, ends[child.id]
                if end > last >= start and not outlasts(child, index.steps[parent_id], end, last):
                    end = last
                at = start_of[child.id]
                times[at] = start if start > first else first
                times[at + 1] = end if end > first else first

    def _link_family(self, parent: Step, children: list[Step]) -> None:
        timeline, events, start_of = self.timeline, self.events, self.start_of
        times, end = events.times, start_of[parent.id] + 1
        watched, in_map = is_watched(parent, self.index.run), is_map(parent)
        workers = children
        if not watched and len(children) > 1 and children[-1].kind == "step" and not in_map:
            listeners = self.guesses.listeners(parent, children)
            workers = [child for child in children if child.id not in listeners]
            for listener in listeners:
                events.sources[start_of[listener]] = (end - 1,)
        for loser, winner in race_winners(parent, workers, self.index.ends).items():
            timeline.losers[loser] = winner
            self.links.hedged_at[winner] = times[start_of[loser]]

        # The children that the parent's end waits for, whether or not its waits name them.
        joined = [child for child in workers if is_scheduled(child, parent)] if watched else workers
        end_ns, going = times[end], end - 1
        if self.waits:
            self.links.joined[parent.id] = [
                c for c in joined if times[start_of[c.id] + 1] <= end_ns
            ]
            going = self.links.in_midst(parent)
        sources = events.sources[end] = [going]
        for child in joined:
            if times[child_end := start_of[child.id] + 1] <= end_ns:
                sources.append(child_end)
        if not watched and children[-1].kind == "step":
            sources += self._explain_pause(parent, sources, end_ns)
        self._link_starts(parent, workers)
        if inferred := [child for child in workers if TOOL_INFERRED in child.attributes]:
            self._link_inferred(inferred, [c for c in workers if TOOL_INFERRED not in c.attributes])

    def _link_inferred(self, tools: list[Step], seen: list[Step]) -> None:
        """An inferred tool fills the gap between two calls, so what ran in that gap is its work."""
        events, ended = self.events, Ended(self.events, seen)
        # Where several share a gap, nothing says which of them took the time.
        self.timeline.guessed |= any(b.start_ns < self.index.ends[a.id] for a, b in pairwise(tools))
        for tool in tools:
            start = self.start_of[tool.id]
            start_ns, end_ns = events.times[start : start + 2]
            if asker := ended.last_before(start_ns + 1, 0):
                events.sources[start] = [*events.sources[start], asker]
                if not tool.after:
                    self.timeline.guessed_causes[tool.id] = events.owners[asker]
            if ended.last_before(end_ns + 1, 0) != asker:
                events.sources[start + 1] = [start, *ended.all_before(end_ns + 1, 0)]

    def _link_starts(self, parent: Step, children: list[Step]) -> None:
        timeline, events, start_of, waits = self.timeline, self.events, self.start_of, self.waits
        times, parent_id, first = events.times, parent.id, start_of[parent.id]
        in_map = is_map(parent) and all(len(child.after) < 2 for child in children)
        in_flow, parent_end_ns = parent.kind == "flow", times[first + 1]
        children = self._in_start_order(children)
        rounds = self._join_rounds(children)
        ended: Ended | None = None
        begun: dict[int, int] = {}  # the children so far, each with the event of its end
        for child in children:
            start = start_of[child.id]
            start_ns = times[start]
            exact = child.via != "inferred" and child.parent == parent_id
            sources = []
            for cause in child.after:
                if cause in begun:
                    sources.append(begun[cause])
                else:
                    exact = False
            if not sources:
                sources.append(first)
            has_causes = sources[0] != first
            if parent_id in waits:
                causes = [cause for cause in child.after if cause in begun]
                sources += self.links.progress_of(parent, causes, start_ns, sources)
            begun[child.id] = start + 1
            if start_ns <= parent_end_ns:
                events.owners[start] = parent_id
            if rounds and child.round in rounds and times[rounds[child.round]] <= start_ns:
                sources.append(events.join((rounds[child.round],)))
                if has_causes and exact:
                    timeline.barriers[child.id] = sources[-1]
            told = in_flow or has_causes or child.waits is not None or child.round is not None
            if not (in_map or (exact and told)):
                ended = ended or Ended(events, children)
                earlier = ended.all_before(start_ns, start)
                sources += earlier
                if not has_causes and (last := ended.last_before(start_ns, start)):
                    timeline.guessed_causes[child.id] = events.owners[last]
                if child.kind == "step":
                    sources += self._explain_pause(parent, sources, start_ns)
                timeline.guessed |= bool(earlier)
            elif in_flow and start_ns - times[sources[-1]] >= NOTICEABLE_NS and child.waits is None:
                ended = ended or Ended(events, children)
                sources += self._explain_delay(child, sources, ended)
            if child.id in waits:
                sources = self.links.before_start(child, sources, first)
            events.sources[start] = sources
        if in_map:
            timeline.limits.append(limit_of_map(events, parent, children))

    def _in_start_order(self, children: list[Step]) -> list[Step]:
        """Ids give this order, unless a clock was set back or a step was given its start."""
        times, start_of, latest_ns = self.events.times, self.start_of, 0
        for child in children:
            if child.start_ns < latest_ns:
                return sorted(children, key=lambda each: times[start_of[each.id]])
            latest_ns = child.start_ns
        return children

    def _join_rounds(self, children: list[Step]) -> dict[int | None, int]:
        """By round, the event at which all of the previous round had ended."""
        ends: dict[int, list[int]] = {}
        for child in children:
            if child.round is not None:
                ends.setdefault(child.round, []).append(self.start_of[child.id] + 1)
        return {b: self.events.join(ends[a]) for a, b in pairwise(sorted(ends))} if ends else {}

    def _explain_delay(self, child: Step, sources: list[int], ended: Ended) -> list[int]:
        """The end of a sibling that ran wholly within a late start, and so blocked the loop."""
        times, start = self.events.times, self.start_of[child.id]
        if child.via == "retry" or child.round is not None:
            return []
        ready, last = self.events.last_time(sources), ended.last_before(times[start], start)
        if not last or times[last - 1] < ready or times[last] - ready < NOTICEABLE_NS:
            return []
        self.timeline.guessed = True
        return [last]

    def _explain_pause(self, parent: Step, sources: list[int], time_ns: int) -> list[int]:
        """The end of a step deeper inside ``parent``, if most of a pause went by before it."""
        ready = self.events.last_time(sources)
        if time_ns - ready <= NOTICEABLE_NS:
            return []
        inner = self.guesses.last_to_end_inside(parent.id, (ready + time_ns) // 2, time_ns)
        if inner is None or self.events.times[self.start_of[inner] + 1] > time_ns:
            return []
        self.timeline.guessed = True
        return [self.start_of[inner] + 1]


def is_watched(step: Step, run: Run) -> bool:
    """Whether the step's waits are all known. A round gives waits even where nothing watched."""
    if step.round is not None and run.root.waits is None:
        return bool(stored_waits(step))
    return step.waits is not None


def is_scheduled(child: Step, parent: Step) -> bool:
    """Whether a scheduler ran the child, and so kept the parent open until it had ended."""
    in_flow = parent.kind == "flow" and child.kind != "step"
    return in_flow or child.round is not None or is_map(parent)


def order_is_guessed(run: Run) -> bool:
    """Whether a run's edges or its critical path rest on timing alone."""
    return any(step.via == "inferred" for step in run.steps) or Timeline(run).guessed


def guessed_order_note(guessed: int, runs: int) -> str:
    """What to say of an answer for which `Timeline.guessed` held in some of the runs."""
    return (
        f"Runs whose order is guessed from timing: {guessed:,} of {runs:,}. Their figures may be "
        "far off where steps share a queue, a limit or the event loop, or run in the background, "
        "and where inferred tools share one span of time."
    )


def is_map(step: Step) -> bool:
    return MAP_CONCURRENCY in step.attributes
