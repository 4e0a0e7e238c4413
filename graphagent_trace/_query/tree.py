"""What a query asks of a run, as a tree of tests. `passes` and `sql.py` are its two meanings."""

import operator
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct

from .fields import Value, number_of

Order = Literal["<", "<=", ">", ">="]
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Among(Struct, frozen=True):
    """A value that is one of these or, if ``negated``, none of them."""

    values: frozenset[Value]
    negated: bool = False


class NumberIs(Struct, frozen=True):
    """A value whose `number_of` stands so to ``number``."""

    order: Order
    number: int | float


class TextIs(Struct, frozen=True):
    """Text that stands so to ``text``, by code points."""

    order: Order
    text: str


ValueTest = Among | NumberIs | TextIs


class Has(Struct, frozen=True):
    """A run with a value of the field that passes ``test``; without a test, with any value."""

    field: str
    test: ValueTest | None = None


class Started(Struct, frozen=True):
    """A run whose start stands so to a time."""

    order: Order
    time_ns: int


class IdStarts(Struct, frozen=True):
    prefix: str


class Not(Struct, frozen=True):
    part: "Test"


class AllOf(Struct, frozen=True):
    parts: "tuple[Test, ...]"


class AnyOf(Struct, frozen=True):
    parts: "tuple[Test, ...]"


Test = Has | Started | IdStarts | Not | AllOf | AnyOf
Values = Callable[[str], Sequence[Value]]


def passes(test: Test, run_id: str, start_ns: int, values: Values) -> bool:
    """Whether a run passes, given a function from a field to its values."""
    match test:
        case Has(field, value_test):
            return any(_value_passes(value_test, value) for value in values(field))
        case Started(order, time_ns):
            return bool(ORDERS[order](start_ns, time_ns))
        case IdStarts(prefix):
            return run_id.startswith(prefix)
        case Not(part):
            return not passes(part, run_id, start_ns, values)
        case AllOf(parts):
            return all(passes(part, run_id, start_ns, values) for part in parts)
        case AnyOf(parts):
            return any(passes(part, run_id, start_ns, values) for part in parts)


def _value_passes(test: ValueTest | None, value: Value) -> bool:
    match test:
        case None:
            return True
        case Among(values, negated):
            return (value in values) != negated
        case NumberIs(order, number):
            return (own := number_of(value)) is not None and ORDERS[order](own, number)
        case TextIs(order, text):
            return type(value) is str and ORDERS[order](value, text)
