"""How a journal's file holds content, both ways: each message and each long text once.

A line of the kind ``value`` gives a piece of content a number. Later lines of the same file say
``{"$": number}`` for it. A list that starts or ends with an earlier one names that list, and holds
only its other items. A user's mapping whose only key is ``$`` is stored as ``{"$": [its value]}``.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from typing import Any

import msgspec

from .._schema.records import CONTENT_FIELDS
from .._schema.text import folded
from .lines import KNOWN_KINDS, MAX_LINE_BYTES, VALUE_LINE_START, ValueRecord, encode_line

REFERENCE = "$"
MAX_EXPANDED_BYTES = 64 * 2**20

# Below these sizes, a line of its own would cost more than a repeat.
_SHARED_CHARACTERS = 40
_SHARED_ITEMS_IN_A_MESSAGE = 8
_SHARED_MAPPING_BYTES = 200

# A client may move a mark, such as `cache_control`, along a history's last few messages. So the
# start of a list, a multiple of this many items, is defined on its own for later lists to extend.
_SETTLED_ITEMS = 8
_HISTORY_ITEMS = 16  # fewer are cheaper to list again

_ASCII = bytes(range(128))
_NUMBER_USED = re.compile(rb'"(?:\$|extends|then)": ?(\d{1,19})')
_NUMBER_GIVEN = re.compile(re.escape(VALUE_LINE_START) + rb"(\d{1,19})")

Fingerprint = tuple[int, int]


def fingerprint(value: Any) -> Fingerprint:
    """128 bits that stand for plain data within this process.

    They are Python's own keyed hash. hashlib would let go of the GIL for each long message, and
    wait milliseconds to get it back from a busy program.
    """
    encoded = encode_line(value)
    return hash(encoded), hash(encoded + b".")


def numbers_used(line: bytes) -> Iterable[int]:
    """The values that a line refers to, and possibly others, without decoding it."""
    return map(int, _NUMBER_USED.findall(line))


def numbers_needed(line: bytes) -> set[int]:
    """Just the values that a line refers to: content may have a key such as ``then`` too."""
    if not (numbers := set(numbers_used(line))):
        return numbers
    try:
        fields = msgspec.json.decode(line, type=dict[str, Any])
    except (ValueError, RecursionError):
        return numbers
    if fields.get("kind") == "value":
        numbers = {n for key in ("extends", "then") if type(n := fields.get(key)) is int}
        pending = [fields.get("is")]
    elif fields.get("kind") in tuple(KNOWN_KINDS):
        numbers, pending = set(), [fields.get(name) for name in CONTENT_FIELDS]
    else:
        return numbers
    while pending:
        if type(stored := pending.pop()) is list:
            pending += stored
        elif type(stored) is dict:
            if _is_reference(stored) and type(stored[REFERENCE]) is int:
                numbers.add(stored[REFERENCE])
            pending += stored.values()
    return numbers


def number_given(line: bytes) -> int | None:
    """The number of the value that a line defines, without decoding it."""
    found = _NUMBER_GIVEN.match(line)
    return None if found is None else int(found[1])


class ValueWriter:
    """Numbers the values of one file. It remembers their fingerprints, and keeps no text."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._lines: list[bytes] = []

    def store(self, content: dict[str, Any], room: float) -> tuple[dict[str, Any], list[bytes]]:
        """What stands for each field in its step's line, and the lines that must come first.

        Raises ValueError, and stores nothing, if those lines take more than ``room`` bytes or
        could not be read back.
        """
        count, self._lines = len(self._numbers), []
        try:
            stored = {name: self._stored(value, False) for name, value in content.items()}
            sizes = [len(line) for line in self._lines]
            if sum(sizes) > room or max(sizes, default=0) > MAX_LINE_BYTES:
                raise ValueError("it is too large")
        except (ValueError, RecursionError) as error:
            while len(self._numbers) > count:
                self._numbers.popitem()
            raise ValueError(error) from None
        lines, self._lines = self._lines, []
        return stored, lines

    def _stored(self, value: Any, in_message: bool) -> Any:
        if isinstance(value, str):
            return value if len(value) < _SHARED_CHARACTERS else self._shared(value)
        if isinstance(value, dict):
            pairs = {key: self._field(item, in_message) for key, item in value.items()}
            return {REFERENCE: [pairs[REFERENCE]]} if _is_reference(pairs) else pairs
        if not isinstance(value, list | tuple):
            return value
        if len(value) < (_SHARED_ITEMS_IN_A_MESSAGE if in_message else 1):
            return [self._stored(item, in_message) for item in value]
        return {REFERENCE: self._shared_list(value, list(map(fingerprint, value)))}

    def _field(self, value: Any, in_message: bool) -> Any:
        """Beside its messages, a request repeats mappings such as the schema of its output."""
        if (
            not in_message
            and type(value) is dict
            and len(encode_line(value)) > _SHARED_MAPPING_BYTES
        ):
            return self._shared(value)
        return self._stored(value, in_message)

    def _shared(self, value: str | dict[str, Any], key: Hashable = None) -> dict[str, int]:
        key = key or fingerprint(value)
        if key not in self._numbers:
            self._define(key, value if isinstance(value, str) else self._stored(value, True))
        return {REFERENCE: self._numbers[key]}

    def _shared_list(
        self, items: Sequence[Any], keys: list[Fingerprint], *, may_split: bool = True
    ) -> int:
        starts = [("list", start) for start in accumulate(keys, _chained, initial=(0, 0))]

        def extend(known: int, length: int, key: Hashable, then: int | None = None) -> None:
            new = [
                self._shared(item, its) if isinstance(item, dict) else self._stored(item, False)
                for item, its in zip(items[known:length], keys[known:length], strict=True)
            ]
            if key not in self._numbers:  # an item may hold an equal list
                self._define(key, new, self._numbers.get(starts[known]), then)

        known = next((n for n in range(len(items), 0, -1) if starts[n] in self._numbers), 0)
        if may_split and (split := self._history_start(keys, known)):
            history = self._shared_list(items[split:], keys[split:], may_split=False)
            extend(known, split, starts[-1], history)
        else:
            settled = (len(items) // _SETTLED_ITEMS - 1) * _SETTLED_ITEMS
            for length in (settled, len(items)):
                if length > known:
                    extend(known, length, starts[length])
                    known = length
        return self._numbers[starts[-1]]

    def _history_start(self, keys: list[Fingerprint], known: int) -> int | None:
        """Where old messages follow a changed one, such as a system prompt that tells the time.

        They are a list of their own, which the next call's can extend.
        """
        for start in range(known + 1, min(known + _SETTLED_ITEMS, len(keys) - _HISTORY_ITEMS)):
            if all(key in self._numbers for key in keys[start : start + _HISTORY_ITEMS]):
                return start
        return None

    def _define(
        self, key: Hashable, stored: Any, extends: int | None = None, then: int | None = None
    ) -> None:
        number = self._numbers[key] = len(self._numbers)
        self._lines.append(encode_line(ValueRecord(number, stored, extends, then)))


class ValueReader:
    """The values of one file so far. Steps that repeat a message share one object."""

    def __init__(self) -> None:
        self._values: dict[int, tuple[Any, int]] = {}  # each with the size of its JSON, roughly
        self._size = 0

    def add(self, line: bytes) -> None:
        """Take a line of the kind ``value``. Raises ValueError, as `resolve` does."""
        record, self._size = _decode_value(line), len(line)
        value = self._resolved(record.value)
        if record.extends is not None or record.then is not None:
            before = [] if record.extends is None else self._look_up(record.extends)
            after = [] if record.then is None else self._look_up(record.then)
            if not all(type(each) is list for each in (before, value, after)):
                raise ValueError(f"value {record.id} extends what is no list")
            value = before + value + after
        self._values[record.id] = value, self._size

    def resolve(self, stored: Any) -> Any:
        """Raises ValueError if it names a value that is missing, or is too large once whole."""
        self._size = 0
        return self._resolved(stored)

    def _resolved(self, stored: Any) -> Any:
        if type(stored) is list:
            return [self._resolved(item) for item in stored]
        if type(stored) is not dict:
            return stored
        if not _is_reference(stored):
            return {key: self._resolved(item) for key, item in stored.items()}
        target = stored[REFERENCE]
        if type(target) is list and len(target) == 1:
            return {REFERENCE: self._resolved(target[0])}
        return self._look_up(target)

    def _look_up(self, number: Any) -> Any:
        if type(number) is not int or number not in self._values:
            raise ValueError(f"value {number!r:.40} is missing")
        value, size = self._values[number]
        self._size += size
        if self._size > MAX_EXPANDED_BYTES:  # a few lines that repeat each other can be any size
            raise ValueError(f"a value holds more than {MAX_EXPANDED_BYTES // 2**20} MiB")
        return value


class LazyValueReader(ValueReader):
    """Keeps the lines, and decodes only those that some step turns out to need."""

    def __init__(self) -> None:
        super().__init__()
        self._new_lines: list[bytes] = []
        self._lines: dict[int | None, bytes] = {}

    def add(self, line: bytes) -> None:
        self._new_lines.append(line)

    def resolve(self, stored: Any) -> Any:
        self._lines.update((number_given(line), line) for line in self._new_lines)
        self._new_lines.clear()
        needed, waiting = {}, list(numbers_used(encode_line(stored)))
        while waiting:
            number = waiting.pop()
            if number in self._lines:
                needed[number] = self._lines.pop(number)
                waiting += numbers_used(needed[number])
        for number in sorted(needed):
            super().add(needed[number])
        return super().resolve(stored)


class LineSearch:
    """Tells the lines of one file that may hold a text, in any case, without decoding them.

    A line also holds what its values do. Each value is scanned once.
    """

    def __init__(self, text: str) -> None:
        self._as_stored = encode_line(folded(text).encode(errors="replace").decode())[1:-1]
        self._is_ascii = text.isascii()
        self._holders: set[int] = set()

    def may_hold(self, line: bytes) -> bool:
        found = (
            self._as_stored in self._folded(line)
            or (not self._is_ascii and b"\\u" in line)  # as other programs write JSON
            or bool(self._holders and not self._holders.isdisjoint(numbers_used(line)))
        )
        if found and (number := number_given(line)) is not None:
            self._holders.add(number)
        return found

    def _folded(self, line: bytes) -> bytes:
        """Folding all of Unicode is slow. Plain text needs it only for the likes of ß and ﬁ."""
        if line.isascii():
            return line.lower()
        if self._is_ascii:
            others = line.translate(None, _ASCII).decode(errors="ignore")
            if not others.casefold().encode("ascii", errors="ignore"):
                return line.lower()
        return folded(line.decode(errors="ignore")).encode()


_decode_value = msgspec.json.Decoder(ValueRecord).decode


def _chained(start: Fingerprint, key: Fingerprint) -> Fingerprint:
    return fingerprint((start, key))


def _is_reference(stored: dict[str, Any]) -> bool:
    return len(stored) == 1 and REFERENCE in stored
