"""Attempts that failed and were made again, and those of them that a provider turned away."""

from collections import Counter
from collections.abc import Iterable

from .._model.index import RunIndex
from .._model.run import Step
from .._schema.conventions import HTTP_STATUS
from .._schema.genai import is_model_call

_BUSY = (408, 409, 429)


def retries_of(index: RunIndex) -> dict[Step, Step]:
    """Each attempt that was made again, with the attempt that followed it."""
    return {
        cause: step
        for step in index.run.steps
        if step.after
        for cause in index.causes(step)
        if _is_retry(step, cause)
    }


def _is_retry(step: Step, cause: Step) -> bool:
    """A program's own retry loop marks nothing, but makes the failed call again."""
    if step.node != cause.node:
        return False
    same_call = cause.failed and step.input is not None and step.input == cause.input
    return step.via == "retry" or step.attempt > cause.attempt or same_call


def provider_failed(attempt: Step) -> bool:
    """Whether a model's provider was busy, down or silent, with no fault in the request."""
    if not (attempt.failed and is_model_call(attempt.attributes)):
        return False
    if isinstance(status := attempt.attributes.get(HTTP_STATUS), int):
        return status in _BUSY or status >= 500
    return "server.address" in attempt.attributes


def failures_in_words(attempts: Iterable[Step]) -> str:
    """The commonest few."""
    causes = Counter(
        (step.error or {}).get("type") or (step.status if step.failed else "a result of False")
        for step in attempts
    )
    return ", ".join(cause[:60] for cause, _ in causes.most_common(3))
