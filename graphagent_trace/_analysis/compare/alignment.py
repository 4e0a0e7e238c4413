"""Lines the steps of two runs up by their place in the graph, and by what they were asked."""

import re
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping

from ..._model.index import RunIndex
from ..._model.run import Step
from ..._schema.genai import model_of
from .exchanges import Request, texts_in
from .volatile import Normalizer

_WORD = re.compile(r"\w+")
_MOST_STEPS_READ = 50  # inside a step, for the words that tell it from its siblings


class Outline:
    """A run's steps, each with two hashes.

    Attributes:
        names: Without what changes by itself.
        contents: Of its name, its request, and the steps inside it, in any order.
        histories: Of that, and of the histories of its causes.
    """

    def __init__(
        self, index: RunIndex, requests: Mapping[int, Request], normalizer: Normalizer
    ) -> None:
        self.index, self.requests = index, requests
        self.names = {step.id: normalizer.name(_name(step)) for step in index.run.steps}
        self.contents: dict[int, int] = {}
        self.histories: dict[int, int] = {}
        for step in reversed(index.run.steps):
            inside = sorted(self.contents[child.id] for child in index.children.get(step.id, ()))
            self.contents[step.id] = hash((self.names[step.id], requests[step.id], *inside))
        for step in index.run.steps:
            causes = sorted(self.histories.get(cause, 0) for cause in step.after)
            self.histories[step.id] = hash((self.contents[step.id], *causes))

    def name(self, step: Step) -> str:
        return self.names[step.id]

    def place(self, step: Step) -> Hashable:
        return self.name(step), frozenset(step.after)

    def words(self, step: Step) -> set[str]:
        steps = [step]
        for each in steps:
            steps += self.index.children.get(each.id, [])[: _MOST_STEPS_READ - len(steps)]
        texts = texts_in([self.requests[each.id] for each in steps])
        return {word for text in texts for word in _WORD.findall(text)}


def align(old: Outline, new: Outline) -> dict[int, int]:
    """For each step of the old run that the new one has too, its id there."""
    partners, parents = {0: 0}, [0]
    for parent in parents:
        olds, news = old.index.children.get(parent), new.index.children.get(partners[parent])
        if olds and news:
            found = _Siblings(old, new, olds, news).align()
            partners |= found
            parents += found
    return partners


class _Siblings:
    """Pairs the children of two steps, the surest pairs first."""

    def __init__(self, old: Outline, new: Outline, olds: list[Step], news: list[Step]) -> None:
        self._old, self._new = old, new
        self._olds, self._news = {s.id: s for s in olds}, {s.id: s for s in news}  # the unpaired
        self._partners: dict[int, int] = {}

    def align(self) -> dict[int, int]:
        self._pair_equal(lambda side, step: side.histories[step.id])
        self._pair_equal(lambda side, step: side.contents[step.id])
        by_place = _grouped(self._news.values(), self._new.place)
        for first, *others in _grouped(self._olds.values(), self._old.place).values():
            causes = frozenset(self._partners.get(cause) for cause in first.after)
            self._pair_alike([first, *others], by_place.pop((self._old.name(first), causes), []))
        by_name = _grouped(self._news.values(), self._new.name)
        for name, steps in _grouped(self._olds.values(), self._old.name).items():
            self._pair_alike(steps, by_name.get(name, []))
        return self._partners

    def _pair_equal(self, key: Callable[[Outline, Step], Hashable]) -> None:
        news = _grouped(self._news.values(), lambda step: key(self._new, step))
        for shared, olds in _grouped(self._olds.values(), lambda s: key(self._old, s)).items():
            self._pair_in_order(olds, news.get(shared, []))

    def _pair_alike(self, olds: list[Step], news: list[Step]) -> None:
        """Two steps belong together if they share words that none of the others has."""
        if news and len(olds) + len(news) > 2:
            old_owners, new_owners = _sole_owners(self._old, olds), _sole_owners(self._new, news)
            shared = old_owners.keys() & new_owners.keys()
            votes = Counter((old_owners[word], new_owners[word]) for word in shared)
            for one, other in sorted(votes, key=lambda pair: (-votes[pair], pair)):
                if one in self._olds and other in self._news:
                    self._pair(one, other)
        self._pair_in_order(olds, news)

    def _pair_in_order(self, olds: list[Step], news: list[Step]) -> None:
        waiting = deque(step for step in news if step.id in self._news)
        for step in olds:
            if waiting and step.id in self._olds:
                self._pair(step.id, waiting.popleft().id)

    def _pair(self, one: int, other: int) -> None:
        self._partners[one] = other
        del self._olds[one], self._news[other]


def _name(step: Step) -> str:
    """A call is often named after its model, and stays the same call with another one."""
    return step.node.replace(model_of(step.attributes) or "", "") if step.attributes else step.node


def _grouped(steps: Iterable[Step], key: Callable[[Step], Hashable]) -> dict[Hashable, list[Step]]:
    groups: dict[Hashable, list[Step]] = {}
    for step in steps:
        groups.setdefault(key(step), []).append(step)
    return groups


def _sole_owners(outline: Outline, steps: list[Step]) -> dict[str, int]:
    """The words that just one of the steps was given, each with that step's id."""
    owners: dict[str, int | None] = {}
    for step in steps:
        for word in outline.words(step):
            owners[word] = None if word in owners else step.id
    return {word: owner for word, owner in owners.items() if owner is not None}
