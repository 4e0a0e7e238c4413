"""Applies a user's ``redact`` to all free text, before it leaves the process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from ._ledger import logger

if TYPE_CHECKING:
    from graphagent_trace import Run

Redact = Callable[[str], str]

WITHHELD = "[redaction failed]"


class Redactor:
    def __init__(self, redact: Redact) -> None:
        if not callable(redact) or iscoroutinefunction(redact):
            raise TypeError("redact must be a plain function from text to text")
        self._redact = redact
        self._warned = False

    def run(self, run: Run) -> Run:
        steps = tuple(replace(step, **self.changes(asdict(step))) for step in run.steps)
        logs = tuple(replace(log, **self.changes(asdict(log))) for log in run.logs)
        return replace(run, steps=steps, logs=logs, **self.changes({"tags": run.tags}))

    def changes(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """New values for those fields of a step or a log that hold free text."""
        changed: dict[str, Any] = {}
        for field in ("attributes", "tags"):
            if named := fields.get(field):
                changed[field] = {name: self._value(value) for name, value in named.items()}
        if error := fields.get("error"):
            parts = {part: self._text(text) for part, text in error.items() if part != "type"}
            changed["error"] = {**error, **parts}
        if "text" in fields:
            changed["text"] = self._text(fields["text"])
        # A node's result is the name of a wired action; a `state.step`'s is any text.
        if fields.get("kind") == "step" and isinstance(fields.get("result"), str):
            changed["result"] = self._text(fields["result"])
        return changed

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, list | tuple):
            return [self._value(item) for item in value]
        if not isinstance(value, Mapping):
            return value
        pairs: dict[str, Any] = {}
        for key, item in value.items():
            name = self._text(key)
            pairs[f"{name} ({len(pairs) + 1})" if name in pairs else name] = self._value(item)
        return pairs

    def _text(self, text: str) -> str:
        try:
            return str.encode(self._redact(text), errors="backslashreplace").decode()
        except Exception as error:
            if not self._warned:
                self._warned = True
                # No message or stack: they may quote the secret.
                kind = type(error).__name__
                logger.warning("redact failed with %s; such text becomes %r", kind, WITHHELD)
            return WITHHELD
