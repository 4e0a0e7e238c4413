"""Copies prompts, answers and state values as plain data of a bounded size."""

import dataclasses
import re
from collections import deque
from collections.abc import Mapping, Set
from enum import Enum
from types import SimpleNamespace
from typing import Any, NamedTuple

from ._names import CONTENT_CUT, SECRET
from ._observers import Entry
from ._plain import (
    CUT,
    hidden_fields,
    hides_itself,
    is_secret_type,
    plain_text,
    plain_value,
    prints_itself,
    unprintable,
    without_first_word,
)
from ._signals import reraise_if_from_signal

MAX_CONTENT_BYTES = 2 * 2**20
MAX_DEPTH = 48
_LEAST_KEPT_BYTES = 32  # of a text that is cut
_PUNCTUATION_BYTES = 3  # that JSON puts around a value
_FULL_BYTES = MAX_CONTENT_BYTES - 4096
_MAX_FOREIGN_ITEMS = 1000  # a larger Mapping or Set of another class may be a database

_DATA_URL = re.compile(
    r"data:([\w.+-]{1,99}/[\w.+-]{1,99})(?:;[\w.=+-]{1,99}){0,9};base64,([\w+/-]*=*)", re.ASCII
)
# How the base64 of each format begins. Ollama and OpenAI's image tool send it with no type.
_MEDIA_BY_START = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBERi0": "application/pdf",
    "UklGR": "WebP or WAV",
}
_MEDIA_STARTS = tuple(_MEDIA_BY_START)
_LEAST_MEDIA_LENGTH = 88  # so that an id or a path is not taken for one
_MEDIA_TYPES = ("image/", "audio/", "video/", "application/pdf", "wav", "mp3")
_MEDIA_TYPE_KEYS = ("mime_type", "media_type", "mimeType", "format")
_MEDIA_SIGNS = frozenset((*_MEDIA_TYPE_KEYS, "type", "b64_json", "transcript", "bytes"))
_MEDIA_KEYS = ("data", "base64", "b64_json", "content", "bytes")
_BASE64 = re.compile(r"[A-Za-z0-9+/_=\r\n-]+")


class Copy(NamedTuple):
    value: Any
    size: int
    cut: bool


class Content:
    """What one step has captured, by field, and who may see it."""

    def __init__(self) -> None:
        self._for_all: dict[str, Copy] = {}
        self._on_request: dict[str, Copy] = {}

    def add(self, values: Mapping[str, object], *, for_all: bool, explicit: bool) -> None:
        """What the program captured explicitly is not replaced by what we capture for it."""
        copies = self._for_all if for_all else self._on_request
        for field, value in values.items():
            if value is not None and (explicit or field not in copies):
                copies[field] = plain_content(value)

    def value_of(self, field: str) -> Any:
        copy = self._for_all.get(field) or self._on_request.get(field)
        return None if copy is None else copy.value

    def added_to(self, entry: Entry, *, on_request: bool) -> tuple[Entry, int]:
        """A copy of the entry with the content, and the content's size."""
        time, event, metadata = entry
        copies = self._on_request | self._for_all if on_request else self._for_all
        metadata = metadata | {field: copy.value for field, copy in copies.items()}
        if any(copy.cut for copy in copies.values()):
            metadata["attributes"] = {**metadata.get("attributes", {}), CONTENT_CUT: True}
        return (time, event, metadata), sum(copy.size for copy in copies.values())


def plain_content(value: object) -> Copy:
    """Past the limit, the longest texts lose their middles, so that no message is dropped."""
    copier = _Copier()
    copy = copier.copy(value, 0)
    size = copier.structure_bytes + sum(copier.long_texts)
    if size <= MAX_CONTENT_BYTES:
        return Copy(copy, size, copier.cut)
    longest = _longest_that_fits(copier.long_texts, MAX_CONTENT_BYTES - copier.structure_bytes)
    # Rounded down to two binary digits, so that a growing history is cut at the same places for
    # many turns, and its messages stay equal to those that are stored already.
    longest -= longest % (1 << longest.bit_length() - 2)
    return Copy(_shorten(copy, longest), MAX_CONTENT_BYTES, True)


class _Copier:
    """Reads containers and fields only, so it consumes no iterator and runs no property."""

    def __init__(self) -> None:
        self.structure_bytes = 0  # all that cutting texts cannot save
        self.long_texts: list[int] = []  # the bytes by which each could be cut
        self.cut = False
        self._holders: set[int] = set()

    def copy(self, value: Any, depth: int) -> Any:
        try:
            if type(value) is dict or type(value) is list:  # most values are JSON's
                return self._container(value, value, depth)
            if value is None or type(value) is bool or (type(value) is int and 0 <= value < 2**64):
                self.structure_bytes += len(repr(value)) + 1
                return value
            if isinstance(value, str):
                return self._text(
                    value if type(value) is str or not hides_itself(value) else SECRET
                )
            if isinstance(value, Enum):
                return self.copy(value.value, depth + 1)
            if isinstance(value, dict | list | tuple | set | frozenset | deque) or (
                isinstance(value, Mapping | Set) and len(value) <= _MAX_FOREIGN_ITEMS
            ):
                return self._container(value, value, depth)
            if is_secret_type(type(value)):
                return self._text(SECRET)
            if (fields := _fields_of(value)) is not None:
                hidden = (name for name in hidden_fields(type(value)) if fields.get(name))
                return self._container(value, fields | dict.fromkeys(hidden, SECRET), depth)
            if isinstance(value, bytes | bytearray | memoryview):
                return self._text(_describe_media("binary data", len(value)))
            if isinstance(value, BaseException):
                return self._text(f"{type(value).__name__}: {value}")
            if hasattr(value, "__len__") or not prints_itself(value):
                # Printing a lazy collection may fetch it, and a repr may show a client's key.
                if not isinstance(value, int | float):
                    return self._text(f"<{type(value).__name__}>")
            elif not hasattr(value, "__float__"):
                return self._text(SECRET if hides_itself(value) else str(value))
            scalar = plain_value(value)
            self.structure_bytes += len(repr(scalar)) + 1
            return scalar
        except Exception as error:
            reraise_if_from_signal(error)
            return self._text(unprintable(value))

    def _container(self, owner: object, items: Any, depth: int) -> Any:
        if id(owner) in self._holders:
            return self._text("<cycle>")
        if depth >= MAX_DEPTH:
            self.cut = True
            return self._text(CUT)
        self.structure_bytes += _PUNCTUATION_BYTES
        self._holders.add(id(owner))
        try:
            if type(items) is not list and isinstance(items, (dict, Mapping)):
                return self._mapping(_without_media(items), depth + 1)
            copies: list[Any] = []
            for item in tuple(items):  # another thread may change it meanwhile
                if self.structure_bytes > _FULL_BYTES:
                    self.cut = True
                    return [*copies, CUT]
                copies.append(self.copy(item, depth + 1))
            # A set's own order differs from one process to the next.
            return sorted(copies, key=repr) if isinstance(items, set | frozenset) else copies
        finally:
            self._holders.discard(id(owner))

    def _mapping(self, mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        copies: dict[str, Any] = {}
        for key, item in tuple(mapping.items()):
            if self.structure_bytes > _FULL_BYTES:
                self.cut = True
                return copies | {CUT: CUT}
            is_plain = type(key) is str and len(key) < _LEAST_KEPT_BYTES and key.isascii()
            name = key if is_plain else plain_text(key)
            self.structure_bytes += len(name) + _PUNCTUATION_BYTES
            copies[name] = self._text(item) if type(item) is str else self.copy(item, depth)
        return copies

    def _text(self, text: str) -> str:
        if ";" in text or text.startswith(_MEDIA_STARTS):  # one character is quick to look for
            text = _text_without_media(text)
        if type(text) is str and text.isascii():
            size = len(text)
        else:
            encoded = str.encode(text, errors="backslashreplace")
            valid, size = encoded.decode(), len(encoded)
            if type(text) is not str or valid != text:  # otherwise steps share the original
                text = valid
        if size > _LEAST_KEPT_BYTES:
            self.long_texts.append(size - _LEAST_KEPT_BYTES)
            size = _LEAST_KEPT_BYTES
        self.structure_bytes += size + _PUNCTUATION_BYTES
        return text


def _fields_of(value: Any) -> dict[str, Any] | None:
    if hasattr(type(value), "__pydantic_fields_set__") or isinstance(value, SimpleNamespace):
        return {**vars(value), **(getattr(value, "__pydantic_extra__", None) or {})}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _without_media(part: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Providers put an image or a sound in a mapping, as base64 beside its media type."""
    if type(part) is dict and _MEDIA_SIGNS.isdisjoint(part):
        return part
    for key in _MEDIA_KEYS:
        if key in part and isinstance(data := part[key], str | bytes):
            kind = next((part[name] for name in _MEDIA_TYPE_KEYS if name in part), None)
            tagged = part.get("type") in ("base64", "blob", "image", "audio")
            media = isinstance(kind, str) and kind.startswith(_MEDIA_TYPES)
            # Bedrock has the format beside the mapping, and not in it.
            tagged |= key == "bytes" and len(part) == 1 and len(data) >= _LEAST_MEDIA_LENGTH
            if tagged or media or key == "b64_json" or (key == "data" and "transcript" in part):
                if isinstance(data, bytes):
                    return {**part, key: _describe_media(kind or "binary data", len(data))}
                if _BASE64.fullmatch(data):
                    size = _decoded_size(data)
                    return {**part, key: _describe_media(kind or "binary data", size)}
    return part


def _text_without_media(text: str) -> str:
    """A data URL may stand inside a longer text, such as Markdown or JSON."""
    if ";base64," in text:
        return _DATA_URL.sub(lambda url: _describe_media(url[1], _decoded_size(url[2])), text)
    if (
        text.startswith(_MEDIA_STARTS)
        and len(text) >= _LEAST_MEDIA_LENGTH
        and _BASE64.fullmatch(text)
    ):
        kind = next(kind for start, kind in _MEDIA_BY_START.items() if text.startswith(start))
        return _describe_media(kind, _decoded_size(text))
    return text


def _decoded_size(base64: str) -> int:
    return (len(base64) - base64[-2:].count("=")) * 3 // 4


def _describe_media(kind: object, size: int) -> str:
    return f"[{kind}, {size} bytes]"


def _longest_that_fits(sizes: list[int], room: int) -> int:
    """The length to which the longest texts must be cut for all to fit."""
    for left, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * left > room:
            return _LEAST_KEPT_BYTES + max(room, 0) // left
        room -= size
    return _LEAST_KEPT_BYTES


def _shorten(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {key: _shorten(item, longest) for key, item in value.items()}
    if isinstance(value, list):
        return [_shorten(item, longest) for item in value]
    if not isinstance(value, str) or len(encoded := value.encode()) <= longest:
        return value
    half = (longest - len(CUT.encode())) // 2
    start, end = (part.decode(errors="ignore") for part in (encoded[:half], encoded[-half:]))
    return without_first_word(start[::-1])[::-1] + CUT + without_first_word(end)
