"""The attributes that OpenTelemetry's SDKs give a process by themselves, which become tags."""

from collections.abc import Mapping
from typing import Any

_DETECTED = ("telemetry.", "process.", "os.", "host.", "container.", "service.instance.id")


def is_detected(tag: str) -> bool:
    """Whether it describes the SDK or the machine, and so was nobody's choice."""
    return tag.startswith(_DETECTED)


def chosen_first(tags: Mapping[str, Any]) -> dict[str, Any]:
    return dict(sorted(tags.items(), key=lambda tag: is_detected(tag[0])))
