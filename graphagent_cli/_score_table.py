"""Reads a CSV of scores, as spreadsheets save it."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterator

from graphagent_trace._journal.scores import Score, ScoreValue, new_score, typed_score

from ._words import counted

COLUMNS = ("trace_id", "name", "value", "run", "comment")

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\r?\n')
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+")


def scores_in_table(name: str, content: bytes) -> list[Score]:
    """Raises ValueError, naming the file and the line, unless every row can be read."""
    text, first_line = _decoded(name, content), 1
    if stated := _SEPARATOR_LINE.match(text):
        delimiter, text, first_line = stated[1], text[stated.end() :], 2
    else:
        delimiter = _delimiter(text)
    scores: list[Score] = []
    columns = list(COLUMNS)
    unrated = 0
    for line, cells in _rows(name, text, delimiter, first_line):
        try:
            if header := _header(cells):  # there may be a title above it, or several tables
                columns = header
                continue
            if any(cells[len(columns) :]):
                raise ValueError(
                    f"has more than {len(columns)} cells; quote text that holds {delimiter!r}"
                )
            row = dict(zip(columns, cells, strict=False))
            if row.get("value"):
                scores.append(_score(row, delimiter))
            else:
                unrated += 1
        except ValueError as error:
            raise ValueError(f"{name}:{line}: {error}") from None
    if not scores:
        raise ValueError(f"{name}: holds no rows of trace_id,name,value[,run,comment]")
    if unrated:
        warnings.warn(f"{name}: skipped {counted(unrated, 'row')} with no value", stacklevel=2)
    return scores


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


def _score(row: dict[str, str], delimiter: str) -> Score:
    trace_id, run = row.get("trace_id", ""), row.get("run") or None
    for given in (trace_id, run or ""):
        if _ROUNDED_ID.fullmatch(given):
            raise ValueError(f"the id {given} was rounded as a number; format its column as text")
    value = _value(row["value"], delimiter)
    return new_score(trace_id, row.get("name", ""), value, run, row.get("comment") or None)


def _value(cell: str, delimiter: str) -> ScoreValue:
    """Many countries' spreadsheets write a decimal comma, and then part cells by semicolons."""
    if not re.fullmatch(r"[+-]?[0-9]+,[0-9]+([eE][+-]?[0-9]+)?", cell):
        return typed_score(cell)
    if delimiter != ";" and re.fullmatch(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}", cell):
        raise ValueError(f"{cell} may be thousands or a fraction; write it without a comma")
    return typed_score(cell.replace(",", "."))
