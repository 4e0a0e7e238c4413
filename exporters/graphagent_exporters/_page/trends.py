"""Runs grouped by a field over time, and which two groups are most worth comparing."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from graphagent_trace._query import SCORE, TAG, TIME_FIELDS, RunGroup, period_of
from graphagent_trace._schema import is_detected

from .text import plain

MAX_GROUPS = 100
MAX_PERIODS = 400
MAX_TAGS_TRIED = 6

_VERSION = re.compile("version|release|commit|build|variant|prompt|experiment|model", re.IGNORECASE)
_HOUR_NS = 3600 * 10**9


def is_version(field: str) -> bool:
    return _is_chosen_tag(field) and bool(_VERSION.search(field))


def _is_chosen_tag(field: str) -> bool:
    return field.startswith(TAG) and not is_detected(field.removeprefix(TAG))


def may_part_sides(field: str) -> bool:
    """Whether its values are worth offering as the sides of a comparison."""
    return _is_chosen_tag(field) and not field.endswith(".id")


def grouping_fields(fields: Iterable[str]) -> list[str]:
    """Those to offer, the likeliest first."""
    keyed = sorted(field for field in fields if field.startswith((TAG, SCORE)))
    last = [field for field in keyed if field.startswith(TAG) and not may_part_sides(field)]
    usual = [*filter(is_version, keyed), "name", "model", "error", *reversed(TIME_FIELDS)]
    return list(dict.fromkeys([*usual, *(field for field in keyed if field not in last), *last]))


def usual_period(span_ns: int) -> str:
    return "minute" if span_ns < 2 * _HOUR_NS else "hour" if span_ns < 96 * _HOUR_NS else "day"


def trends_view(groups: list[RunGroup], field: str, period: str) -> dict[str, Any]:
    """Of too many versions or periods, the newest stay; of other groups, the costliest."""
    if is_version(field):
        groups = sorted(groups, key=lambda group: -group.first_start_ns)
    shown = groups[-MAX_PERIODS:] if field in TIME_FIELDS else groups[:MAX_GROUPS]
    return {
        "field": field,
        "period": period,
        "isVersion": is_version(field),
        "zone": _local_zone(),
        "count": len(groups),
        "isCutShort": any(len(group.trend) > MAX_PERIODS for group in shown),
        "groups": [
            plain(replace(group, trend=group.trend[-MAX_PERIODS:]))
            | {"firstSeen": period_of("minute", group.first_start_ns)}
            for group in shown
        ],
    }


def likely_sides(fields: Iterable[str], groups_by: Callable[[str], list[RunGroup]]) -> list[str]:
    """The values of the likeliest tag that has several, or else the days; the newest last."""
    tags = list(filter(may_part_sides, grouping_fields(fields)))
    for field in (*tags[:MAX_TAGS_TRIED], "day"):
        groups = sorted(groups_by(field), key=lambda group: group.first_start_ns)
        sides = [equal_to(field, group.value) for group in groups if group.value is not None]
        if len(sides) > 1:
            return sides[-MAX_GROUPS:]
    return []


def equal_to(field: str, value: str) -> str:
    """``FIELD=VALUE``, with quotes round a value that would otherwise be misread."""
    return f'{field}="{value}"' if re.search(r"""^[\s"'=<>]|\s$""", value) else f"{field}={value}"


def _local_zone() -> str:
    now = datetime.now().astimezone()
    offset = f"{now:%z}"
    return "UTC" if offset == "+0000" else f"{now:%Z}, UTC{offset[:3]}:{offset[3:5]}"
