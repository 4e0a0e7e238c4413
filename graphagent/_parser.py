"""Parses an expression, and checks all of it."""

from __future__ import annotations

import re
from functools import lru_cache

from ._cycles import Certainty
from ._errors import CycleError, FlowError
from ._plain import plain_text

MAX_BYTES = 2**20
MAX_NESTING = 100
_LONGEST_CACHED = 4096

_TOKEN = r"(?P<name>[^\s()<>?|&]+)|>>|[?|&()]|<\s*(?P<rounds>[+-]?[0-9]+)\s*>|(?P<stray>[<>])"
_RANK = {">": 1, "?": 2, "|": 2, "&": 3, "<": 4}  # by an operator's first character

LINKS = {">>": ("next", None), "?": ("success", True), "|": ("failure", False)}
"""For each operator of a chain: the via of what it starts, and the result that it needs."""


class Row:
    """Operands with an operator between each two: flat, so that length needs no recursion.

    ``kind`` is "chain", "parallel" or "loop". A loop's operators are its counts.
    """

    def __init__(self, kind: str, first: Tree) -> None:
        self.kind = kind
        self.operands = [first]
        self.operators: list[str] = []


Tree = str | Row
Parsed = tuple[Tree, dict[str, int]]
"""A checked expression, and the offset at which each name first stands."""


def parse(expr: str) -> Parsed:
    if not isinstance(expr, str):
        raise TypeError(f'expr must be str, as in "a >> b" with quotes, not {type(expr).__name__}')
    return _parse_short(expr) if len(expr) <= _LONGEST_CACHED else _parse_long(expr)


def _parse(expr: str) -> Parsed:
    if len(expr) > MAX_BYTES or len(expr.encode(errors="replace")) > MAX_BYTES:
        raise FlowError("Expression is longer than the limit of 1 MB")
    if not expr.strip():
        raise FlowError("Expression cannot be empty")
    return _Parser(expr).parse()


# Two caches, so that memory stays small even when every expression is a huge one.
_parse_short = lru_cache(maxsize=256)(_parse)
_parse_long = lru_cache(maxsize=4)(_parse)


def point_at(expr: str, offset: int, problem: str, advice: str = "") -> str:
    """A message with the column, and a caret under that place in the expression."""
    start = max(0, offset - 40)
    shown = "".join(c if c.isprintable() else " " for c in expr[start : offset + 40])
    caret = " " * (offset - start) + "^"
    return f"{problem} at column {offset + 1}{advice and '. '}{advice}\n  {shown}\n  {caret}"


class _Parser:
    """Operator precedence on two stacks: the pieces so far, and the operators between them."""

    def __init__(self, expr: str) -> None:
        self.expr = expr
        self.pieces: list[tuple[Tree, Certainty]] = []
        self.operators: list[re.Match[str]] = []
        self.open_offsets: list[int] = []

    def parse(self) -> Parsed:
        wants_operand = True
        for token in re.finditer(_TOKEN, self.expr):
            if token["stray"]:
                advice = "The operators are >>, ?, |, & and <N>, with N a whole number"
                raise self._error(token.start(), f"Unexpected {token[0]!r}", advice)
            if token[0] == ")" and not self.open_offsets:
                raise self._error(token.start(), "Unmatched closing parenthesis")
            wants_operand = self._operand(token) if wants_operand else self._operator(token)
        if self.open_offsets:
            raise self._error(self.open_offsets[-1], "Unmatched opening parenthesis")
        if wants_operand:
            last = self.operators[-1]
            raise self._error(last.start(), f"Expected a node name after {last[0]!r}")
        self._reduce(1)
        tree, certainty = self.pieces[0]
        return tree, certainty.offsets

    def _operand(self, token: re.Match[str]) -> bool:
        """Returns whether an operand is still wanted."""
        text, offset = token[0], token.start()
        if token["name"]:
            self.pieces.append((text, Certainty(text, offset)))
            return False
        if text == ")" and self.operators[-1][0] == "(":
            raise self._error(offset, "Parentheses cannot be empty")
        if text != "(":
            raise self._error(offset, f"Expected a node name before {text!r}")
        if len(self.open_offsets) == MAX_NESTING:
            raise self._error(offset, f"Nesting is deeper than the limit of {MAX_NESTING} levels")
        self.open_offsets.append(offset)
        self.operators.append(token)
        return True

    def _operator(self, token: re.Match[str]) -> bool:
        """Returns whether an operand is wanted next."""
        text = token[0]
        if token["name"] or text == "(":
            problem = f"Expected an operator before {plain_text(text, 80)!r}"
            raise self._error(token.start(), problem, "Two names need one between them")
        if text == ")":
            self._reduce(1)
            self.operators.pop()
            self.open_offsets.pop()
            return False
        if rounds := token["rounds"]:
            if len(rounds) > 18:
                raise self._error(token.start(), "Loop count must have at most 18 digits")
            if int(rounds) <= 0:
                raise self._error(token.start(), "Loop count must be > 0")
        self._reduce(_RANK[text[0]])
        self.operators.append(token)
        return True

    def _reduce(self, rank: int) -> None:
        """Apply the waiting operators that bind at least as tightly as ``rank``."""
        while self.operators and _RANK.get(self.operators[-1][0][0], 0) >= rank:
            operator = self.operators.pop()
            right, later = self.pieces.pop()
            left, known = self.pieces.pop()
            if operator[0] == "&":
                kind = "parallel"
                known.beside(later)
            elif operator["rounds"]:
                kind = "loop"
                self._follow(known, later, None)
            else:
                kind = "chain"
                self._follow(known, later, LINKS[operator[0]][1])
            row = left if isinstance(left, Row) and left.kind == kind else Row(kind, left)
            row.operands.append(right)
            row.operators.append(operator["rounds"] or operator[0])
            self.pieces.append((row, known))

    def _follow(self, known: Certainty, later: Certainty, condition: bool | None) -> None:
        if name := known.repeated(later, condition):
            problem = f"Cycle detected: {plain_text(name, 80)!r} has already run"
            advice = "To repeat nodes, use a <N> b or a Graph"
            raise CycleError(point_at(self.expr, later.offsets[name], problem, advice))
        known.then(later, condition)

    def _error(self, offset: int, problem: str, advice: str = "") -> FlowError:
        return FlowError(point_at(self.expr, offset, problem, advice))
