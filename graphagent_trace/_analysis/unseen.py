"""What runs' records leave out, and how to get it. Finding nothing means little without this."""

from collections.abc import Iterator, Sequence

from graphagent._adapting import CONTENT_SHED, FUNCTION_NAME, TOOL_INFERRED

from .._model.run import Run
from .._model.wording import counted
from .._schema.conventions import UNREAD_CALLS
from .._schema.genai import is_model_or_tool

_MOST_NAMED = 5


def has_content(run: Run) -> bool:
    return any(step.input is not None or step.output is not None for step in run.steps)


def asked_for_content(run: Run) -> bool:
    return has_content(run) or any(CONTENT_SHED in step.attributes for step in run.steps)


def is_incidental(run: Run) -> bool:
    """Whether it holds no call, node, `step` function or content, as a message bus's runs don't."""
    return not asked_for_content(run) and not any(
        step.kind == "node" or FUNCTION_NAME in step.attributes or is_model_or_tool(step.attributes)
        for step in run.steps
    )


def inferred_tools_note(runs: Sequence[Run]) -> str | None:
    names = sorted({s.node for run in runs for s in run.steps if TOOL_INFERRED in s.attributes})
    if not names:
        return None
    named = ", ".join(name[:60] for name in names[:_MOST_NAMED]) + ", …" * bool(names[_MOST_NAMED:])
    return (
        f"Inferred from the conversation, with no known time or order: {named}. "
        'To time a tool, put @step("NAME", operation="tool") on its function.'
    )


def unread_calls_note(runs: Sequence[Run]) -> str | None:
    counts = (step.attributes.get(UNREAD_CALLS) for run in runs for step in run.steps)
    if not (total := sum(count for count in counts if isinstance(count, int))):
        return None
    return (
        f"At least {counted(total, 'call')} to a model's provider could not be read, so tokens and "
        "cost are lower bounds."
    )


def unseen_by_advice(runs: Sequence[Run], *, always: bool) -> list[str]:
    """With ``always``, what no record shows is said where nothing else is missing."""
    gaps = [
        gap for gap in (*_gaps(runs), inferred_tools_note(runs), unread_calls_note(runs)) if gap
    ]
    if gaps or not always:
        return gaps
    return [
        "What a step does inside itself is not seen. `graphagent what-if` ranks the steps that are "
        "worth a look, and @step splits one up."
    ]


def _gaps(runs: Sequence[Run]) -> Iterator[str]:
    if not any(map(asked_for_content, runs)):
        tracked = any(step.reads or step.writes for run in runs for step in run.steps)
        yield "Repeated calls and invented identifiers are found only with --content" + (
            "." if tracked else ", and nodes that could run together with that or --track-keys."
        )
    if all(run.root.waits is None for run in runs):
        yield "Waits for a semaphore, a pool or the event loop are found only by `graphagent run`."
