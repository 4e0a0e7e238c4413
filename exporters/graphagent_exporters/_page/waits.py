"""The waits worth drawing, the order that must be guessed, and the places of a Map's items."""

from bisect import bisect_right
from collections.abc import Iterator

from msgspec.structs import replace

from graphagent._adapting import MAP_CONCURRENCY
from graphagent_trace import Step, Wait
from graphagent_trace._analysis.timing.timeline import is_map
from graphagent_trace._model.barriers import stored_waits
from graphagent_trace._model.index import Edge, RunIndex

LEAST_BARRIER_NS = 1_000_000


def shown_waits(index: RunIndex) -> dict[int, list[Wait]]:
    """By step id. Nesting already shows a wait for a child, and a round's last step ends it."""
    steps, ends = index.steps, index.ends
    last_of_round: dict[tuple[int | None, int | None], int] = {}
    for step in sorted(
        (s for s in steps.values() if s.round is not None), key=lambda s: ends[s.id]
    ):
        last_of_round[step.parent, step.round] = step.id

    found: dict[int, list[Wait]] = {}
    for step in steps.values():
        if not step.waits:
            continue
        waits = [w for w in stored_waits(step) or () if not _is_for_child(w, step, index)]
        barrier = next((w for w in step.waits if w.reason == "barrier"), None)
        if barrier and step.round is not None and barrier.step in steps:
            last = last_of_round[step.parent, steps[barrier.step].round]
            if last not in step.after and barrier.end_ns - barrier.start_ns >= LEAST_BARRIER_NS:
                waits.append(replace(barrier, step=last))
        if waits:
            found[step.id] = waits
    for parent in filter(is_map, steps.values()):
        for item, wait in _waits_for_a_slot(parent, index):
            if not any(known.reason == "limit" for known in found.get(item.id, ())):
                found.setdefault(item.id, []).append(wait)
    return found


def _is_for_child(wait: Wait, step: Step, index: RunIndex) -> bool:
    other = None if wait.step is None else index.steps.get(wait.step)
    return wait.reason == "result" and other is not None and other.parent == step.id


def _waits_for_a_slot(parent: Step, index: RunIndex) -> Iterator[tuple[Step, Wait]]:
    """An item past a Map's limit took the slot of the last one to end before it started."""
    limit, children = parent.attributes[MAP_CONCURRENCY], index.children.get(parent.id, [])
    if not isinstance(limit, int):
        return
    queued = [child for child in children if child.attempt == 1][limit:]
    for holder, item in _after_the_last_to_end(queued, children, index):
        yield item, Wait(holder.id, "limit", parent.start_ns, item.start_ns, parent.node, limit)


def guessed_edges(index: RunIndex) -> Iterator[Edge]:
    """Where no cause was recorded or watched for, steps in series would look parallel."""
    for parent_id, children in index.children.items():
        unexplained = [child for child in children[1:] if not child.after and child.waits is None]
        if unexplained and not is_map(index.steps[parent_id]):
            for cause, step in _after_the_last_to_end(unexplained, children, index):
                yield Edge(cause, step, "inferred")


def _after_the_last_to_end(
    steps: list[Step], siblings: list[Step], index: RunIndex
) -> Iterator[tuple[Step, Step]]:
    """Each of ``steps``, after the last of its siblings to end before it started."""
    ended = sorted((index.ends[sibling.id], sibling.id) for sibling in siblings)
    for step in steps:
        if at := bisect_right(ended, (step.start_ns, step.id - 1)):
            yield index.steps[ended[at - 1][1]], step


def item_indexes(index: RunIndex) -> dict[int, int]:
    """By step id, the index of each Map item. A retry has that of its first attempt."""
    indexes: dict[int, int] = {}
    for parent in filter(is_map, index.steps.values()):
        count = 0
        for child in index.children.get(parent.id, ()):
            if child.attempt == 1:
                indexes[child.id] = count
                count += 1
            elif child.after and child.after[0] in indexes:
                indexes[child.id] = indexes[child.after[0]]
    return indexes
