"""The tokens and the cost of each step of a run, with each model call counted once."""

from collections.abc import Iterable
from functools import cache
from itertools import chain

from msgspec import Struct, structs

from ..._model.run import Run, Step
from ..._schema.counting import Amounts, Report, annotated_usage, has_conventional_usage, own_usage
from ..._schema.genai import REPLAYED, is_model_call, model_of
from .prices import Prices
from .unreported import unreported_calls

UNNAMED_MODEL = "(unnamed model)"


class Usage(Struct, frozen=True, gc=False):
    """What one step used, apart from the steps beneath it.

    Attributes:
        input_tokens: With the cached ones, as ``output_tokens`` is with those of reasoning.
        cost_usd: None if it was not recorded and the model has no known price.
        estimated: Whether the cost comes from a list of prices.
        unreported: Whether the provider left out some or all of the call's tokens.
    """

    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    first_token_seconds: float | None = None
    cost_usd: float | None = None
    estimated: bool = False
    unreported: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def unpriced(self) -> bool:
        """Whether a sum of costs falls short by some or all of this call's."""
        return self.unreported or (self.cost_usd is None and self.tokens > 0)


def usage_of(run: Run, *, estimate: bool = True) -> dict[int, Usage]:
    """The usage of each step that has any, by id.

    Where no cost was recorded it is estimated from ``run.prices``, or else from genai-prices alone.
    """
    return {step.id: usage for step, usage in steps_with_usage(run, estimate=estimate)}


def steps_with_usage(run: Run, *, estimate: bool = True) -> list[tuple[Step, Usage]]:
    """The same, with the steps themselves."""
    prices = run.prices or _default_prices()
    by_id: dict[int | None, Step] = {}
    used = []
    own = _own_amounts(run)
    unreported = {step.id: step for step in unreported_calls(run.steps, own)}
    if unreported:
        counted = {step.id for step, _ in own}
        own += ((step, {}) for step in unreported.values() if step.id not in counted)
        own.sort(key=lambda pair: pair[0].id)
    for step, amounts in own:
        attributes = step.attributes
        if (model := model_of(attributes)) is None:
            by_id = by_id or {each.id: each for each in run.steps}
            if (parent := by_id.get(step.parent)) and is_model_call(parent.attributes):
                attributes, model = parent.attributes, model_of(parent.attributes)
        usage = Usage(model, **amounts)
        if step.id in unreported:
            usage = structs.replace(usage, unreported=True)
        if REPLAYED in attributes:
            usage = structs.replace(usage, cost_usd=0.0, unreported=False)
        elif usage.cost_usd is None and estimate and model and usage.tokens:
            cost = prices.cost(attributes, step.start_ns, amounts)
            usage = structs.replace(usage, cost_usd=cost, estimated=cost is not None)
        used.append((step, usage))
    return used


def unpriced_models(usages: Iterable[Usage]) -> list[str]:
    """The models with calls that a sum of these costs leaves out."""
    return sorted({usage.model or UNNAMED_MODEL for usage in usages if usage.unpriced})


@cache
def _default_prices() -> Prices:
    return Prices()


def _own_amounts(run: Run) -> list[tuple[Step, Amounts]]:
    steps = run.steps
    annotated = [step for step in steps if step.attributes]
    if not has_conventional_usage(chain.from_iterable([step.attributes for step in annotated])):
        return [(step, own) for step in annotated if (own := annotated_usage(step.attributes))]
    positions: dict[int | None, int] = {step.id: index for index, step in enumerate(steps)}
    reports = [
        Report(step.node, step.attributes, positions.get(step.parent), step.start_ns, step.end_ns)
        for step in steps
    ]
    return [(steps[index], own) for index, own in own_usage(reports, foreign=False).items()]
