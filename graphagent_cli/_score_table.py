"""Reads a CSV of scores, as spreadsheets save it."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from graphagent_trace._journal import Score, ScoreValue, new_score, typed_score

from ._words import counted

COLUMNS = ("trace_id", "name", "value", "run", "comment")

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\r?\n')
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<mark>[., '\u00a0\u2009\u202f\u2019])[0-9]{3}((?P=mark)[0-9]{3})*"
    r"((?!(?P=mark))[.,][0-9]+)?"
)
_FRACTION = re.compile(r"[+-]?[0-9]*(?P<mark>[.,])[0-9]+([eE][+-]?[0-9]+)?")
_MINUS_SIGN = re.compile(r"^\u2212(?=[0-9][0-9\s.,']*$)")  # as Nordic sheets write it
# A spreadsheet saves TRUE and FALSE in its own language.
_BOOLEANS = {
    **dict.fromkeys(("WAHR", "VRAI", "VERDADERO", "VERDADEIRO", "VERO", "WAAR"), True),
    **dict.fromkeys(("FALSCH", "FAUX", "FALSO", "ONWAAR"), False),
}


class DecimalMarks(NamedTuple):
    """Those that a table's other numbers show, and the usual one beside its delimiter."""

    shown: set[str]
    usual: str | None


def scores_in_table(name: str, content: bytes) -> list[Score]:
    """Raises ValueError, naming the file and the line, unless every row can be read."""
    text, first_line = _decoded(name, content), 1
    if stated := _SEPARATOR_LINE.match(text):
        delimiter, text, first_line = stated[1], text[stated.end() :], 2
    else:
        delimiter = _delimiter(text)
    rated: list[tuple[int, dict[str, str]]] = []
    columns = list(COLUMNS)
    unrated = 0
    for line, cells in _rows(name, text, delimiter, first_line):
        with _naming(name, line):
            if header := _header(cells):  # there may be a title above it, or several tables
                columns = header
                continue
            if any(cells[len(columns) :]):
                raise ValueError(
                    f"has more than {len(columns)} cells; quote text that holds {delimiter!r}"
                )
        row = dict(zip(columns, cells, strict=False))
        if row.get("value"):
            row["value"] = _MINUS_SIGN.sub("-", row["value"])
            rated.append((line, row))
        else:
            unrated += 1
    scores, marks = [], _decimal_marks((row["value"] for _, row in rated), delimiter)
    for line, row in rated:
        with _naming(name, line):
            scores.append(_score(row, marks))
    if not scores:
        raise ValueError(f"{name}: holds no rows of trace_id,name,value[,run,comment]")
    if unrated:
        warnings.warn(f"{name}: skipped {counted(unrated, 'row')} with no value", stacklevel=2)
    return scores


@contextmanager
def _naming(name: str, line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}:{line}: {error}") from None


def _decoded(name: str, content: bytes) -> str:
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{name}: is a workbook or an archive; save the sheet as CSV")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise ValueError(f"{name}: not UTF-8; save the sheet as CSV UTF-8") from None


def _delimiter(text: str) -> str:
    """That of the first line with three cells. Failing all else, it is the comma."""
    lines = re.sub(r'"[^"]*"', "", text[: 2**16]).splitlines()
    # The earliest in its line, since a comment at the end may hold the others.
    marks = (mark for line in lines for mark in re.findall("[\t;,]", line) if line.count(mark) >= 2)
    return next(marks, ",")


def _rows(name: str, text: str, delimiter: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, each with the line on which it starts."""
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = first_line
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"{name}:{line}: {error}; check its quotes") from None


def _header(cells: list[str]) -> list[str] | None:
    """The columns that a row names, or None if it is no header."""
    columns = [re.sub(r"^trace[ _-]?id$", "trace_id", cell.lower()) for cell in cells]
    if len(set(COLUMNS[:3]) & set(columns)) < 2:
        return None
    if missing := [column for column in COLUMNS[:3] if column not in columns]:
        raise ValueError(f"has no column {missing[0]!r}; expected {', '.join(COLUMNS)}")
    if repeated := [column for column in COLUMNS if columns.count(column) > 1]:
        raise ValueError(f"has the column {repeated[0]!r} twice")
    return columns


def _score(row: dict[str, str], marks: DecimalMarks) -> Score:
    trace_id, run = row.get("trace_id", ""), row.get("run") or None
    for given in (trace_id, run or ""):
        if _ROUNDED_ID.fullmatch(given):
            raise ValueError(f"the id {given} was rounded as a number; format its column as text")
    value = _value(row["value"], marks)
    return new_score(trace_id, row.get("name", ""), value, run, row.get("comment") or None)


def _decimal_marks(cells: Iterable[str], delimiter: str) -> DecimalMarks:
    fractions = (_FRACTION.fullmatch(cell) for cell in cells if not _EITHER_WAY.fullmatch(cell))
    shown = {fraction["mark"] for fraction in fractions if fraction}
    # Sheets that write a decimal comma part their cells by semicolons. A tab tells nothing.
    return DecimalMarks(shown, {";": ",", ",": "."}.get(delimiter))


def _value(cell: str, marks: DecimalMarks) -> ScoreValue:
    """A number as any country's spreadsheet writes it. Raises ValueError if it could be two."""
    if cell in _BOOLEANS:
        return _BOOLEANS[cell]
    if _EITHER_WAY.fullmatch(cell):
        mark = cell[-4]
        if len(marks.shown) == 1:
            cell = cell if mark in marks.shown else cell.replace(mark, "")
        elif marks.shown or mark != marks.usual:
            whole, fraction = cell.replace(mark, ""), cell + "0"
            raise ValueError(f"{cell} may be thousands or a fraction; write {whole} or {fraction}")
    elif grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped["mark"], "")
    if _FRACTION.fullmatch(cell):
        cell = cell.replace(",", ".")
    return typed_score(cell)
