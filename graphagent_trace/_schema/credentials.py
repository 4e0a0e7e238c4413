"""Finds credentials in plain data and in text, and puts ``[secret]`` in their place.

The result depends on the value alone, and hiding it again changes nothing, so a live request can
be compared with a stored one. A value with no credential comes back as the same object.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from graphagent._adapting import SECRET
from graphagent._credentials import (
    CREDENTIALS,
    JSON_TYPES,
    LONGEST_NAME,
    Names,
    hide_in_prose,
    is_secret,
    may_hold_credentials,
    meaning,
)

_SCHEMA_KEYS = frozenset(("$ref", "anyOf", "oneOf", "allOf", "properties"))
_SCALARS = (int, float, bool, type(None))  # ruled out first, since asking Mapping is slow
_LONG_HISTORY = 32
_NO_HISTORY: list[Any] = []
_CONTAINERS = (dict, list, tuple, Mapping)

# The hashes of clean texts, and of clean messages as JSON, since histories repeat both.
# Python's hash is keyed and has 64 bits, and keeps no text alive.
_known_clean: set[int] = set()
_MOST_KNOWN = 50_000
_encode = msgspec.json.Encoder().encode


def hide_credentials(value: Any) -> Any:
    """Plain data or text, with each credential replaced."""
    return CredentialFilter().hide(value)


class CredentialFilter:
    """For values that share their parts, as a run's steps do. What was shared stays shared."""

    def __init__(self) -> None:
        # By id. The original is kept too, so that its id is not given to another.
        self._seen: dict[int, tuple[object, Any]] = {}
        self._clean: set[int] = set()
        # The latest long list of messages, and what it became. The next may only add to it.
        self._history: tuple[list[Any], list[Any]] = _NO_HISTORY, _NO_HISTORY

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return _hide_in_text(value)
        if type(value) in _SCALARS or not isinstance(value, _CONTAINERS) or not value:
            return value
        if (seen := self._seen.get(id(value))) is not None:
            return seen[1]
        hidden = self._items(value) if isinstance(value, list | tuple) else self._pairs(value)
        self._seen[id(value)] = value, hidden
        if hidden is value:
            self._clean.add(id(value))
        return hidden

    def _items(self, items: list[Any] | tuple[Any, ...]) -> Any:
        if len(items) >= _LONG_HISTORY and type(items) is list and type(items[0]) is dict:
            return self._messages(items)
        if self._clean.issuperset(map(id, items)):
            return items
        hidden = [self._message(item) if type(item) is dict else self.hide(item) for item in items]
        if isinstance(items[0], str):  # perhaps a command line
            for index, flag in enumerate(items[:-1]):
                is_flag = isinstance(flag, str) and flag.startswith("--") and "=" not in flag
                if is_flag and not str(items[index + 1]).startswith("--"):
                    hidden[index + 1] = self._under(_names(hidden[index]), items[index + 1])
        return _same_or(items, hidden)

    def _messages(self, messages: list[Any]) -> list[Any]:
        before, hidden = self._history
        if messages[: len(before)] != before:
            before = hidden = _NO_HISTORY
        added = messages[len(before) :]
        new = [self._message(item) if type(item) is dict else self.hide(item) for item in added]
        is_clean = hidden is before and _same_or(added, new) is added
        self._history = messages, messages if is_clean else hidden + new
        return self._history[1]

    def _message(self, message: dict[Any, Any]) -> Any:
        if id(message) in self._seen:
            return self._seen[id(message)][1]
        try:
            key = hash(_encode(message))  # many times quicker than a walk
        except (TypeError, ValueError):
            return self.hide(message)
        if key in _known_clean:
            self._seen[id(message)] = message, message
            self._clean.add(id(message))
            return message
        if (hidden := self.hide(message)) is message:
            _remember_clean(key)
        return hidden

    def _pairs(self, pairs: Mapping[Any, Any]) -> Any:
        hidden: dict[Any, Any] = {}
        changed = False
        for key, item in pairs.items():
            name, names = _read_key(key) if isinstance(key, str) else (key, None)
            if key == "value":  # as in {"name": "API_KEY", "value": ...}
                label = pairs.get("name", pairs.get("key"))
                names = _names(label) if isinstance(label, str) else None
            elif names is Names.TOKEN and "logprob" in pairs:
                names = None
            elif names is Names.HEADERS and "server_url" in pairs:  # a hosted MCP tool's
                names = Names.KEY
            new = self.hide(item) if names is None else self._under(names, item)
            hidden[f"{name} ({len(hidden) + 1})" if name in hidden else name] = new
            changed = changed or new is not item or name != key
        return hidden if changed else pairs

    def _under(self, names: Names | None, value: Any) -> Any:
        """A value, given what its key names."""
        if names is Names.CURSOR and isinstance(value, str) and "://" not in value:
            return value
        if names is Names.HEADERS and isinstance(value, list | tuple):
            return _same_or(value, [self._header(item) for item in value])
        if names is Names.QUERY and isinstance(value, str):
            query = _hide_in_text(f"?{value}")[1:]
            return value if query == value else query
        if names not in CREDENTIALS:
            return self.hide(value)
        if isinstance(value, str):
            return SECRET if is_secret(names, value) else self.hide(value)
        if isinstance(value, list | tuple):
            return _same_or(value, [self._under(names, item) for item in value])
        if isinstance(value, Mapping) and not _is_schema(value):
            inner = Names.KEY if names is Names.COOKIE else names
            pairs = self.hide(value)
            hidden = {key: self._under(inner, item) for key, item in pairs.items()}
            return pairs if hidden == pairs else hidden
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return SECRET if is_number and names is Names.PASSWORD else self.hide(value)

    def _header(self, header: Any) -> Any:
        match header:
            case [str(name), value]:
                return _same_or(header, [self.hide(name), self._under(_names(name), value)])
        return self.hide(header)


def _same_or(items: Any, hidden: list[Any]) -> Any:
    if all(new is old for new, old in zip(hidden, items, strict=True)):
        return items
    return tuple(hidden) if isinstance(items, tuple) else hidden


def _read_key(key: str) -> tuple[str, Names | None]:
    return _read_short_key(key) if len(key) <= LONGEST_NAME else (_hide_in_text(key), None)


@lru_cache(maxsize=8192)
def _read_short_key(key: str) -> tuple[str, Names | None]:
    """The key with any credential in it hidden, and what it says of its value."""
    hidden = _hide_in_text(key)
    is_name = SECRET not in hidden and key.count(" ") <= 3  # and not a sentence
    return hidden, meaning(key) if is_name else None


def _names(key: str) -> Names | None:
    return _read_key(key)[1]


def _is_schema(value: Mapping[Any, Any]) -> bool:
    """Whether this describes a parameter, and is not its value."""
    if "value" in value:  # a typed value
        return False
    kind = value.get("type")
    kind = kind[0] if isinstance(kind, list) and kind else kind
    return (
        (isinstance(kind, str) and kind.lower() in JSON_TYPES)
        or not _SCHEMA_KEYS.isdisjoint(value)
        or value.keys() <= {"title", "description", "enum", "const"}
    )


def _hide_in_text(text: str) -> str:
    if (key := hash(text)) in _known_clean:
        return text
    hidden = _hide_in_new_text(text) if may_hold_credentials(text) else text
    if hidden != text:
        return hidden
    _remember_clean(key)
    return text


def _remember_clean(key: int) -> None:
    if len(_known_clean) >= _MOST_KNOWN:
        _known_clean.clear()
    _known_clean.add(key)


def _hide_in_new_text(text: str) -> str:
    if text.lstrip().startswith(("{", "[")):
        # Read as data, so that a tool's arguments get the same treatment as text and parsed.
        try:
            value = json.loads(text)
            if (hidden := hide_credentials(value)) is value:
                return text
            separators = (", ", ": ") if '": ' in text else (",", ":")
            return json.dumps(hidden, ensure_ascii=text.isascii(), separators=separators)
        except (ValueError, RecursionError):
            pass
    return hide_in_prose(text)
