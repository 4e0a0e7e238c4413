"""What may have been mistyped, when a query finds no run."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from .conditions import Condition
from .fields import NUMBER_COLUMNS, PREFIXES, nearest

MOST_SUGGESTIONS = 10_000


def hints_for(
    unmet: Iterable[Condition], fields: Iterable[str], values: Callable[[str], Iterable[str]]
) -> list[str]:
    """For each condition that no run meets, the nearest of the fields or values that runs have."""
    hints, fields = [], set(fields)
    for condition in unmet:
        field = condition.field
        known = set(islice(values(field), MOST_SUGGESTIONS))
        if not known:
            hints.append(missing_field_hint(field, fields))
        elif condition.op == "=" and field not in (*NUMBER_COLUMNS, "failed"):
            hints.append(f"no run has {condition}{_offer(nearest(condition.text, known), known)}")
    return hints


def missing_field_hint(field: str, fields: Iterable[str]) -> str:
    if not field.startswith(PREFIXES):
        return f"no run has {field}"
    # Keys are compared without their prefixes, which would make all of them look alike.
    others = {other for other in fields if other != field}
    keys = nearest(field.partition(".")[2], {other.partition(".")[2] for other in others})
    near = [other for key in keys for other in sorted(others) if other.partition(".")[2] == key]
    return f"no run has {field}{_offer(near, others)}"


def _offer(near: Sequence[str], known: set[str]) -> str:
    if near:
        return f" (nearest: {', '.join(name[:80] for name in near)})"
    shown = ", ".join(name[:80] for name in sorted(known)[:5]) + ", …" * (len(known) > 5)
    return f" (found: {shown})" if known else ""
