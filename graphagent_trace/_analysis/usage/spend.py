"""Tokens and cost, added up by model and by the node that made the calls."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from ..._model.run import Run, Step
from .steps import UNNAMED_MODEL, Usage, steps_with_usage

_PICO = 10**12

CallKey = tuple[str, str, str | None, str, str | None]


class Calls(Struct, gc=False, array_like=True):
    """The calls to one model that the steps of one name made.

    Amounts are whole numbers, so that a sum does not depend on its order.

    Attributes:
        node, kind, service: Of the steps that reported the usage.
        caller: The node inside which they ran.
        estimated, unpriced, timed: How many had an estimated cost, none, or a time to first token.
        unreported: How many of the unpriced lack some or all of their tokens.
    """

    node: str = ""
    kind: str = ""
    service: str | None = None
    caller: str = ""
    model: str | None = None
    count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: int = 0
    unpriced: int = 0
    timed: int = 0
    first_token_ns: int = 0
    picodollars: int = 0
    unreported: int = 0


CALL_NAMES = Calls.__struct_fields__.index("count")
"""How many of the fields are names. The rest add up."""


class Spend(Struct, frozen=True, kw_only=True):
    """What some model calls used.

    Attributes:
        cost_usd: Of the calls whose cost is known.
        cache_read_tokens, cache_write_tokens: Parts of ``input_tokens``.
        reasoning_tokens: Part of ``output_tokens``.
        cost_estimated: Whether any of ``cost_usd`` was worked out from a list of prices.
        unpriced_models: The models with calls whose cost is unknown, and so is left out.
        unreported_models: Those of them with calls that reported no usage, so that the tokens
            fall short too.
        first_token_seconds: The mean of the calls that recorded it.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_estimated: bool = False
    unpriced_models: tuple[str, ...] = ()
    first_token_seconds: float | None = None
    unreported_models: tuple[str, ...] = ()

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def known_cost(self) -> float | None:
        """``cost_usd``, or None where a zero would pass for free."""
        is_free = self.tokens and not self.unpriced_models
        return self.cost_usd if self.cost_usd or is_free else None

    @property
    def whole_cost(self) -> float | None:
        """``known_cost``, unless that leaves out some calls."""
        return None if self.unpriced_models else self.known_cost


def calls_of(run: Run) -> list[Calls]:
    used = steps_with_usage(run)
    callers: dict[int | None, Step] = {}
    found: dict[CallKey, Calls] = {}
    for step, usage in used:
        caller = step
        if step.kind != "node":
            callers = callers or _callers(run, used)
            caller = callers[step.id]
        key = step.node, step.kind, step.service, caller.node, usage.model
        calls = found.get(key) or found.setdefault(key, Calls(*key))
        calls.count += 1
        calls.input_tokens += usage.input_tokens
        calls.output_tokens += usage.output_tokens
        calls.cache_read_tokens += usage.cache_read_tokens
        calls.cache_write_tokens += usage.cache_write_tokens
        calls.reasoning_tokens += usage.reasoning_tokens
        if usage.cost_usd is not None:
            calls.picodollars += round(usage.cost_usd * _PICO)
            calls.estimated += usage.estimated
        if usage.unpriced:
            calls.unpriced += 1
            calls.unreported += usage.unreported
        if usage.first_token_seconds is not None:
            calls.timed += 1
            calls.first_token_ns += round(usage.first_token_seconds * 1e9)
    return list(found.values())


def _callers(run: Run, used: list[tuple[Step, Usage]]) -> dict[int | None, Step]:
    """By step id, the node that it ran inside; without one, a call's parent or the step itself."""
    calls = {step.id for step, _ in used if step.operation not in ("tool", "agent")}
    callers: dict[int | None, Step] = {}
    for step in run.steps:
        outer = None if step.kind == "node" else callers.get(step.parent)
        callers[step.id] = outer if outer and (step.id in calls or outer.kind == "node") else step
    return callers


def spend_of(all_calls: Iterable[Calls]) -> Spend:
    count = inputs = outputs = cache_read = cache_write = reasoning = 0
    estimated = timed = first_token_ns = picodollars = 0
    unpriced, unreported = set(), set()
    for calls in all_calls:
        count += calls.count
        inputs += calls.input_tokens
        outputs += calls.output_tokens
        cache_read += calls.cache_read_tokens
        cache_write += calls.cache_write_tokens
        reasoning += calls.reasoning_tokens
        estimated += calls.estimated
        timed += calls.timed
        first_token_ns += calls.first_token_ns
        picodollars += calls.picodollars
        if calls.unpriced:
            unpriced.add(calls.model or UNNAMED_MODEL)
        if calls.unreported:
            unreported.add(calls.model or UNNAMED_MODEL)
    return Spend(
        calls=count,
        input_tokens=inputs,
        output_tokens=outputs,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=reasoning,
        cost_usd=picodollars / _PICO,
        cost_estimated=estimated > 0,
        unpriced_models=tuple(sorted(unpriced)),
        unreported_models=tuple(sorted(unreported)),
        first_token_seconds=first_token_ns / timed / 1e9 if timed else None,
    )


def cost_notes(
    estimated: bool, unpriced_models: Iterable[str], unreported_models: Iterable[str] = ()
) -> Iterator[str]:
    if estimated:
        yield "Where no cost was recorded, it is estimated from a list of prices."
    unreported = set(unreported_models)
    if unpriced := set(unpriced_models) - unreported:
        names = _some(unpriced)
        yield f"No price is known for {names}, so cost leaves out those calls. See --prices."
    if unreported:
        yield (
            f"Some calls to {_some(unreported)} reported no usage, so tokens and cost are lower "
            'bounds. OpenAI\'s streams need stream_options={"include_usage": True}.'
        )


def _some(models: set[str]) -> str:
    return ", ".join(sorted(models)[:10]) + ", …" * (len(models) > 10)
