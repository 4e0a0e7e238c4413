"""A run's conversations for the page, and where its tools' arguments came from."""

from itertools import islice
from typing import Any
from zlib import crc32

from graphagent_trace import Run
from graphagent_trace._content import (
    Call,
    Entry,
    meaning,
    model_calls,
    origins_by_step,
    parsed,
    parts_of,
    tool_uses,
    transcripts,
    ungrounded,
    write_effects,
)

from .text import Allowance, clipped, without_blanks

MAX_TURNS = 2000
MAX_PARTS = 200
MAX_ARGUMENTS = 200
MAX_GIST = 240


class Talk:
    """What was said in a run.

    Attributes:
        calls: The ids of the model calls. Their content is in ``conversations``, once.
        origins: By a tool's step id, ``[pointer, step, message]`` for each argument's value.
            The step is None if nothing earlier held the value.
        made_up: Each identifier that a model passed to a tool though nothing earlier held it.
        effects: As `write_effects` gives them.
        gist: As `gist_of` gives it.
        left_out: How many turns there was no room for.
    """

    def __init__(self, run: Run, allowance: Allowance) -> None:
        self._allowance = allowance
        self.conversations: list[dict[str, Any]] = []
        self.origins: dict[int, list[Any]] = {}
        self.made_up: list[dict[str, Any]] = []
        self.calls: set[int] = set()
        self.effects: dict[int, Any] = {}
        self.gist: list[str] = []
        self.left_out = 0
        if any(step.input is not None or step.output is not None for step in run.steps):
            self._read(run)

    def _read(self, run: Run) -> None:
        calls = model_calls(run)
        self.effects = write_effects(run)
        self.gist = gist_of(calls)
        uses = tool_uses(run, calls)
        self._ran = {(u.call.step.id, str(u.part.get("id"))): u.step.id for u in uses if u.step}
        room = MAX_TURNS
        for entries, made in transcripts(run):
            self.calls.update(call.step.id for call in made)
            kept = entries[:room]
            room -= len(kept)
            self.left_out += len(entries) - len(kept)
            if kept:
                turns = [self._turn(entry) for entry in kept]
                self.conversations.append({"turns": turns, **self._about(made)})

        ran = set(self._ran.values())
        tools_run = [step for step in run.steps if step.id in ran or step.operation == "tool"]
        for step_id, found in origins_by_step(run, tools_run).items():
            self.origins[step_id] = [
                [clipped(pointer), origin and origin.step.id, origin and origin.message]
                for pointer, origin in islice(found.items(), MAX_ARGUMENTS)
            ]
        self.made_up = [
            {"step": step.id, "tool": clipped(tool), "pointer": clipped(pointer), "value": value}
            for step, tool, pointer, value in ungrounded(run)[:MAX_ARGUMENTS]
        ]

    def _about(self, calls: list[Call]) -> dict[str, Any]:
        return {
            "calls": [call.step.id for call in calls[:MAX_TURNS]],
            "tools": self._allowance.data(calls[-1].tools if calls else []),
            "schema": self._allowance.data(calls[-1].output_schema if calls else None),
        }

    def _turn(self, entry: Entry) -> dict[str, Any]:
        """``key`` is the same wherever the message stands, so that history can be traced."""
        turn, message = entry.turn, entry.turn.message
        parts = [self._part(entry, part) for part in message["parts"][:MAX_PARTS]]
        if more := len(message["parts"]) - len(parts):
            parts.append({"type": "text", "content": f"…[{more:,} more parts, left out]…"})
        finish = message.get("finish_reason")
        fields = {
            "role": clipped(str(message["role"])),
            "kind": entry.kind,
            "key": crc32(ascii(meaning(message)).encode()),
            "step": entry.own_step and entry.own_step.id,
            "call": turn.call.id,
            "position": turn.position,
            "isReply": turn.is_reply,
            "finish": finish and clipped(str(finish)),
        }
        return {**without_blanks(fields), "parts": parts}

    def _part(self, entry: Entry, part: dict[str, Any]) -> dict[str, Any]:
        shown = {clipped(str(k)): self._allowance.data(value) for k, value in part.items()}
        if part["type"] == "tool_call":
            step_id = entry.turn.step.id
            asked_for = self._ran.get((step_id, str(part.get("id"))))
            shown["step"] = step_id if entry.kind == "tool" else asked_for
        return shown


def gist_of(calls: list[Call]) -> list[str]:
    """The last thing that a user said, and that a model did; empty if neither said anything."""
    asked = (said for call in calls[::-1] for said in call.prompt[::-1] if said["role"] == "user")
    answered = (said for call in calls[::-1] for said in call.answer[::-1])
    gist = []
    for messages in (asked, answered):
        texts = (part["content"] for said in messages for part in parts_of(said, "text"))
        text = next(filter(str.strip, texts), "")
        gist.append(" ".join(text[:MAX_GIST].split()) + "…" * (len(text) > MAX_GIST))
    return gist if any(gist) else []


def content_of(value: Any, allowance: Allowance) -> Any:
    """A step's input or output, opened if it is the JSON text of a list or a mapping."""
    opened = parsed(value)
    return allowance.data(opened if isinstance(opened, dict | list) else value)
