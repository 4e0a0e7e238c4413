"""The fields of a run that `--where`, `--sort` and `--by` name, and the conditions on them.

This is the only definition: a scan calls it for each run, and the index stores its values and
calls it to compare them.
"""

import json
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from functools import lru_cache
from math import isfinite
from typing import Any

from .._analysis.summary import RunSummary

Value = str | int | float | bytes
"""Text, a number, or the JSON of anything else, such as ``b"true"``. SQLite keeps them apart."""

TAG, SCORE, ATTRIBUTE = PREFIXES = "tag.", "score.", "attribute."
TIME_FIELDS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d"}
NUMBER_FIELDS = ("duration", "tokens", "cost")
STEP_FIELDS = ("node", "model", "error")
FIELD_NAMES = ("name", *NUMBER_FIELDS, "failed", *STEP_FIELDS, *TIME_FIELDS)

# A cost that leaves out an unknown model is a lower bound: it can exceed a sum, but no more.
WHOLE_COST = "whole_cost"

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"([^=!<>]+)(!=|<=|>=|==?|<|>)(.*)", re.DOTALL)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_CONSTANTS = {"true": b"true", "false": b"false", "none": b"null"}
_TRUTHS: dict[Value, int] = {b"true": 1, b"false": 0}


def value_of(plain: Any) -> Value:
    if type(plain) is str or (type(plain) in (int, float) and abs(plain) < 2**63):
        return plain  # type: ignore[no-any-return]
    return json.dumps(plain, ensure_ascii=False, default=str).encode(errors="replace")


def text_of(value: Value) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _present(*values: Value | None) -> list[Value]:
    return [value for value in values if value is not None]


def _error_types(run: RunSummary) -> list[Value]:
    """A group of exceptions has all of its members' types, as well as its own."""
    types = {cause.type for cause in run.causes}
    return [*sorted(types.union(*(name.split(" + ") for name in types)))]


_VALUES: dict[str, Callable[[RunSummary], Sequence[Value]]] = {
    "name": lambda run: [run.name],
    "duration": lambda run: _present(run.duration),
    "tokens": lambda run: [value_of(run.spend.tokens)] if run.calls else [],
    "cost": lambda run: _present(run.spend.known_cost),
    WHOLE_COST: lambda run: _present(run.spend.whole_cost),
    "failed": lambda run: [b"true" if run.failed else b"false"],
    "node": lambda run: run.nodes,
    "model": lambda run: sorted({calls.model for calls in run.calls if calls.model}),
    "error": _error_types,
}


def values_of(field: str, run: RunSummary) -> Sequence[Value]:
    """Several for a field of steps; none where it is missing. Attributes are not in a summary."""
    if field in _VALUES:
        return _VALUES[field](run)
    if field in TIME_FIELDS:
        return [period_of(field, run.start_ns)]
    prefix, _, key = field.partition(".")
    held = run.tags if prefix == "tag" else run.scores
    return [value_of(held[key])] if key in held else []


def keyed_values(prefix: str, held: Mapping[str, Any]) -> list[tuple[str, Value]]:
    return [(f"{prefix}{key}", value_of(plain)) for key, plain in held.items()]


def period_of(field: str, time_ns: int) -> str:
    """The local hour or day. Every time zone is a whole number of quarter hours from UTC."""
    return _period(field, time_ns // (900 * 10**9))


@lru_cache(maxsize=2**16)
def _period(field: str, quarter_hour: int) -> str:
    return datetime.fromtimestamp(quarter_hour * 900).strftime(TIME_FIELDS[field])


def sort_key(values: Sequence[Value]) -> tuple[int, Any]:
    """Missing, numbers, text, and then the rest, as SQLite has them. The largest value counts."""
    keys = [(2 if type(v) is str else 3 if type(v) is bytes else 1, v) for v in values]
    return max(keys, default=(0, 0))


def checked_field(field: str) -> str:
    """Raises ValueError, with the nearest fields, if there can be no such field."""
    if field in FIELD_NAMES or (field.startswith(PREFIXES) and field not in PREFIXES):
        return field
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


def _number(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text) or not isfinite(number := float(text)):
        return None
    return int(text) if len(text) < 19 and text.lstrip("+-").isdigit() else number


class Condition:
    """``FIELD OP VALUE``. Raises ValueError for one that no run could meet.

    Attributes:
        reads: The field whose values are to be compared.
        equals: The values that ``=`` takes the text for: ``2`` is a number and text alike.
    """

    def __init__(self, field: str, op: str, text: str) -> None:
        self.field, self.op = checked_field(field), op
        self.reads = WHOLE_COST if field == "cost" and op not in (">", ">=") else field
        text = text.encode(errors="replace").decode()
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        self.text = text[1:-1] if quoted else text
        self._number = None if quoted else _number(text)
        if field in NUMBER_FIELDS:
            self._number = _amount(field, self.text)
        elif field in TIME_FIELDS:
            self.text = _iso_prefix(field, self.text)
        elif field == "failed" and self.text.lower() not in ("true", "false"):
            raise ValueError(f"failed is true or false, not {self.text!r}")
        self.equals = {text, self.text, *_present(self._number)}
        if not quoted or field == "failed":
            self.equals.add(_CONSTANTS.get(self.text.lower(), self.text.encode()))

    @staticmethod
    def parse(text: str) -> "Condition":
        parts = _CONDITION.fullmatch(text)
        if not parts or parts[3].startswith(tuple("=<>")):
            example = "as in 'cost>0.1'; OP is =, !=, <, <=, > or >="
            raise ValueError(f"{text!r} is not FIELD OP VALUE, {example}")
        return Condition(parts[1].strip(), parts[2].replace("==", "="), parts[3].strip())

    def holds(self, value: Value | None) -> bool:
        if value is None:
            return False
        if self.field in TIME_FIELDS:
            value = text_of(value)[: len(self.text)]
        if self.op not in _ORDERS:
            return (value in self.equals) == (self.op == "=")
        if self._number is None or self.field in TIME_FIELDS:
            return type(value) is str and _ORDERS[self.op](value, self.text)
        number = _number(value) if type(value) is str else _TRUTHS.get(value, value)
        return isinstance(number, int | float) and _ORDERS[self.op](number, self._number)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Condition) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.field, self.op, self.text))

    def __str__(self) -> str:
        return f"{self.field}{self.op}{self.text}"


def _amount(field: str, text: str) -> int | float:
    digits, scale = text, 1.0
    if field == "cost":
        digits = text.removeprefix("$")
    elif field == "duration" and (parts := re.fullmatch(r"([\d.]+) ?(ms|s|min|m|h)", text)):
        digits, scale = parts[1], _SECONDS[parts[2]]
    if (number := _number(digits)) is None:
        units = ", in seconds or as in 250ms" if field == "duration" else ""
        raise ValueError(f"{field} is a number{units}, not {text!r}")
    return number if scale == 1 else round(number * scale, 9)


def _iso_prefix(field: str, text: str) -> str:
    """A year, month, day or, for ``hour``, an hour."""
    prefix, form = text.replace(" ", "T"), TIME_FIELDS[field]
    for end in range(2, len(form) + 1, 3):
        try:
            if datetime.strptime(prefix, form[:end]).strftime(form[:end]) == prefix:
                return prefix
        except ValueError:
            continue
    raise ValueError(f"{field} is written like {datetime(2026, 3, 1, 9):{form}}, not {text!r}")
