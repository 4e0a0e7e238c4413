"""Messages and other content, laid out for a person to read."""

import json
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from click import style

from graphagent_trace._content import Entry, Transcript, readable

from .._terminal import printable
from .._words import counted

MOST_CONVERSATIONS = 5
MOST_TURNS = 40
MOST_LINES = 8

_ROLE_COLOURS = {"system": "magenta", "user": "cyan", "assistant": "green", "tool": "yellow"}
_INDENT = "    "


def conversation_lines(found: list[Transcript], width: int, everything: bool) -> Iterator[str]:
    """Unless ``everything`` is asked for, history and the middle of long things are left out."""
    for number, transcript in enumerate(found if everything else found[:MOST_CONVERSATIONS], 1):
        title = "Conversation" + (f" {number} of {len(found)}" if len(found) > 1 else "")
        yield from [""] * (number > 1)
        yield style(title, bold=True) + ("" if transcript.calls else "  no model call was recorded")
        entries = [each for each in transcript.entries if everything or each.kind != "history"]
        if history := len(transcript.entries) - len(entries):
            folded = f"  … history: {counted(history, 'message')} from before this run; see --all"
            yield style(folded, dim=True)
        last = len(entries) - MOST_TURNS * 3 // 4
        gap = range(0) if everything else range(MOST_TURNS // 4, last)
        for position, entry in enumerate(entries):
            if position not in gap:
                message = readable(entry.turn.message)
                yield from message_lines(message, _whence(entry), width, everything)
            elif position == gap.start:
                yield style(f"  … {counted(len(gap), 'more message')}; see --all", dim=True)
    if not everything and len(found) > MOST_CONVERSATIONS:
        yield style(f"… and {len(found) - MOST_CONVERSATIONS:,} more; see --all", dim=True)


def _whence(entry: Entry) -> str:
    if entry.own_step is None:
        return "history" if entry.kind == "history" else ""
    return f"step {entry.own_step.id}" + ", in no message" * (entry.kind == "tool")


def message_lines(message: dict[str, Any], where: str, width: int, whole: bool) -> Iterator[str]:
    role = str(message["role"])
    heading = style(printable(role), _ROLE_COLOURS.get(role))
    yield f"  {heading}  {style(where, dim=True)}" if where else f"  {heading}"
    for part in message["parts"]:
        lines = wrapped(_part_text(part), width)
        yield from lines if whole else _first_lines(lines)


def wrapped(text: str, width: int) -> Iterator[str]:
    """Indented, so that no line of users' text can pass for one of ours."""
    for line in text.splitlines():
        safe = printable(line.expandtabs(4))
        # In slices, since wrapping one long word takes quadratic time.
        for start in range(0, len(safe) or 1, 10_000):
            pieces = textwrap.wrap(safe[start : start + 10_000], max(width - len(_INDENT), 20))
            yield from ((_INDENT + piece).rstrip() for piece in pieces or [""])


def as_text(value: object, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def _part_text(part: dict[str, Any]) -> str:
    match part:
        case {"type": "text", "content": content}:
            return as_text(content)
        case {"type": "reasoning", "content": content}:
            return f"(reasoning) {as_text(content)}"
        case {"type": "tool_call", "name": name}:
            return f"→ {name}({as_text(part.get('arguments') or '')})"
        case {"type": "tool_call_response"}:
            return f"← {as_text(part.get('response'))}"
    return as_text(part)


def _first_lines(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines):
        if number == MOST_LINES:
            yield style(f"{_INDENT}… see --all or --step", dim=True)
            return
        yield line
