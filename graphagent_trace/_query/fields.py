"""The fields of a run that `--where`, `--sort` and `--by` name.

This is their only definition. A scan works their values out for each run, and a database stores
those values without knowing the fields, so a new field is one more entry in a table here.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from math import isfinite
from typing import Any
from unicodedata import normalize

from .._analysis.failures import ErrorKey
from .._analysis.summary import RunSummary, summary_of
from .._model.run import Run
from .._schema.ids import otel_ids_of

Value = str | int | float | bytes
"""Text, a number, or the JSON of anything else, such as ``b"true"``."""

Fact = tuple[str, Value]
"""A field, and one of a run's values of it."""

TAG, SCORE, ATTRIBUTE = PREFIXES = "tag.", "score.", "attribute."
TIME_FIELDS = {"minute": "%Y-%m-%dT%H:%M", "hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d"}
REPLAY_TAG = "replay.of"

# Fields that users cannot name. A total that leaves out some calls is a lower bound: it can exceed
# a sum, but no more. So other conditions on it read the whole one.
WHOLE_COST, TRACE, CAUSE, ATTRIBUTE_NAMES = "whole_cost", "trace", "cause", "attributes"
WHOLE_TOKENS = "whole_tokens"
_UNNAMED = (WHOLE_COST, WHOLE_TOKENS, TRACE, CAUSE, ATTRIBUTE_NAMES)
WHOLE_OF = {"cost": WHOLE_COST, "tokens": WHOLE_TOKENS}
CALLER = "caller"

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_TRUTHS: dict[Value, int] = {b"true": 1, b"false": 0}


def composed(text: str) -> str:
    """An accented letter may be one character or two. Fields and values always use the first."""
    return normalize("NFC", text)


def value_of(plain: Any) -> Value:
    if type(plain) is str:
        return composed(plain)
    if type(plain) in (int, float) and abs(plain) < 2**63:
        return plain  # type: ignore[no-any-return]
    return composed(json.dumps(plain, ensure_ascii=False, default=str)).encode(errors="replace")


def text_of(value: Value) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def number_of(value: Value) -> int | float | None:
    """What ``<`` and ``>`` compare: a number, text that spells one, or 1 for true, 0 for false."""
    if isinstance(value, bytes):
        return _TRUTHS.get(value)
    if not isinstance(value, str):
        return value
    if not _NUMBER.fullmatch(value) or not isfinite(number := float(value)):
        return None
    return int(value) if len(value) < 19 and value.lstrip("+-").isdigit() else number


def cause_value(key: ErrorKey) -> Value:
    return value_of(list(key))


def _names(names: Iterable[str]) -> list[Value]:
    return [*sorted(set(map(composed, names)))]


def _error_types(run: RunSummary) -> list[Value]:
    """A group of exceptions has all of its members' types, as well as its own."""
    return _names(name for cause in run.causes for name in (cause.type, *cause.type.split(" + ")))


NUMBER_COLUMNS: dict[str, Callable[[RunSummary], float | None]] = {
    "duration": lambda run: run.duration,
    "tokens": lambda run: min(run.spend.tokens, 2**63 - 1) if run.calls else None,
    WHOLE_TOKENS: lambda run: (
        None if run.spend.unreported_models else NUMBER_COLUMNS["tokens"](run)
    ),
    "cost": lambda run: run.spend.known_cost,
    WHOLE_COST: lambda run: run.spend.whole_cost,
}
"""The fields of which a run has one number, or none. A database has a column for each."""

COMMON_FIELDS: dict[str, Callable[[RunSummary], Sequence[Value]]] = {
    "name": lambda run: [composed(run.name)],
    "failed": lambda run: [b"true" if run.failed else b"false"],
    "node": lambda run: _names(run.nodes),
    "service": lambda run: _names(run.services),
    "model": lambda run: _names(calls.model for calls in run.calls if calls.model),
    "error": _error_types,
    "origin": lambda run: _names(f"{cause.type} in {cause.node}" for cause in run.causes),
    CAUSE: lambda run: [*dict.fromkeys(cause_value(cause.key) for cause in run.causes)],
}
"""The fields whose values many runs have in common, so that a database can store them once."""

FIELD_NAMES = tuple(
    field
    for field in (*COMMON_FIELDS, *NUMBER_COLUMNS, CALLER, *TIME_FIELDS)
    if field not in _UNNAMED
)


def values_of(field: str, run: RunSummary) -> Sequence[Value]:
    """Several for a field of steps; none where it is missing. Attributes are not in a summary."""
    if field in COMMON_FIELDS:
        return COMMON_FIELDS[field](run)
    if field in NUMBER_COLUMNS:
        return [] if (number := NUMBER_COLUMNS[field](run)) is None else [number]
    if field in TIME_FIELDS:
        return [period_of(field, run.start_ns)]
    return run.otel_ids if field == TRACE else _own_values(field, run)


def _own_values(field: str, run: Run | RunSummary) -> list[Value]:
    if field == CALLER:
        return [] if run.caller is None else [run.caller["run"]]
    prefix, _, key = field.partition(".")
    return _held(key, run.tags if prefix == "tag" else run.scores if prefix == "score" else {})


def _held(key: str, held: Mapping[str, Any]) -> list[Value]:
    if key.isascii():
        return [value_of(held[key])] if key in held else []
    return [value_of(plain) for name, plain in held.items() if composed(name) == key]


class RunValues:
    """The values of a whole run. Its summary is worked out only if a field needs that."""

    __slots__ = ("_summary", "run")

    def __init__(self, run: Run) -> None:
        self.run = run
        self._summary: RunSummary | None = None

    @property
    def summary(self) -> RunSummary:
        self._summary = self._summary or summary_of(self.run)
        return self._summary

    def __call__(self, field: str) -> Sequence[Value]:
        run = self.run
        if field.startswith(ATTRIBUTE):
            key = field.removeprefix(ATTRIBUTE)
            return [v for step in run.steps if step.attributes for v in _held(key, step.attributes)]
        if field == TRACE:
            return otel_ids_of(run.trace_id, run.root.attributes)
        if field == CALLER or field.startswith(PREFIXES):
            return _own_values(field, run)
        return values_of(field, self.summary)


def is_common(field: str) -> bool:
    """Whether the field is among `common_facts`, and not `own_facts` or `score_facts`."""
    return field in COMMON_FIELDS or field == ATTRIBUTE_NAMES


def common_facts(run: Run, summary: RunSummary) -> list[Fact]:
    facts = [(field, value) for field, values in COMMON_FIELDS.items() for value in values(summary)]
    return facts + [(ATTRIBUTE_NAMES, field) for field in sorted(attribute_fields(run))]


def own_facts(run: RunSummary) -> list[Fact]:
    """Its trace's ids, its caller and its tags."""
    ids = [(field, value) for field in (TRACE, CALLER) for value in values_of(field, run)]
    return ids + keyed_values(TAG, run.tags)


def score_facts(scores: Mapping[str, Any]) -> list[Fact]:
    """These alone change once a run has ended."""
    return keyed_values(SCORE, scores)


def keyed_values(prefix: str, held: Mapping[str, Any]) -> list[Fact]:
    return [(composed(prefix + key), value_of(plain)) for key, plain in held.items()]


def attribute_fields(run: Run) -> set[str]:
    return {composed(ATTRIBUTE + k) for k in set[str]().union(*[s.attributes for s in run.steps])}


def keyed_fields(run: Run) -> set[str]:
    """Those of its tags, scores and attributes."""
    facts = keyed_values(TAG, run.tags) + score_facts(run.scores)
    return {field for field, _ in facts} | attribute_fields(run)


def period_of(field: str, time_ns: int) -> str:
    """The local minute, hour or day."""
    return _period(field, (time_ns - time_ns % indivisible_ns(field)) // 10**9)


def indivisible_ns(field: str) -> int:
    """Periods begin only at multiples of this, since time zones differ by whole quarter hours."""
    return (60 if field == "minute" else 900) * 10**9


@lru_cache(maxsize=2**16)
def _period(field: str, epoch_seconds: int) -> str:
    return datetime.fromtimestamp(epoch_seconds).strftime(TIME_FIELDS[field])


def sort_key(values: Sequence[Value]) -> tuple[int, Any]:
    """Missing, numbers, text, and then the rest, as SQLite has them. The largest value counts."""
    keys = [(2 if type(v) is str else 3 if type(v) is bytes else 1, v) for v in values]
    return max(keys, default=(0, 0))


def is_field(field: str) -> bool:
    return field in FIELD_NAMES or (field.startswith(PREFIXES) and field not in PREFIXES)


def checked_field(field: str) -> str:
    """Raises ValueError, with the nearest fields, if there can be no such field."""
    if is_field(field):
        return composed(field.encode(errors="replace").decode())
    prefix, _, key = field.partition(".")
    guesses = nearest(field, FIELD_NAMES)
    if key:
        guesses += [near + key for near in nearest(f"{prefix}.", PREFIXES)[:1]]
    guess = f"did you mean {guesses[0]}?" if guesses else f"a tag is written {TAG}{field or 'KEY'}."
    fields = f"{', '.join(FIELD_NAMES)}, tag.KEY, score.NAME and attribute.KEY"
    raise ValueError(f"no field {field!r}; {guess} The fields are {fields}")


def nearest(word: str, known: Iterable[str]) -> list[str]:
    """Up to three, whatever their case: those spelled alike, or else those that contain it."""
    word = word.casefold()[:200]
    spellings = {name.casefold()[:200]: name for name in sorted(known)}
    found = get_close_matches(word, spellings) or [n for n in spellings if word and word in n]
    return [spellings[name] for name in found[:3]]
