"""Turns ``FIELD OP VALUE``, as a person writes it, into a test."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import cast

from .fields import (
    NUMBER_COLUMNS,
    TIME_FIELDS,
    WHOLE_OF,
    Value,
    checked_field,
    composed,
    number_of,
)
from .tree import ORDERS, AllOf, Among, AnyOf, Has, Not, NumberIs, Order, Started, Test, TextIs

CONDITION = re.compile(r"([^=!<>]+)(!=|<=|>=|==?|<|>)(.*)", re.DOTALL)
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_CONSTANTS = {"true": b"true", "false": b"false", "none": b"null"}


def storable(text: str) -> str:
    """A command's arguments need not be UTF-8."""
    return text.encode(errors="replace").decode()


class Condition:
    """``FIELD OP VALUE``. Raises ValueError for one that no run could meet."""

    def __init__(self, field: str, op: str, text: str) -> None:
        self.field, self.op = checked_field(field), op
        typed = composed(storable(text))
        quoted = len(typed) > 1 and typed[0] == typed[-1] and typed[0] in "'\""
        self.text = typed[1:-1] if quoted else typed
        self.test: Test
        if field in TIME_FIELDS:
            self.test = _time_test(op, _periods(field, self.text))
            return
        if field == "failed" and self.text.lower() not in ("true", "false"):
            raise ValueError(f"failed is true or false, not {self.text!r}")
        number = None if quoted else number_of(typed)
        if field in NUMBER_COLUMNS:
            number = _amount(field, self.text)
        reads = self.field if op in (">", ">=") else WHOLE_OF.get(field, self.field)
        if op in ORDERS:
            order = cast(Order, op)
            test = TextIs(order, self.text) if number is None else NumberIs(order, number)
            self.test = Has(reads, test)
            return
        equal: set[Value] = {typed, self.text} if number is None else {typed, self.text, number}
        if not quoted or field == "failed":
            equal.add(_CONSTANTS.get(self.text.lower(), self.text.encode()))
        self.test = Has(reads, Among(frozenset(equal), negated=op == "!="))

    @staticmethod
    def parse(text: str) -> "Condition":
        parts = CONDITION.fullmatch(text)
        if not parts or parts[3].startswith(tuple("=<>")):
            example = "as in 'cost>0.1'; OP is =, !=, <, <=, > or >="
            raise ValueError(f"{text!r} is not FIELD OP VALUE, {example}")
        return Condition(parts[1].strip(), parts[2].replace("==", "="), parts[3].strip())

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
    if (number := number_of(digits)) is None:
        units = ", in seconds or as in 250ms" if field == "duration" else ""
        raise ValueError(f"{field} is a number{units}, not {text!r}")
    return number if scale == 1 else round(number * scale, 9)


def _periods(field: str, text: str) -> list[tuple[int, int]]:
    """The start and end of a local year, month, day, hour or minute, in epoch nanoseconds.

    There are two of a minute that comes again when the clocks go back.
    """
    prefix, whole_form = text.replace(" ", "T"), TIME_FIELDS[field]
    for form in (whole_form[:end] for end in range(2, len(whole_form) + 1, 3)):
        with suppress(ValueError, OverflowError, OSError):
            start = datetime.strptime(prefix, form)
            if start.strftime(form) != prefix:
                continue
            if form.endswith("%M"):
                starts = sorted({_epoch_ns(start.replace(fold=fold)) for fold in (0, 1)})
                return [(start_ns, start_ns + 60 * 10**9) for start_ns in starts]
            longest = timedelta(hours={"Y": 366 * 24, "m": 31 * 24, "d": 24, "H": 1}[form[-1]])
            end = datetime.strptime((start + longest).strftime(form), form)
            return [(_epoch_ns(start), _epoch_ns(end))]
    example = datetime(2026, 3, 1, 9, 30).strftime(whole_form)
    raise ValueError(f"{field} is written like {example}, not {text!r}")


def _epoch_ns(local: datetime) -> int:
    return int(local.timestamp()) * 10**9


def _time_test(op: str, periods: list[tuple[int, int]]) -> Test:
    within = AnyOf(
        tuple(AllOf((Started(">=", start), Started("<", end))) for start, end in periods)
    )
    first_ns, last_ns = periods[0][0], periods[-1][1]
    tests: dict[str, Test] = {
        "=": within,
        "!=": Not(within),
        "<": Started("<", first_ns),
        ">=": Started(">=", first_ns),
        "<=": Started("<", last_ns),
        ">": Started(">=", last_ns),
    }
    return tests[op]
