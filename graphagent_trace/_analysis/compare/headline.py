"""A comparison of two sets of runs in a few sentences. What got worse comes first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..._model.wording import counted, format_duration
from .measures import Side

if TYPE_CHECKING:
    from .diff import Change

_MOST_NAMED = 3


def headline(changes: Sequence[Change], old: Side, new: Side, *, tested: bool) -> str:
    new_failures = _new_failures(old, new)
    sentences = [_verdict(changes, tested=tested), *_more_failures(changes), new_failures]
    timed = [change for change in changes if change.node is not None and change.latency_effect]
    if any(change.regression for change in changes):
        timed = [change for change in timed if change.regression and change.latency_effect > 0]
    if timed and tested:
        sentences.append(_largest_effect(timed))
    return " ".join(filter(None, sentences))


def _verdict(changes: Sequence[Change], *, tested: bool) -> str:
    if not changes:
        return "No change beyond noise." if tested else "No difference."
    if not tested:
        return f"{counted(len(changes), 'difference')}, untested."
    if any(change.regression for change in changes):
        return f"{counted(len(changes), 'change')}, with a regression."
    beyond = any(change.kind in ("cost", "score") for change in changes)
    return f"{counted(len(changes), 'change')}, no regression{' in time or failures' * beyond}."


def _more_failures(changes: Sequence[Change]) -> Iterator[str]:
    worse = [change for change in changes if change.regression and change.kind == "failures"]
    for change in worse[:_MOST_NAMED]:
        who = "More runs fail" if change.node is None else f"{_name(change)} fails more"
        yield f"{who}: {change.before:.1%} → {change.after:.1%}."


def _new_failures(old: Side, new: Side) -> str:
    """Named even if they are too few to be told from chance."""
    fresh = [item for item in new.fatal_errors.most_common() if item[0] not in old.fatal_errors]
    named = [
        f"{error} in {node} ({counted(runs, 'run')})" for (node, error), runs in fresh[:_MOST_NAMED]
    ]
    more = f", and {len(fresh) - len(named):,} more" * (len(fresh) > len(named))
    return f"New failures: {', '.join(named)}{more}." if named else ""


def _largest_effect(timed: Sequence[Change]) -> str:
    chief = max(timed, key=lambda change: (abs(change.latency_effect), change.source is None))
    time = format_duration(abs(chief.latency_effect))
    if chief.latency_effect > 0:
        return f"The largest slowdown is from {_name(chief)}, which adds {time} to the mean run."
    return f"The largest gain is from {_name(chief)}, which takes {time} off the mean run."


def _name(change: Change) -> str:
    return f"{change.service}:{change.node}" if change.service else str(change.node)
