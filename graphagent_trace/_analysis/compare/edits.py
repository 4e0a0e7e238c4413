"""How one normalized value became another, word by word, as `git diff --word-diff` writes it."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, islice, zip_longest
from typing import NamedTuple, TypeVar

CONTEXT_WORDS = 4
MOST_CHARACTERS = 240
_MOST_MATCHED = 1000  # difflib may take quadratic time
_WORDS = re.compile(r"\s+|\S+")

T = TypeVar("T", bound=Hashable)


class Edit(NamedTuple):
    """One change, at a path such as ``items[2].name``, between some unchanged words."""

    path: str
    removed: str
    added: str
    lead: str = ""
    tail: str = ""
    gap: str | None = None  # all the words since the edit before, if they are few

    def __str__(self) -> str:
        removed = self.removed and f"[-{_shortened(self.removed)}-]"
        added = self.added and f"{{+{_shortened(self.added)}+}}"
        return f"{self.lead}{removed}{added}{self.tail}".replace("\n", "\\n")


def edits_in_words(edits: Iterable[Edit]) -> Iterator[str]:
    """Those at one path share it, and run on where their unchanged words overlap."""
    for path, alike in groupby(edits, lambda edit: edit.path):
        texts, tail = list[str](), ""
        for edit in alike:
            if edit.gap is not None and texts:
                texts[-1] = texts[-1].removesuffix(tail) + str(edit._replace(lead=edit.gap))
            else:
                texts.append(str(edit))
            tail = str(Edit("", "", "", tail=edit.tail))
        yield f"{path}: " * bool(path) + "; ".join(texts)


def edits_between(old: Hashable, new: Hashable, path: str = "") -> Iterator[Edit]:
    """None stands for a value that is absent."""
    if old == new:
        return
    if isinstance(old, str) and isinstance(new, str):
        yield from _text_edits(old, new, path)
    elif isinstance(old, frozenset) and isinstance(new, frozenset):
        olds, news = dict(old - new), dict(new - old)
        for key in sorted(olds | news):
            yield from edits_between(olds.get(key), news.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, tuple) and isinstance(new, tuple):
        for position, one, other in changed_items(old, new):
            yield from edits_between(one, other, f"{path}[{position}]")
    else:
        yield Edit(path, _as_text(old), _as_text(new))


def changed_items(old: Sequence[T], new: Sequence[T]) -> Iterator[tuple[int, T | None, T | None]]:
    """Each item that was replaced, removed or added, with its position in ``new``."""
    for removed, added in _changed_slices(old, new):
        for position, pair in enumerate(zip_longest(old[removed], new[added]), added.start):
            yield position, *pair


def _text_edits(old: str, new: str, path: str) -> Iterator[Edit]:
    # Lines go first, so that two edits far apart in a long prompt stay two.
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    for removed_lines, added_lines in _changed_slices(old_lines, new_lines):
        olds = _WORDS.findall("".join(old_lines[removed_lines]))
        news = _WORDS.findall("".join(new_lines[added_lines]))
        reached = None
        for removed, added in _joined(_changed_slices(olds, news)):
            first, last = max(added.start - 2 * CONTEXT_WORDS, 0), added.stop + 2 * CONTEXT_WORDS
            lead = "…" * (first > 0) + _shortened("".join(news[first : added.start]))
            tail = _shortened("".join(news[added.stop : last]).rstrip()) + "…" * (last < len(news))
            is_near = reached is not None and added.start - reached <= 4 * CONTEXT_WORDS
            gap = _shortened("".join(news[reached : added.start])) if is_near else None
            yield Edit(path, "".join(olds[removed]), "".join(news[added]), lead, tail, gap)
            reached = added.stop


def _joined(changes: Iterator[tuple[slice, slice]]) -> list[tuple[slice, slice]]:
    """Changes with no more than a word between them read better as one."""
    joined: list[tuple[slice, slice]] = []
    for removed, added in changes:
        if joined and added.start - joined[-1][1].stop <= 3:
            earlier_removed, earlier_added = joined.pop()
            removed = slice(earlier_removed.start, removed.stop)
            added = slice(earlier_added.start, added.stop)
        joined.append((removed, added))
    return joined


def _changed_slices(old: Sequence[T], new: Sequence[T]) -> Iterator[tuple[slice, slice]]:
    shortest = min(len(old), len(new))
    start = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    end = next((n for n in range(shortest - start) if old[~n] != new[~n]), shortest - start)
    olds, news = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(olds), len(news)) > _MOST_MATCHED:
        yield slice(start, start + len(olds)), slice(start, start + len(news))
        return
    for verdict, a, b, c, d in SequenceMatcher(None, olds, news).get_opcodes():
        if verdict != "equal":
            yield slice(start + a, start + b), slice(start + c, start + d)


def _as_text(value: Hashable, *, quoted: bool = False) -> str:
    if isinstance(value, frozenset):
        pairs = sorted(dict(value).items())[:MOST_CHARACTERS]
        return "{" + ", ".join(f"{key}: {_as_text(item, quoted=True)}" for key, item in pairs) + "}"
    if isinstance(value, tuple):
        items = (_as_text(item, quoted=True) for item in islice(value, MOST_CHARACTERS))
        return f"[{', '.join(items)}]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if quoted or not value else value
    return value.decode() if isinstance(value, bytes) else ""


def _shortened(text: str) -> str:
    half = MOST_CHARACTERS // 2
    return text if len(text) <= MOST_CHARACTERS else f"{text[:half]}…{text[-half:]}"
