"""Which steps are ordered, where results pass between any two. Sets of steps are bit masks."""

from collections.abc import Collection, Iterator

from ..._model.barriers import stored_waits
from ..._model.index import RunIndex
from ..._model.run import Step, Wait
from .events import sources_first
from .ordering import sibling_order
from .timeline import is_scheduled, is_watched


def unordered_masks(index: RunIndex, chosen: Collection[int]) -> list[tuple[Step, int]]:
    """A row of the chosen steps, each with a mask of the earlier places unordered with it."""
    sources = _moments(index)
    end_of = {step.id: 3 * position + 1 for position, step in enumerate(index.run.steps)}
    chosen_ends = {end_of[step_id]: step_id for step_id in chosen}
    places: dict[int, int] = {}
    ended = [0] * len(sources)  # by moment, the chosen steps that must have ended by then
    for moment in sources_first([*sources, range(len(sources))], len(sources))[:-1]:
        for source in sources[moment]:
            ended[moment] = ended[moment] | ended[source] if ended[moment] else ended[source]
        if moment in chosen_ends:
            ended[moment] |= 1 << places.setdefault(chosen_ends[moment], len(places))
    around, inside = _nesting(index, places)
    return [
        (index.steps[s], ((1 << place) - 1) & ~(ended[end_of[s]] | around[s] | inside[s]))
        for s, place in places.items()
    ]


def results_awaited(step: Step) -> Iterator[Wait]:
    """A slot or the event loop could have gone to either of two steps, so it orders nothing."""
    return (wait for wait in stored_waits(step) or () if wait.reason != "limit")


def _moments(index: RunIndex) -> list[list[int]]:
    """The sources of three moments for each step: its start, its end, and its round's start."""
    start_of = {step.id: 3 * position for position, step in enumerate(index.run.steps)}
    sources: list[list[int]] = [[] for _ in range(3 * len(start_of))]

    def moment(cause: int) -> int:
        return start_of[cause] + 1 if cause >= 0 else start_of[-cause] + 2

    for step in index.run.steps:
        start = start_of[step.id]
        sources[start + 1].append(start)
        from_outside = []
        for wait in results_awaited(step):
            if wait.step is not None and wait.step in start_of:
                sources[start + (wait.end_ns > step.start_ns)].append(moment(wait.step))
                if index.steps[wait.step].parent != step.id:
                    from_outside.append((wait.end_ns, moment(wait.step)))
        children, watched = index.children.get(step.id, []), is_watched(step, index.run)
        for later, causes in sibling_order(index, step, children).items():
            sources[start_of[later] if later >= 0 else moment(later)] += map(moment, causes)
        from_outside.sort(reverse=True)
        reached = start
        for child in children:
            if from_outside and from_outside[-1][0] <= child.start_ns:
                sources.append([reached])
                reached = len(sources) - 1
                while from_outside and from_outside[-1][0] <= child.start_ns:
                    sources[reached].append(from_outside.pop()[1])
            sources[start_of[child.id]].append(reached)
            if not watched or is_scheduled(child, step):
                sources[start + 1].append(moment(child.id))
    return sources


def _nesting(index: RunIndex, places: dict[int, int]) -> tuple[dict[int, int], dict[int, int]]:
    """By step id, the chosen steps around it, and those inside it."""
    around, inside = dict.fromkeys(index.steps, 0), dict.fromkeys(index.steps, 0)

    def with_own(mask: int, step_id: int) -> int:
        return mask | 1 << places[step_id] if step_id in places else mask

    for parent, children in sorted(index.children.items()):
        around.update(dict.fromkeys((c.id for c in children), with_own(around[parent], parent)))
    for step in reversed(index.run.steps[1:]):
        inside[index.parent_id(step)] |= with_own(inside[step.id], step.id)
    return around, inside
