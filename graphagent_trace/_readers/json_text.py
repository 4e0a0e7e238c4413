"""Finds the JSON documents in a file's text."""

import re

import msgspec

from .files import TraceFile, cause_of

_TEXTS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_MANY_OBJECTS = 100_000
_LEAST_BYTES_AN_OBJECT = 8

# Where to start afresh after damage: an indented document, or else a line that is not indented.
_PART = re.compile(rb"^(?:[{\[]\r?\n(?:[ \t].*+\n)*+[}\]]|\S.*+)", re.MULTILINE)
_SPACE = re.compile(rb"\s*")
_split = msgspec.json.Decoder(msgspec.Raw).decode_lines


def refuse_tiny_objects(content: bytes) -> None:
    """Raises ValueError if decoding would take far more memory than the text does."""
    if _is_dense(content, len(content)) and _is_dense(_TEXTS.sub(b"", content), len(content)):
        raise ValueError("the JSON is mostly empty objects, which no trace is")


def _is_dense(content: bytes, size: int) -> bool:
    """An object takes up to a hundred bytes of memory, however few it has in the file."""
    return content.count(b"{") > max(_MANY_OBJECTS, size // _LEAST_BYTES_AN_OBJECT)


def json_documents(file: TraceFile, content: bytes) -> list[tuple[int, int]]:
    """Where each document starts and ends. One that is not listed has been reported."""
    try:
        return _places(content, 0, len(content))
    except (ValueError, RecursionError) as error:
        at_byte = re.search(r" \(byte (\d+)\)", str(error))
        cause = cause_of(error).replace(at_byte[0], "") if at_byte else cause_of(error)
        line = content.count(b"\n", 0, int(at_byte[1]) if at_byte else len(content.rstrip())) + 1
    if whole_lines := _sound_places(content, 0, content.rfind(b"\n") + 1):
        file.warn(f"{file.name}:{line}: skipped a torn last line")
        return whole_lines
    file.damaged(cause, line)
    sound: list[tuple[int, int]] = []
    lines = LineNumbers(content)
    for part in _PART.finditer(content):
        start, end = part.span()
        if places := _sound_places(content, start, end):
            sound += places
        elif sound and lines.at(start) > line:
            file.damaged("JSON is malformed", lines.at(start))
    return sound


def _places(content: bytes, start: int, end: int) -> list[tuple[int, int]]:
    places = []
    for document in _split(memoryview(content)[start:end]):
        start = _SPACE.match(content, start).end()  # type: ignore[union-attr]  # it always matches
        places.append((start, start + len(document)))
        start += len(document)
    return places


def _sound_places(content: bytes, start: int, end: int) -> list[tuple[int, int]]:
    try:
        return _places(content, start, end)
    except (ValueError, RecursionError):
        return []


class LineNumbers:
    """The lines of rising offsets, counted once however many are asked for."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._offset = 0
        self._line = 1

    def at(self, offset: int) -> int:
        self._line += self._content.count(b"\n", self._offset, offset)
        self._offset = offset
        return self._line
