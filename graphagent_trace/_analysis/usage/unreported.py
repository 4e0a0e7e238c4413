"""Finds the model calls that were probably billed, though nothing says for how many tokens."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from ..._model.run import Step
from ..._schema.conventions import HTTP_STATUS
from ..._schema.counting import Amounts, has_conventional_usage
from ..._schema.genai import AMOUNT_NAMES, API, FINISH_REASONS, RESPONSE_ID, declared_kind, model_of

_TIMES = AMOUNT_NAMES["first_token_seconds"]
_COUNTS = frozenset(("input_tokens", "output_tokens", "cost_usd"))


def unreported_calls(steps: Sequence[Step], own: list[tuple[Step, Amounts]]) -> list[Step]:
    """``own`` has each step's own amounts, with repeated reports taken out."""
    whole = {step.id for step, each in own if "output_tokens" in each or "cost_usd" in each}
    doubtful = [step for step in steps if step.attributes and step.id not in whole]
    amounts = {step.id: each for step, each in own} if doubtful else {}
    silent = [step for step in doubtful if _lacks_usage(step, amounts.get(step.id, {}))]
    if not silent:
        return []
    ids = {step.id for step in silent}
    reported = [step for step, each in own if step.id not in ids and not _COUNTS.isdisjoint(each)]
    # A background call has not finished, and its usage comes with a later step of the same id.
    settled = {str(step.attributes.get(RESPONSE_ID)) for step in reported} - {"None"}
    # Any other step may be a second report of a call, around it or beside it.
    elsewhere = _Periods(reported + [step for step in steps if API in step.attributes])
    wrappers = {step.parent for step in silent}
    return [
        step
        for step in silent
        if _was_served(step)
        and (
            FINISH_REASONS in step.attributes
            or str(step.attributes.get(RESPONSE_ID)) not in settled
        )
        and (API in step.attributes or not (step.id in wrappers or elsewhere.overlap(step)))
    ]


def _lacks_usage(step: Step, amounts: Amounts) -> bool:
    kind = declared_kind(step.attributes)
    if kind == "chat" and API in step.attributes and "input_tokens" in amounts:
        return True  # its stream ended before the count of its output came
    if kind not in ("chat", "embeddings") or "input_tokens" in amounts:
        return False
    if API in step.attributes:
        return not has_conventional_usage(step.attributes.keys() - _TIMES)
    return model_of(step.attributes) is not None


def _was_served(step: Step) -> bool:
    """A refusal is free, and so is a call that never got through. One that was given up is not."""
    if isinstance(status := step.attributes.get(HTTP_STATUS), int):
        return status < 300
    error = (step.error or {}).get("type", "")
    return step.status != "ERR" or (
        "Timeout" in error and not error.startswith(("Connect", "Pool"))
    )


class _Periods:
    def __init__(self, steps: Iterable[Step]) -> None:
        periods = sorted((step.start_ns, _end(step)) for step in steps)
        self._starts = [start for start, _ in periods]
        self._latest_ends = list(accumulate((end for _, end in periods), max))

    def overlap(self, step: Step) -> bool:
        started = bisect_right(self._starts, max(_end(step) - 1, step.start_ns))
        return started > 0 and self._latest_ends[started - 1] > step.start_ns


def _end(step: Step) -> int:
    return 2**63 if step.end_ns is None else step.end_ns
