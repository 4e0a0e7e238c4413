"""Applies a user's ``redact`` to all free text, before it leaves the process."""

import re
from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from typing import Any

from msgspec.structs import asdict, replace

from graphagent._adapting import reraise_if_from_signal
from graphagent_trace import Run
from graphagent_trace._journal.values import fingerprint
from graphagent_trace._schema.records import CONTENT_FIELDS
from graphagent_trace._schema.step import FIELDS, Holds

from .ledger import logger
from .records import RECORD_OVERHEAD_BYTES

Redact = Callable[[str], str]

WITHHELD = "[redaction failed]"
REMEMBERED_BYTES = 16 * 2**20

# As repr and JSON write them, even when one has quoted the other.
_ESCAPE = re.compile(r"""\\{1,8}(?:([nrt'"/])|x([0-9a-f]{2})|u([0-9a-fA-F]{4}))""")
_WHITESPACE = {"n": "\n", "r": "\r", "t": "\t"}

# A step's fields, and then those of a run and of a log.
_TEXT_FIELDS = (
    *(field.name for field in FIELDS if field.holds is Holds.TEXT),
    "tags",
    "scores",
    "text",
)
_NAMED_VALUES = ("attributes", "tags", "scores")


class Redactor:
    def __init__(self, redact: Redact) -> None:
        if not callable(redact) or iscoroutinefunction(redact):
            raise TypeError("redact must be a plain function from text to text")
        self._redact = redact
        self.calls = 0
        self._warned = False
        self._remembered: dict[object, Any] = {}
        self._remembered_bytes = 0

    def run(self, run: Run) -> Run:
        steps = tuple(replace(step, **self.changes(asdict(step))) for step in run.steps)
        logs = tuple(replace(log, **self.changes(asdict(log))) for log in run.logs)
        own = self.changes({"tags": run.tags, "scores": run.scores})
        return replace(run, steps=steps, logs=logs, **own)

    def changes(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """New values for those fields of a step or a log that hold free text."""
        changed: dict[str, Any] = {}
        for name in _TEXT_FIELDS:
            value = fields.get(name)
            if value is None or isinstance(value, int | float):
                continue
            if name in _NAMED_VALUES:
                changed[name] = {key: self._value(item) for key, item in value.items()}
            elif name == "error":
                parts = {part: self.text(text) for part, text in value.items() if part != "type"}
                changed[name] = {**value, **parts}
            # A node's result is the name of a wired action; a `state.step`'s is any text.
            elif name != "result" or fields.get("kind") == "step":
                changed[name] = self._value(value)
        for name in CONTENT_FIELDS:
            if (value := fields.get(name)) is not None:
                if self._remembered_bytes > REMEMBERED_BYTES:
                    self._remembered, self._remembered_bytes = {}, 0
                changed[name] = self._content(value)
        return changed

    def text(self, text: str) -> str:
        self.calls += 1
        try:
            text = self._redact(text)
            # An escape hides a word from a pattern: in "key:\nsk-1", spelt out, "sk" follows "n".
            plain = _ESCAPE.sub(_unescaped, text) if "\\" in text else text
            if plain != text and (hidden := self._redact(plain)) != plain:
                text = hidden
            return str.encode(text, errors="backslashreplace").decode()
        except Exception as error:
            reraise_if_from_signal(error)
            if not self._warned:
                self._warned = True
                # No message or stack: they may quote the secret.
                kind = type(error).__name__
                logger.warning("redact failed with %s; such text becomes %r", kind, WITHHELD)
            return WITHHELD

    def _value(self, value: Any) -> Any:
        return self.text(value) if isinstance(value, str) else _with_parts(value, self._value)

    def _content(self, value: Any) -> Any:
        """Histories repeat their messages, so each text and each mapping is redacted once."""
        if not isinstance(value, str | dict):
            self._remembered_bytes += 8 * len(value) if isinstance(value, list) else 0
            return _with_parts(value, self._content)
        key = fingerprint(value)
        if (redacted := self._remembered.get(key)) is None:
            redacted = (
                self.text(value) if isinstance(value, str) else _with_parts(value, self._content)
            )
            self._remembered[key] = redacted
            self._remembered_bytes += 2 * RECORD_OVERHEAD_BYTES + len(redacted)
        return redacted


def _unescaped(escape: re.Match[str]) -> str:
    character, byte, code_point = escape.groups()
    return _WHITESPACE.get(character, character) if character else chr(int(byte or code_point, 16))


def _with_parts(value: Any, change: Callable[[Any], Any]) -> Any:
    """A container with ``change`` applied to its items and keys. Keys that collide stay apart."""
    if isinstance(value, list | tuple):
        items = map(change, value)
        return tuple(items) if isinstance(value, tuple) else list(items)
    if not isinstance(value, Mapping):
        return value
    pairs: dict[str, Any] = {}
    for key, item in value.items():
        name = change(key)
        pairs[f"{name} ({len(pairs) + 1})" if name in pairs else name] = change(item)
    return pairs
