"""A redacted record has a mark, such as ``[email]``, where the program has the real text.

We don't have the function that redacted it. So a new text counts as a recorded one if they differ
only where that has a mark, and by something as short as a name, an address or a number.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from .._analysis.compare.exchanges import texts_in
from .._model.redaction import CONTENT_REDACTED
from .._model.run import Run

_MARK = re.compile(r"(\[[A-Za-z][\w .:-]{1,30}\]|<[A-Za-z][\w .:-]{1,30}>|\*{3,}|X{3,}|█+)")
_OF_THE_NORMALIZER = ("<today>", "<now>", "<uuid>")
_LONGEST_HIDDEN = 200
_MOST_WORDS = 6
_LEAST_LENGTH = 3


class Masks:
    """Learns what the marks stand for.

    Attributes:
        marks: The mark for each real text.
    """

    def __init__(self, runs: Sequence[Run], normalized: Callable[[str], str]) -> None:
        self._runs, self._normalized = runs, normalized
        self.marks: dict[str, str] = {}
        self._seen: set[str] = set()

    def learn(self, content: Any) -> Any:
        """That content, with marks where the record has them."""
        if self._templates:
            for text in set(texts_in(content)) - self._recorded - self._seen:
                self._seen.add(text)
                text = self._normalized(text)
                found = (_hidden_in(text, template) for template in self._templates)
                self.marks |= next(filter(None, found), {})
        return self._masked(content) if self.marks else content

    def apply(self, text: str) -> str:
        if text not in self._recorded:
            for hidden in sorted(self.marks, key=len, reverse=True):
                text = text.replace(hidden, self.marks[hidden])
        return text

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._masked, value))
        return self.apply(value) if isinstance(value, str) else value

    @cached_property
    def _recorded(self) -> set[str]:
        return set(texts_in([(s.input, s.output) for run in self._runs for s in run.steps]))

    @cached_property
    def _templates(self) -> list[list[str]]:
        """Each redacted text, as its plain parts with a mark between each two."""
        steps = [s for run in self._runs for s in run.steps if CONTENT_REDACTED in s.attributes]
        texts = texts_in([(step.input, step.output) for step in steps])
        marked = sorted({text for text in texts if _MARK.search(text)})
        templates = (list(_parts(self._normalized(text))) for text in marked)
        return [parts for parts in templates if len("".join(parts[::2]).strip()) >= _LEAST_LENGTH]


def _parts(text: str) -> Iterator[str]:
    start = 0
    for mark in _MARK.finditer(text):
        is_xml = mark[0][0] == "<" and f"</{mark[0][1:]}" in text
        if not is_xml and mark[0] not in _OF_THE_NORMALIZER:
            yield from (text[start : mark.start()], mark[0])
            start = mark.end()
    yield text[start:]


def _hidden_in(text: str, template: list[str]) -> dict[str, str]:
    """What the template's marks stand for in the text; nothing, unless all else is the same."""
    if not (text.startswith(template[0]) and text.endswith(template[-1])):
        return {}
    hidden, at = {}, len(template[0])
    for position in range(1, len(template), 2):
        mark, plain = template[position : position + 2]
        is_last = position + 2 == len(template)
        end = len(text) - len(plain) if is_last else text.find(plain, at + _LEAST_LENGTH)
        if end < at or not (text[at:end] == mark or _may_be_hidden(text[at:end])):
            return {}
        if text[at:end] != mark:
            hidden[text[at:end]] = mark
        at = end + len(plain)
    return hidden


def _may_be_hidden(text: str) -> bool:
    if not _LEAST_LENGTH <= len(text) <= _LONGEST_HIDDEN or "\n" in text or _MARK.search(text):
        return False
    words = text.split()
    is_prose = len(words) > 1 and any(word.isalpha() and word.islower() for word in words)
    return len(words) <= _MOST_WORDS and not is_prose
