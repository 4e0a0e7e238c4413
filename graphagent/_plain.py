"""Copies users' values as bounded plain data, fit for strict JSON in UTF-8."""

import dataclasses
import math
import re
import traceback
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from itertools import islice
from numbers import Integral, Number
from typing import Any, cast

from ._names import DROPPED_ATTRIBUTES, SECRET
from ._signals import reraise_if_from_signal

MAX_VALUE_BYTES = 4096
MAX_STACK_CHARACTERS = 8192
MAX_STACK_FRAMES = 40
MAX_KEY_BYTES = 256
MAX_ATTRIBUTES = 128
MAX_DEPTH = 8
CUT = "…[cut]"

_CUT_BYTES = len(CUT.encode())
_INT64 = range(-(2**63), 2**63)
_SECRET_TYPE = re.compile(r"Secret(?:Str|String|Bytes|Value|Key)?\b")
_MASK = re.compile(r"\*{3}|[<\[](?:redacted|hidden|secret|secure|masked)", re.IGNORECASE)


def plain_text(value: object, limit: int = MAX_VALUE_BYTES) -> str:
    """``value`` as valid Unicode of at most ``limit`` bytes, marked if it was cut."""
    if type(value) is str and len(value) <= limit and value.isascii():
        return value
    try:
        if hides_itself(value):
            return SECRET
        # str's own method, since a subclass such as an Enum may print as something else.
        text = str.__getitem__(value if isinstance(value, str) else str(value), slice(limit + 1))
    except Exception as error:
        reraise_if_from_signal(error)
        return unprintable(value)
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) <= limit:
        return encoded.decode()
    kept = encoded[: max(0, limit - _CUT_BYTES)].decode(errors="ignore")
    return without_first_word(kept[::-1])[::-1] + CUT


def without_first_word(text: str) -> str:
    """No part of a word is left beside a cut, since half of a secret might not be known as one."""
    return re.sub(r"\A\S{1,256}(?=\s)", "", text)


def is_secret_type(kind: type) -> bool:
    return hasattr(kind, "get_secret_value") or _SECRET_TYPE.match(kind.__name__) is not None


def hides_itself(value: object) -> bool:
    """Whether it is of a type for secrets, or its ``repr`` masks what its ``str`` tells."""
    kind = type(value)
    if kind.__module__ == "builtins" or isinstance(value, Enum | BaseException):
        return False
    if is_secret_type(kind):
        return True
    if not prints_itself(value) or hasattr(kind, "__pydantic_fields_set__"):
        return False
    if not _MASK.search(repr(value)):
        return False
    text = str.__str__(value) if isinstance(value, str) else str(value)
    return not _MASK.search(text) and "://" not in text  # a URL loses only its password, later


def prints_itself(value: object) -> bool:
    """Whether ``str(value)`` is something other than its ``repr``."""
    return type(value).__str__ is not object.__str__


def hidden_fields(kind: type) -> list[str]:
    """Those that a dataclass or a pydantic model keeps out of its ``repr`` or its dumps."""
    is_model = hasattr(kind, "__pydantic_fields_set__")
    fields = getattr(kind, "model_fields" if is_model else "__pydantic_fields__", {})
    hidden = [name for name, field in fields.items() if field.exclude or not field.repr]
    if dataclasses.is_dataclass(kind):
        hidden += (field.name for field in dataclasses.fields(kind) if not field.repr)
    return hidden


def plain_value(value: object) -> Any:
    kind = type(value)
    if kind is str:
        return plain_text(value)
    if kind is bool or (kind is int and value in _INT64):
        return value
    return _Copier().copy(value, ())


def plain_result(result: object) -> bool | str:
    try:
        return plain_text(result) if isinstance(result, str) and result else bool(result)
    except Exception as error:
        reraise_if_from_signal(error)
        return True  # a value with no truth, such as an array, is still a result


def plain_log(text: object, attributes: object) -> tuple[str, dict[str, Any]]:
    """A log's text and metadata. A user's key that clashes with ours gets an underscore."""
    metadata = {} if attributes is None else add_attributes({}, attributes)
    ours = {"kind": "log", "run": None, "parent": None}
    for key in ours:
        if key in metadata:
            free = key
            while free in metadata:
                free += "_"
            metadata[free] = metadata.pop(key)
    return plain_text(text), metadata | ours


def add_attributes(attributes: dict[str, Any], source: object) -> dict[str, Any]:
    """Copy a mapping into ``attributes``. The last slot counts those that did not fit."""
    try:
        mapping = source if isinstance(source, dict | Mapping) else {"value": source}
        pairs = list(islice(mapping.items(), 2 * MAX_ATTRIBUTES))
        dropped = len(mapping) - len(pairs)
    except Exception as error:
        reraise_if_from_signal(error)
        pairs, dropped = [("value", unprintable(source))], 0
    for key, value in pairs:
        name = plain_text(key, MAX_KEY_BYTES)
        if name in attributes or len(attributes) < MAX_ATTRIBUTES:
            attributes[name] = plain_value(value)
        else:
            dropped += 1
    if dropped > 0:
        earlier = attributes.get(DROPPED_ATTRIBUTES)
        if not isinstance(earlier, int):
            attributes.popitem()
            earlier = 1
        attributes[DROPPED_ATTRIBUTES] = earlier + dropped
    return attributes


def plain_error(error: BaseException) -> dict[str, str]:
    """The type, message and stack of an exception, with no reference to it."""
    try:
        frames = traceback.format_exception(error, limit=-MAX_STACK_FRAMES)
    except Exception as problem:
        reraise_if_from_signal(problem)
        frames = []
    # Each part is cut alone, so that a huge message leaves room for the innermost frames. Each
    # keeps its start, which is what `redact` knows a secret by.
    stack = ""
    for part in map(plain_text, reversed(frames)):
        if len(CUT) + len(part) + len(stack) >= MAX_STACK_CHARACTERS:
            stack = f"{CUT}\n{stack}"
            break
        stack = part + stack
    # A TaskGroup's own error says nothing of what went wrong, so its members stand for it.
    causes = sorted(_members(error), key=lambda cause: type(cause).__name__)
    kinds = " + ".join(dict.fromkeys(type(cause).__name__ for cause in causes))
    return {"type": plain_text(kinds), "message": plain_text(causes[0]), "stack": stack}


def _members(error: BaseException) -> list[BaseException]:
    if not isinstance(error, BaseExceptionGroup):
        return [error]
    return [cause for member in error.exceptions for cause in _members(member)]


def unprintable(value: object) -> str:
    return plain_text(f"<unprintable {type(value).__name__}>")


class _Copier:
    """Copies one value, spending a budget of bytes as it goes."""

    def __init__(self) -> None:
        self.room = MAX_VALUE_BYTES

    def copy(self, value: Any, holders: tuple[int, ...]) -> Any:
        try:
            if isinstance(value, str):
                return self._text(value)
            if value is None or value is True or value is False:
                return self._scalar(value)
            if isinstance(value, int | Integral):
                whole = int(value)
                return self._scalar(whole) if whole in _INT64 else self._text(_long(whole))
            if isinstance(value, float | Number) and not isinstance(value, complex):  # Decimal too
                real = float(cast(float, value))
                return self._scalar(real) if math.isfinite(real) else self._text(repr(real))
            if isinstance(value, Mapping | list | tuple | Set | deque):
                return self._container(value, holders)
            if isinstance(value, bytes | bytearray):
                return self._text(repr(value[:MAX_VALUE_BYTES]))
            if isinstance(value, BaseException):
                return self._text(repr(value))
            # A model prints the fields that it only keeps out of its dumps.
            if hasattr(value, "__pydantic_fields_set__") and (hidden := hidden_fields(type(value))):
                return self._container(vars(value) | dict.fromkeys(hidden, SECRET), holders)
            return self._text(plain_text(value))
        except Exception as error:
            reraise_if_from_signal(error)
            return self._text(unprintable(value))

    def _container(self, value: Any, holders: tuple[int, ...]) -> Any:
        if id(value) in holders:
            return self._text("<cycle>")
        if len(holders) == MAX_DEPTH:
            return self._text(CUT)
        holders = (*holders, id(value))
        self.room -= len("[], ")
        if isinstance(value, Mapping):
            pairs: dict[str, Any] = {}
            for key, item in value.items():
                if self.room <= 0:
                    return pairs | {CUT: CUT}
                name = self._text(plain_text(key, MAX_KEY_BYTES))
                pairs[name] = self.copy(item, holders)
            return pairs
        items: list[Any] = []
        for item in value:
            if self.room <= 0:
                return [*items, CUT]
            items.append(self.copy(item, holders))
        return items

    def _text(self, value: str) -> str:
        text = plain_text(value, max(self.room, MAX_KEY_BYTES // 8))
        self.room -= len(text.encode()) + len('"", ')
        return text

    def _scalar(self, value: float | None) -> float | None:
        self.room -= len(repr(value)) + len(", ")
        return value


def _long(whole: int) -> str:
    # Printing an integer takes quadratic time, and Python refuses the largest.
    bits = whole.bit_length()
    return str(whole) if bits <= 1024 else f"<integer of {bits} bits>"
