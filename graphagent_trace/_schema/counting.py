"""Counts each model call's tokens and cost once, however many spans report it.

Instrumentations repeat a call in three ways: a wrapper reports the call inside it, an agent
reports a total of its calls, and a second instrumentation reports the call beside the first.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .genai import (
    AMOUNT_NAMES,
    API,
    MODEL_NAMES,
    RESPONSE_ID,
    declared_kind,
    is_model_call,
    model_of,
)

Amounts = dict[str, Any]

_FRACTIONS = ("cost_usd", "first_token_seconds")
_TOTALS = ("input_tokens", "output_tokens")
# Anthropic's names. Its count of input leaves these tokens out.
_BESIDE_INPUT = {
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
    "cache_creation_tokens": "cache_write_tokens",
}
# The anthropic client's spans leave these tokens out of the totals.
_COMPACTION_NAMES = {ours: f"anthropic.usage.compaction.{ours}" for ours in _TOTALS}
_THEIRS = {name: ours for ours, names in AMOUNT_NAMES.items() for name in names}
_OURS = {ours: ours for ours in AMOUNT_NAMES}
_FOREIGN = _THEIRS | _OURS | _BESIDE_INPUT
_RANK = {name: rank for rank, name in enumerate(_FOREIGN)}
_USAGE_NAMES = frozenset((*_FOREIGN, *MODEL_NAMES))
_CONVENTIONAL_NAMES = frozenset(_THEIRS)
_NUMBERS = int, float
_MOST_ALIKE_AT_ONCE = 256


class Report(NamedTuple):
    """A span or a step, as far as counting needs it. ``parent`` is an earlier one's position."""

    name: str
    attributes: Mapping[str, Any]
    parent: int | None
    start_ns: int
    end_ns: int | None


def has_conventional_usage(names: Iterable[str]) -> bool:
    return not _CONVENTIONAL_NAMES.isdisjoint(names)


def annotated_usage(attributes: Mapping[str, Any]) -> Amounts:
    """The amounts that stand under our own names. Counts of tokens are rounded."""
    amounts = {}
    for name, amount in attributes.items():
        if name in _OURS and type(amount) in _NUMBERS and 0 <= amount < 2**63:
            amounts[name] = amount if type(amount) is int or name in _FRACTIONS else round(amount)
    return amounts


def own_usage(reports: Sequence[Report], *, foreign: bool) -> dict[int, Amounts]:
    """The amounts that belong to each report alone, under our names, by position.

    Amounts under our names are a step's own, unless the reports are ``foreign``: other systems use
    those names for totals too.
    """
    own: dict[int, Amounts] = {}
    by_hand = set()
    for index, report in enumerate(reports):
        if _USAGE_NAMES.isdisjoint(report.attributes):
            continue
        amounts = _reported(report.attributes, _FOREIGN if foreign else _THEIRS)
        if not foreign and (annotated := annotated_usage(report.attributes)):
            amounts |= annotated
            if not annotated.keys().isdisjoint(_TOTALS) or len(amounts) == len(annotated):
                by_hand.add(index)
        if amounts:
            own[index] = amounts
    if len(own) > 1:
        if _any_nested(reports, own):
            _subtract_nested(reports, own, by_hand)
        _drop_twins(reports, own, by_hand)
    return {index: amounts for index, amounts in own.items() if amounts}


def rename_usage(reports: Sequence[Report], *, foreign: bool) -> None:
    """Leave each span with its own usage, under our names. Attributes are changed in place."""
    own = own_usage(reports, foreign=foreign)
    names = _FOREIGN if foreign else _THEIRS
    for index, report in enumerate(reports):
        attributes = report.attributes
        if _USAGE_NAMES.isdisjoint(attributes):
            continue
        assert isinstance(attributes, dict)
        for name in names.keys() & attributes.keys():
            if _number(attributes[name]) is not None:
                del attributes[name]
        for name in MODEL_NAMES:
            if name in attributes:
                attributes["model"] = attributes.pop(name)
                break
        attributes.update(own.get(index, ()))


def _number(value: Any) -> float | None:
    if type(value) not in (int, float, str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if 0 <= number < 2**53 else None


def _rounded(key: str, amount: float) -> float:
    return round(amount, 12) if key in _FRACTIONS else round(amount)


def _reported(attributes: Mapping[str, Any], names: Mapping[str, str]) -> Amounts:
    amounts: Amounts = {}
    present = names.keys() & attributes.keys()
    for name in sorted(present, key=_RANK.__getitem__):
        if (number := _number(attributes[name])) is not None:
            amounts.setdefault(names[name], _rounded(names[name], number))
    if "input_tokens" in amounts:
        cached = amounts.get("cache_read_tokens", 0) + amounts.get("cache_write_tokens", 0)
        is_anthropics = "input_tokens" in present and not present.isdisjoint(_BESIDE_INPUT)
        if is_anthropics or cached > amounts["input_tokens"]:
            amounts["input_tokens"] += cached
    for ours, name in _COMPACTION_NAMES.items():
        if ours in amounts and name in attributes:
            amounts[ours] += round(_number(attributes[name]) or 0)
    is_as_billed = API in attributes  # it was read from the wire, by that API's own rules
    if not is_as_billed and amounts.get("reasoning_tokens", 0) > amounts.get(
        "output_tokens", 2**53
    ):
        amounts["output_tokens"] += amounts["reasoning_tokens"]  # so it was left out of that count
    return amounts


def _any_nested(reports: Sequence[Report], own: Mapping[int, Amounts]) -> bool:
    inside: set[int | None] = set(own)
    for index, report in enumerate(reports):
        if report.parent in inside:
            if index in own:
                return True
            inside.add(index)
    return False


class _Sums(defaultdict[str, float]):
    def add(self, *more: Mapping[str, float]) -> None:
        for amounts in more:
            for key, amount in amounts.items():
                self[key] += amount


class _Beneath:
    """What was counted beneath a step."""

    def __init__(self) -> None:
        self.children: list[int] = []
        self.all = _Sums(float)
        self.outside_tools = False  # whether any of it was in no tool
        self.direct = _Sums(float)  # what was in no tool and no other agent
        self.direct_calls: list[int] = []  # two at most, since only a single one is of use
        self.by_hand = False


def _subtract_nested(reports: Sequence[Report], own: dict[int, Amounts], by_hand: set[int]) -> None:
    """Leave each report only what the reports beneath it do not account for."""
    found: dict[int, _Beneath] = {}
    for index in reversed(range(len(reports))):
        if index not in own and index not in found:
            continue
        report = reports[index]
        kind = declared_kind(report.attributes)
        if index in own and index in found:
            beneath = found[index]
            # A program may annotate by hand just what an instrumentation reports inside the step.
            repeats = not beneath.by_hand and _tokens(own[index]) == _tokens(beneath.direct)
            if index not in by_hand or (repeats and any(_tokens(own[index]))):
                by_hand.discard(index)
                own[index] = _remainder(reports, index, own, found)
        if report.parent is None:
            continue
        beneath, above = found.get(index) or _Beneath(), found.setdefault(report.parent, _Beneath())
        amounts = own.get(index, {})
        above.children.append(index)
        above.all.add(beneath.all, amounts)
        above.by_hand |= beneath.by_hand or index in by_hand
        if kind != "tool":
            above.outside_tools |= beneath.outside_tools or bool(amounts)
        if kind not in ("tool", "agent"):
            above.direct.add(beneath.direct, amounts)
            calls = above.direct_calls + beneath.direct_calls + ([index] if amounts else [])
            above.direct_calls = calls[:2]


def _tokens(amounts: Mapping[str, Any]) -> tuple[int, int]:
    return amounts.get("input_tokens", 0), amounts.get("output_tokens", 0)


def _remainder(
    reports: Sequence[Report], index: int, own: dict[int, Amounts], found: dict[int, _Beneath]
) -> Amounts:
    """What a report adds to those beneath it. Details that only it has are handed down to them."""
    attributes, amounts, beneath = reports[index].attributes, own[index], found[index]
    on_the_wire = any(API in reports[call].attributes for call in beneath.direct_calls)
    if on_the_wire and is_model_call(attributes):
        return {}
    # A tool or an agent that ran inside a model's span made calls of its own.
    is_call = is_model_call(attributes) or _tokens(amounts) == _tokens(beneath.direct)
    counted = beneath.direct if is_call else beneath.all
    left = {
        key: _rounded(key, amount - counted[key])
        for key, amount in amounts.items()
        if not counted[key] or _rounded(key, amount - counted[key]) > 0
    }
    if "first_token_seconds" in left:  # a time is no total of the times beneath it
        left["first_token_seconds"] = amounts["first_token_seconds"]
    if not any(_tokens(counted)):
        return left
    if any(left.get(key) and counted[key] for key in _TOTALS):
        # An agent's total may run on from the earlier turns of its session.
        is_total = not is_call and declared_kind(attributes) in ("agent", "workflow")
        return {} if is_total and beneath.outside_tools else left
    if len(beneath.direct_calls) == 1 and _tokens(counted) == _tokens(beneath.direct):
        [call] = beneath.direct_calls
        for key in left.keys() - own[call].keys():
            own[call][key] = left[key]
            beneath.all[key] += left[key]
            beneath.direct[key] += left[key]
        return {}
    if "cost_usd" in left and not beneath.all["cost_usd"]:
        # Shared out by tokens, or the calls would get an estimate on top of this cost.
        cost, tokens = left.pop("cost_usd"), sum(_tokens(beneath.all))
        for call in _descendants(index, found):
            if share := sum(_tokens(own.get(call, {}))) / tokens:
                own[call]["cost_usd"] = cost * share
        beneath.all["cost_usd"] = cost
        beneath.direct["cost_usd"] = cost * sum(_tokens(beneath.direct)) / tokens
    return {key: left[key] for key in (*_TOTALS, "cost_usd") if left.get(key)}


def _descendants(index: int, found: Mapping[int, _Beneath]) -> Iterator[int]:
    waiting = [index]
    while waiting:
        if beneath := found.get(waiting.pop()):
            yield from beneath.children
            waiting += beneath.children


def _drop_twins(reports: Sequence[Report], own: dict[int, Amounts], by_hand: set[int]) -> None:
    """Of two reports of one call, neither inside the other, keep the one that started first."""
    calls = [index for index in own if any(_tokens(own[index])) and index not in by_hand]
    calls.sort(key=lambda index: (reports[index].start_ns, -(reports[index].end_ns or 0)))
    by_response: dict[tuple[str, tuple[int, int]], int] = {}
    running: dict[tuple[int, int], deque[int]] = {}
    paired: set[tuple[int, str]] = set()  # an instrumentation repeats a call only once
    for index in calls:
        report, tokens = reports[index], _tokens(own[index])
        alike = running.setdefault(tokens, deque(maxlen=_MOST_ALIKE_AT_ONCE))
        while alike and (reports[alike[0]].end_ns or 0) < report.start_ns:
            alike.popleft()
        response = (str(report.attributes.get(RESPONSE_ID, "")), tokens)
        candidates = [by_response[response], *alike] if response in by_response else alike
        for first in candidates:
            if (first, report.name) not in paired and _are_twins(reports[first], report):
                paired.add((first, report.name))
                own[first] = own.pop(index) | own[first]
                break
        else:
            alike.append(index)
            if response[0]:
                by_response[response] = index


def _are_twins(first: Report, second: Report) -> bool:
    """Whether two reports with equal tokens are of one call, by two instrumentations."""
    if first.end_ns is None or second.end_ns is None or first.end_ns < second.start_ns:
        return False
    first_id, second_id = first.attributes.get(RESPONSE_ID), second.attributes.get(RESPONSE_ID)
    if first_id and second_id:
        return bool(first_id == second_id) and (
            first.name != second.name or first.attributes.keys() != second.attributes.keys()
        )
    if first.name == second.name or first.end_ns < second.end_ns:
        return False
    if not (is_model_call(first.attributes) and is_model_call(second.attributes)):
        return False
    shorter, longer = sorted((model_of(first.attributes) or "", model_of(second.attributes) or ""))
    return longer.startswith(shorter) and first.attributes.keys() != second.attributes.keys()
