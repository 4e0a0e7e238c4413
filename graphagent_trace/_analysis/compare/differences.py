"""Where two runs part, and what followed from that."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from math import inf
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from graphagent import State
from graphagent._adapting import IS_TASK

from ..._content.calls import model_calls
from ..._model.assembly import as_run
from ..._model.run import Run, Step
from ..._schema.genai import REPLAYED
from ..timing.timeline import Timeline
from ..unseen import has_content
from .alignment import Outline, align
from .edits import Edit, changed_items, edits_between, edits_in_words
from .exchanges import Exchanges, Request, Said, uuids_in
from .volatile import Normalizer

MOST_EDITS_SHOWN = 3
MOST_EDITS_READ = 50

_REQUEST_KINDS = frozenset(("settings", "tools", "message", "arguments", "input"))


class Difference(Struct, frozen=True):
    """One way in which a step differs between two runs.

    Attributes:
        kind: Of what a model was asked: ``"settings"``, ``"tools"`` or ``"message"``. Of what
            another step was: a tool's ``"arguments"``, or ``"input"``. Of how a step ended:
            ``"error"``, ``"status"``, ``"route"`` or ``"output"``. Or ``"added"`` or ``"absent"``.
        before, after: The step in each run; None in the run that lacks it.
        text: One line, with ``[-removed-]`` and ``{+added+}`` words.
        first: Whether no other difference caused it.
    """

    kind: str
    before: Step | None
    after: Step | None
    text: str
    first: bool

    @property
    def node(self) -> str:
        return next(step.node for step in (self.after, self.before) if step is not None)


def differences(before: Run | State, after: Run | State) -> list[Difference]:
    """How two runs differ: the first causes, and then what followed, each in order of time.

    Steps are lined up by their place in the graph and by what they were asked, not by id or by
    start order. Times, usage, today's date and fresh UUIDs make no difference. Content is
    compared only if both runs have it.
    """
    return Comparison(as_run(before), as_run(after)).differences()


class _Found(NamedTuple):
    kind: str
    before: Step | None
    after: Step | None
    edits: list[Edit]
    is_cut_off: bool = False  # absent, since the step around it failed before its turn

    @property
    def at_end(self) -> bool:
        return self.kind not in _REQUEST_KINDS and None not in (self.before, self.after)


class _Side:
    """One of the runs, and the events in it at which something differs.

    Attributes:
        altered: Those at which the difference may change what later steps do.
    """

    def __init__(self, timeline: Timeline, exchanges: Exchanges, *, with_content: bool) -> None:
        self.timeline, self.index, run = timeline, timeline.index, timeline.run
        calls = {call.step.id: call for call in model_calls(run)} if with_content else {}
        self.requests = {s.id: exchanges.request(s, calls.get(s.id)) for s in run.steps}
        self.answers = {s.id: exchanges.answer(s, calls.get(s.id)) for s in run.steps}
        if IS_TASK in run.root.attributes:  # whose input and output only repeat its calls'
            self.requests[0], self.answers[0] = Request(), None
        if not with_content:
            self.requests = {key: Request(asked.settings) for key, asked in self.requests.items()}
            self.answers = dict.fromkeys(self.answers)
        self.differing: set[int] = set()
        self.altered: set[int] = set()

    def event(self, step: Step, found: _Found) -> int:
        return self.timeline.start_of[step.id] + found.at_end

    def skipped_inside(self, step_id: int) -> bool:
        """Whether a replay answered this step from the record, so that nothing ran inside it."""
        return REPLAYED in self.index.steps[step_id].attributes


class Comparison:
    """Two runs, lined up.

    Attributes:
        partners: For each step of ``before`` that ``after`` has too, its id there.
    """

    def __init__(self, before: Run, after: Run) -> None:
        timelines = Timeline(before), Timeline(after)
        periods = [(each.run.root.start_ns, each.index.ends[0]) for each in timelines]
        normalizer = Normalizer(periods, uuids_in(before) & uuids_in(after))
        self._exchanges = Exchanges(normalizer)
        with_content = has_content(before) and has_content(after)
        old, new = (_Side(each, self._exchanges, with_content=with_content) for each in timelines)
        self._old, self._new = old, new
        self.partners = align(*(Outline(s.index, s.requests, normalizer) for s in (old, new)))

    def differences(self) -> list[Difference]:
        found = sorted([*self._of_pairs(), *self._of_unpaired()], key=self._time)
        for each in found:
            if not each.is_cut_off:
                self._mark(each)
        sides = self._old, self._new
        after_any = {side: side.timeline.downstream_of(side.differing) for side in sides}
        after_altered = {side: side.timeline.downstream_of(side.altered) for side in sides}
        seen: set[Hashable] = set()
        results = []
        for each in found:
            # Every later call of a conversation is sent the same edited prompt again.
            news = [edit for edit in each.edits if (edit.removed, edit.added) not in seen]
            seen.update((edit.removed, edit.added) for edit in news)
            causes = after_any if each.edits and not news else after_altered
            first = not each.is_cut_off and not any(
                side.event(step, each) in causes[side]
                or (each.at_end and side.event(step, each) - 1 in side.differing)
                for side, step in self._at(each)
            )
            # A later call shows the messages that are new to it, or else what it was sent again.
            paths = {edit.path for edit in news}
            shown = [edit for edit in each.edits if first or not paths or edit.path in paths]
            text = _text(each, shown)
            results.append(Difference(each.kind, each.before, each.after, text, first))
        if results and not any(each.first for each in results):  # two steps changed places
            results[0] = Difference(*found[0][:3], results[0].text, first=True)
        return sorted(results, key=lambda each: not each.first)

    def _at(self, found: _Found) -> list[tuple[_Side, Step]]:
        pairs = (self._old, found.before), (self._new, found.after)
        return [(side, step) for side, step in pairs if step is not None]

    def _time(self, found: _Found) -> tuple[int, bool, int]:
        """By the earlier run's clock, since the later one may be far quicker, as a replay is.

        An added step comes straight after the last moment that both runs have.
        """
        side, step = self._at(found)[0]
        time = side.timeline.events.times[side.event(step, found)]
        if side is self._old:
            return time, found.at_end and step.id == 0, 0
        shared = bisect_right(self._shared_moments, time, key=itemgetter(0))
        return self._shared_moments[shared - 1][1] if shared else 0, False, time

    @cached_property
    def _shared_moments(self) -> list[tuple[int, int]]:
        """When each paired step started and ended: in the later run, and in the earlier one."""
        old, new = self._old.timeline, self._new.timeline
        return sorted(
            (
                new.events.times[new.start_of[new_id] + at_end],
                old.events.times[old.start_of[old_id] + at_end],
            )
            for old_id, new_id in self.partners.items()
            for at_end in (0, 1)
        )

    def _mark(self, found: _Found) -> None:
        places = self._at(found)
        # A call that was asked otherwise, and gave the same answer, changed nothing after it.
        harmless = found.kind in _REQUEST_KINDS and all(
            side.answers[step.id] is not None and step.id not in side.index.children
            for side, step in places
        )
        for side, step in places:
            side.differing.add(side.event(step, found))
            if not harmless:
                side.altered.add(side.event(step, found))

    def _of_pairs(self) -> Iterator[_Found]:
        for old_id, new_id in self.partners.items():
            before, after = self._old.index.steps[old_id], self._new.index.steps[new_id]
            for kind, edits in self._aspects(before, after):
                if read := list(islice(edits, MOST_EDITS_READ)):
                    yield _Found(kind, before, after, read)

    def _aspects(self, before: Step, after: Step) -> Iterator[tuple[str, Iterable[Edit]]]:
        old, new = self._old.requests[before.id], self._new.requests[after.id]
        if old != new:
            yield "settings", edits_between(old.settings, new.settings)
            if old.messages is not None and new.messages is not None:
                yield "tools", edits_between(old.tools, new.tools)
                yield "message", _message_edits(old.messages, new.messages)
            elif old.input is not None and new.input is not None:
                kind = "arguments" if after.operation == "tool" else "input"
                yield kind, edits_between(old.input, new.input)
        if before.status == after.status != "OK" and self._is_answered(before, after):
            return  # a client words a failure anew, and a stream is cut at another place
        if before.failed or after.failed:
            yield (
                "error",
                edits_between(self._exchanges.error(before), self._exchanges.error(after)),
            )
        elif before.status != after.status:
            yield "status", [Edit("", before.status, after.status)]
        elif before.result != after.result:
            yield "route", [Edit("", str(before.result), str(after.result))]
        else:
            yield "output", edits_between(self._old.answers[before.id], self._new.answers[after.id])

    def _is_answered(self, before: Step, after: Step) -> bool:
        return REPLAYED in after.attributes and REPLAYED not in before.attributes

    def _of_unpaired(self) -> Iterator[_Found]:
        """A step that one run lacks stands for those inside it."""
        olds, news = self._old.index.children, self._new.index.children
        paired_news = set(self.partners.values())
        for old_id, new_id in self.partners.items():
            if self._old.skipped_inside(old_id) or self._new.skipped_inside(new_id):
                continue
            absent = (step for step in olds.get(old_id, ()) if step.id not in self.partners)
            added = (step for step in news.get(new_id, ()) if step.id not in paired_news)
            reached_ns = self._failed_at(old_id, new_id)
            yield from (_Found("absent", s, None, [], s.start_ns >= reached_ns) for s in absent)
            yield from (_Found("added", None, step, []) for step in added)

    def _failed_at(self, old_id: int, new_id: int) -> float:
        """If the step fails only now, how far it got, as a time in the old run."""
        before, after = self._old.index.steps[old_id], self._new.index.steps[new_id]
        if before.failed or not after.failed:
            return inf
        inner = self._old.index.children.get(old_id, ())
        return max((step.start_ns for step in inner if step.id in self.partners), default=0)


def _message_edits(old: tuple[Said, ...], new: tuple[Said, ...]) -> Iterator[Edit]:
    for _, one, other in changed_items(old, new):
        if one and other and one.role == other.role:
            yield from edits_between(one.content, other.content, f"{one.role} message")
            continue
        if one:
            yield from edits_between(one.content or "", None, f"{one.role} message")
        if other:
            yield from edits_between(None, other.content or "", f"{other.role} message")


def _text(found: _Found, edits: list[Edit]) -> str:
    if found.after is None:
        return "no longer runs"
    if found.before is None:
        return "runs only now" + ", and fails" * found.after.failed
    more = ["…"] * (len(edits) > MOST_EDITS_SHOWN)
    return "; ".join([*edits_in_words(edits[:MOST_EDITS_SHOWN]), *more])
