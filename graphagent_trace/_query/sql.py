"""Compiles a tree of tests to SQL. Users' text is only ever a bound parameter.

The table of runs has the columns ``run`` and ``start_ns``, and one for each of `NUMBER_COLUMNS`,
which may be NULL. How the values of other fields are stored is up to each database.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection

from .fields import NUMBER_COLUMNS, Value
from .tree import (
    AllOf,
    Among,
    AnyOf,
    Has,
    IdStarts,
    Not,
    NumberIs,
    Order,
    Started,
    Test,
    TextIs,
    ValueTest,
)

_LAST_CHARACTER = "\U0010ffff"


class SqlCompiler(ABC):
    """Makes the conditions of one statement, and gathers its parameters."""

    @abstractmethod
    def bind(self, value: Value) -> str:
        """Keeps a parameter, and gives its placeholder."""

    @abstractmethod
    def some_value(self, field: str, condition: str) -> str:
        """That one of a run's values meets ``condition``, where ``number`` is its `number_of`."""

    @abstractmethod
    def value_among(self, values: Collection[Value]) -> str:
        """A condition for `some_value`. Text never equals a number, or JSON."""

    @abstractmethod
    def text_is(self, order: Order, text: str) -> str:
        """A condition for `some_value`, which only text meets."""

    def compile(self, test: Test) -> str:
        """A condition that is never NULL."""
        match test:
            case Has(field, value_test) if field in NUMBER_COLUMNS:
                return f"({field} IS NOT NULL AND {self._of_column(field, value_test)})"
            case Has(field, value_test):
                return self.some_value(field, self._of_value(value_test))
            case Started(order, time_ns):
                return f"start_ns {order} {self.bind(min(max(time_ns, -1), 2**63 - 1))}"
            case IdStarts(prefix):
                return f"run BETWEEN {self.bind(prefix)} AND {self.bind(prefix + _LAST_CHARACTER)}"
            case Not(part):
                return f"NOT ({self.compile(part)})"
            case AllOf(parts):
                return f"({' AND '.join(map(self.compile, parts)) or '1'})"
            case AnyOf(parts):
                return f"({' OR '.join(map(self.compile, parts)) or '0'})"

    def _of_value(self, test: ValueTest | None) -> str:
        match test:
            case None:
                return "1"
            case Among(values, negated):
                return f"{'NOT ' * negated}({self.value_among(values)})"
            case NumberIs(order, number):
                return f"number IS NOT NULL AND number {order} {self.bind(number)}"
            case TextIs(order, text):
                return self.text_is(order, text)

    def _of_column(self, column: str, test: ValueTest | None) -> str:
        match test:
            case None:
                return "1"
            case Among(values, negated):
                numbers = (value for value in values if isinstance(value, int | float))
                equal = " OR ".join(f"{column} = {self.bind(number)}" for number in numbers)
                return f"{'NOT ' * negated}({equal or '0'})"
            case NumberIs(order, number):
                return f"{column} {order} {self.bind(number)}"
            case TextIs():
                return "0"
