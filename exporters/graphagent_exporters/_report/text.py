"""Traces' values as text for the page."""

import json

from jinja2.utils import htmlsafe_json_dumps

MAX_NAME = 200


def clipped(text: str, limit: int = MAX_NAME) -> str:
    """About ``limit`` characters, marked if cut. Both ends stay, as either may matter."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}…[cut]…{text[len(text) - limit // 2 :]}"


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


def script_json(value: object) -> str:
    """ASCII JSON that cannot close the script element around it."""
    return htmlsafe_json_dumps(value, separators=(",", ":"), allow_nan=False)
