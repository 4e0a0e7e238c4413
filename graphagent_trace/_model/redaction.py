"""Hides credentials and applies ``redact``, in all that is stored, sent or exported."""

import re
from collections.abc import Callable, Mapping
from inspect import iscoroutinefunction
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from graphagent._adapting import logger, reraise_if_from_signal

from .._schema.credentials import CredentialFilter
from .._schema.records import CONTENT_FIELDS
from .._schema.step import FIELDS, Holds
from .run import Log, Run, Step

Redact = Callable[[str], str]
Part = TypeVar("Part", Step, Log)

WITHHELD = "[redaction failed]"
CONTENT_REDACTED = "content.redacted"  # true on a step whose content a user's function changed
REMEMBERED_BYTES = 16 * 2**20
_ENTRY_BYTES = 256
_LONGEST_BESIDE_KEY = 256

# As repr and JSON write them, even when one has quoted the other.
_ESCAPE = re.compile(r"""\\{1,8}(?:([nrt'"/])|x([0-9a-f]{2})|u([0-9a-fA-F]{4}))""")
_WHITESPACE = {"n": "\n", "r": "\r", "t": "\t"}

# A step's fields, and then those of a run and of a log.
_TEXT_FIELDS = (
    *(field.name for field in FIELDS if field.holds is Holds.TEXT),
    *("tags", "scores", "text"),
)
_NUMBERS = (int, float, bool)
_NAMED_VALUES = ("attributes", "tags", "scores")
_COUNT = re.compile(r"tokens|usage|cost|status|^(gen_ai|llm|map)\.|^(dropped|hidden|unplaced)_")
# A span's name may be a whole URL or command, so names lose their credentials too.
_SEARCHED_FIELDS = (*_TEXT_FIELDS, *CONTENT_FIELDS, "node")


def without_credentials(run: Run) -> Run:
    """The run as it may leave: the same object, if it holds no credential."""
    return Redactor().run(run)


def with_safe_labels(run: Run) -> Run:
    """The run with no credential in what lists and statistics show: names, errors and tags.

    That is far quicker than a search of its content, which each view makes for itself.
    """
    hide, steps = CredentialFilter().hide, run.steps
    labels = [*{step.node for step in steps}, *[step.error for step in steps if step.error]]
    if [label for label in labels if hide(label) is not label]:
        steps = tuple(replace(s, node=hide(s.node), error=hide(s.error)) for s in steps)
    tags = hide(run.tags)
    return run if steps is run.steps and tags is run.tags else replace(run, steps=steps, tags=tags)


class Redactor:
    """Hides credentials, and then applies each of the user's functions, if there are any.

    Attributes:
        calls: How often those were called, which shows that slow work is going on.
    """

    def __init__(self, *redacts: Redact | None) -> None:
        self.redacts = tuple(redact for redact in redacts if redact is not None)
        if any(not callable(redact) or iscoroutinefunction(redact) for redact in self.redacts):
            raise TypeError("redact must be a plain function from text to text")
        self.calls = 0
        self._warned = False
        self._remembered: dict[object, Any] = {}
        self._remembered_bytes = 0

    def run(self, run: Run) -> Run:
        credentials = CredentialFilter()

        def redacted(part: Part) -> Part:
            changes = self.changes(asdict(part), credentials)
            return replace(part, **changes) if changes else part

        steps, logs = tuple(map(redacted, run.steps)), tuple(map(redacted, run.logs))
        own = self.changes({"tags": run.tags, "scores": run.scores})
        if not own and (steps, logs) == (run.steps, run.logs):
            return run
        return replace(run, steps=steps, logs=logs, **own)

    def changes(
        self, fields: Mapping[str, Any], credentials: CredentialFilter | None = None
    ) -> dict[str, Any]:
        """New values for those fields of a step, a log or a run that need them."""
        hide, changed = (credentials or CredentialFilter()).hide, {}
        for name in _SEARCHED_FIELDS:
            if name in fields and (value := fields[name]) and type(value) not in _NUMBERS:
                try:
                    # A score's name is a question, such as "leaked_password", and no key.
                    hidden = _with_values(value, hide) if name == "scores" else hide(value)
                except RecursionError:
                    hidden = {"value": WITHHELD} if name in _NAMED_VALUES else WITHHELD
                if hidden is not value:
                    changed[name] = hidden
        return changed | self._redacted({**fields, **changed}) if self.redacts else changed

    def text(self, text: str) -> str:
        return str(self.changes({"text": text}).get("text", text))

    def _redacted(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        changed: dict[str, Any] = {}
        for name in _TEXT_FIELDS:
            value = fields.get(name)
            if value is None or isinstance(value, int | float):
                continue
            if name in _NAMED_VALUES:
                changed[name] = {
                    key: item if _is_figure(name, key, item) else self._under(key, item)
                    for key, item in value.items()
                }
            elif name == "error":
                parts = {part: self._ask(text) for part, text in value.items() if part != "type"}
                changed[name] = {**value, **parts}
            # A node's result is the name of a wired action; a `state.step`'s is any text.
            elif name != "result" or fields.get("kind") == "step":
                changed[name] = self._value(value)
        for name in CONTENT_FIELDS:
            if (value := fields.get(name)) is not None:
                changed[name] = self._value(value)
        if any(changed.get(name) != fields.get(name) for name in CONTENT_FIELDS):
            changed["attributes"] = {**changed.get("attributes", {}), CONTENT_REDACTED: True}
        return changed

    def _value(self, value: Any) -> Any:
        """Histories repeat their messages, so each text and each mapping is redacted once."""
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, list | tuple):
            self._remembered_bytes += 8 * len(value)
            items = map(self._value, value)
            return tuple(items) if isinstance(value, tuple) else list(items)
        encoded = msgspec.json.encode(value, enc_hook=dict)
        key = hash(encoded), hash(encoded + b".")
        if (redacted := self._remembered.get(key)) is None:
            redacted = self._new_value(value)
            if self._remembered_bytes > REMEMBERED_BYTES:
                self._remembered, self._remembered_bytes = {}, 0
            self._remembered[key] = redacted
            self._remembered_bytes += _ENTRY_BYTES + (len(encoded) if type(value) is str else 0)
        return redacted

    def _new_value(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            hidden = self._ask(str(value))
            return value if hidden == str(value) else hidden
        pairs: dict[str, Any] = {}
        for key, item in value.items():
            name = self._value(key)  # keys that become the same stay apart
            pairs[f"{name} ({len(pairs) + 1})" if name in pairs else name] = self._under(name, item)
        return pairs

    def _under(self, key: str, value: Any) -> Any:
        """A pattern may know a value only by its key, so it also sees the two as JSON has them."""
        redacted = self._value(value)
        if redacted != value or isinstance(value, bool) or not isinstance(value, str | int | float):
            return redacted
        if len(str(value)) > _LONGEST_BESIDE_KEY and " " in str(value):  # prose
            return redacted
        name, text = (msgspec.json.encode(part).decode() for part in (key, value))
        hidden: str = self._value(f"{name}: {text}")
        if hidden.endswith(f": {text}"):
            return value
        return hidden.removeprefix(f"{name}: ").strip('"')

    def _ask(self, text: str) -> str:
        self.calls += 1
        try:
            for redact in self.redacts:
                text = redact(text)
                # An escape hides a word from a pattern: in "key:\nsk-1", "sk" follows "n".
                plain = _ESCAPE.sub(_unescaped, text) if "\\" in text else text
                if plain != text and (hidden := redact(plain)) != plain:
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


def _is_figure(field: str, key: str, value: Any) -> bool:
    """Whether totals or views rest on this number. A pattern for digits must not spoil those."""
    if isinstance(value, int):
        return field == "scores" or (field == "attributes" and bool(_COUNT.search(key)))
    return isinstance(value, float)


def _unescaped(escape: re.Match[str]) -> str:
    character, byte, code_point = escape.groups()
    return _WHITESPACE.get(character, character) if character else chr(int(byte or code_point, 16))


def _with_values(pairs: Mapping[str, Any], change: Callable[[Any], Any]) -> Mapping[str, Any]:
    changed = {key: change(value) for key, value in pairs.items()}
    return pairs if changed == pairs else changed
