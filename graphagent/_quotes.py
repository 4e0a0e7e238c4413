"""A parser's or a validator's error quotes its input, which is content: often a model's answer."""

import re
from collections.abc import Mapping

NOT_RECORDED = "[its input is content, and was not recorded]"

_QUOTING_TYPE = re.compile(
    r"(?:Pars(?:e|er|ing)|Schema|Scanner|Syntax|ToolRetry|InstructorRetry)(?:Error|Exception)\b"
    r"|ValidationError|ModelBehavior|OutputParser|Refusal"
)
# How messages that go on to quote begin, where the type is as common as ValueError.
_QUOTING_START = re.compile(
    r"invalid literal for int|could not convert string to float|Invalid isoformat string"
    r"|Invalid literal for Fraction|time data|unconverted data remains"
    r"|(?i:(?:could not|couldn't|failed to|unable to|cannot) (?:parse|extract|decode)|invalid json)"
    r"|\d+ validation errors? for \S+"
)
_QUOTING_INSIDE = re.compile(
    r"input_value=|failed_generation|Invalid json|' is not a valid [A-Z]"
    r"|does not appear to be an IP"
    r"""|['"]input['"]: |Invalid value at '"""  # as model servers refuse a request
)
_ERROR_LINE = re.compile(r"[ |]*([A-Za-z_][\w.<>]*)(?:: (.*))?")
_FRAME = re.compile(r'[ |]*File "(<?)[^"]*", line \d+, in ')
_LINKS = ("Traceback (most recent", "During handling of the above", "The above exception was")
# Pydantic gives each field a line, and then one that says what is wrong with it.
_WRONG_FIELD = re.compile(r"^([\w.]{1,80})\n  [^\n]*? \[type=(\w+), input_value=", re.MULTILINE)


def without_quoted_input(error: Mapping[str, str]) -> Mapping[str, str]:
    """The same error or, if it or a cause of it may quote an input, its types and frames alone."""
    message, stack = error.get("message", ""), error.get("stack", "")
    lines = stack.splitlines()
    causes = [(error["type"], message)]
    causes += (
        (found[1], found[2] or "") for line in lines if (found := _ERROR_LINE.fullmatch(line))
    )
    if not any(_quotes(kind, text) for kind, text in causes):
        return error
    start = _QUOTING_START.match(message)
    fields = ", ".join(f"{name}: {why}" for name, why in _WRONG_FIELD.findall(message))
    message = " ".join(filter(None, [start and start[0], fields and f"({fields})", NOT_RECORDED]))
    return {"type": error["type"], "message": message, "stack": _frames(lines)}


def _quotes(kind: str, message: str) -> bool:
    return any(
        (_QUOTING_TYPE.search(kind), _QUOTING_START.match(message), _QUOTING_INSIDE.search(message))
    )


def _frames(lines: list[str]) -> str:
    """A stack without its messages. An error that wraps another often repeats that one's."""
    kept, source_follows, type_follows = [], False, True
    for line in lines:
        frame = _FRAME.match(line)
        if frame or line.lstrip(" |+").startswith(_LINKS):
            kept.append(line)
            type_follows = True
        elif source_follows and line.lstrip("| ") and line.replace("|", " ").startswith("    "):
            kept.append(line)
        elif type_follows and (found := _ERROR_LINE.fullmatch(line)) and line[:4] != "    ":
            kept.append(found[1])
            type_follows = False
        source_follows = frame is not None and not frame[1]
    return "".join(f"{line}\n" for line in kept)
