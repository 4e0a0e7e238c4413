"""One step, whole."""

from collections.abc import Iterator

from click import style

from graphagent._adapting import IS_TASK
from graphagent_trace import Origin, Step, messages, origins
from graphagent_trace._analysis import RunView, error_text
from graphagent_trace._content import Call, model_calls, read_call, write_effects

from .._terminal import duration, printable
from .._words import STATUS_COLOURS, outcome, usage_in_words
from .as_json import spend_of_step
from .conversation import as_text, message_lines, wrapped
from .waterfall import delays_in_words, pairs


def step_page(view: RunView, step: Step, width: int) -> Iterator[str]:
    status = outcome(step)
    title = (
        style(printable(view.path_to(step)), bold=True),
        style(status, STATUS_COLOURS[status], bold=True),
    )
    yield "  ".join([*title, duration(step.duration), f"step {step.id} of run {view.run.id}"])
    usage = spend_of_step(view, step)
    effects = write_effects(view.run).get(step.id, {})
    facts = {
        "after": ", ".join(map(_named, view.index.causes(step))),
        "via": step.via,
        "attempt": step.attempt > 1 and step.attempt,
        "result": isinstance(step.result, str) and step.result,
        "usage": usage and usage_in_words(usage),
        "reads": ", ".join(step.reads),
        "writes": ", ".join(step.writes),
        "state": ", ".join(f"{key} {effect}" for key, effect in effects.items()),
        "waits": "; ".join(delays_in_words(view, step, least_ns=1e5)),
        "note": "; ".join(view.remarks(step)),
    }
    for label, value in facts.items():
        if value:
            yield style(f"{label:8}", dim=True) + printable(str(value))
    logs = view.logs.get(step.id, [])
    texts = {
        "Attributes": "\n".join(pairs(step.attributes)),
        "Logs": "\n".join("  ".join([log.text, *pairs(log.attributes)]) for log in logs),
        "Error": f"{error_text(step.error)}\n{step.error.get('stack', '')}" if step.error else "",
    }
    said = messages(step)
    if not said:
        for name, value in (("Input", step.input), ("Output", step.output)):
            texts[name] = "" if value is None else as_text(value, indent=2)
    elif call := _call_of(view, step):
        for name, schema in (("Tools", call.tools), ("Output schema", call.output_schema)):
            texts[name] = as_text(schema, indent=2) if schema else ""
    if step.operation == "tool":
        found = origins(view.run, step).items()
        lines = (f"{pointer or 'the input'}: {_whence(origin)}" for pointer, origin in found)
        texts["Where its arguments came from"] = "\n".join(lines)
    for heading, text in texts.items():
        if text:
            yield from ["", style(heading, bold=True), *wrapped(text, width)]
    if said:
        yield from ["", style("Messages", bold=True)]
        for position, message in enumerate(said):
            yield from message_lines(message, f"message {position}", width, whole=True)
    elif step.operation == "chat" and step.input is None and view.missing_content:
        yield from ["", view.missing_content]


def _call_of(view: RunView, step: Step) -> Call | None:
    """A task's root holds its last reply, so it stands for the call that gave that."""
    if IS_TASK in step.attributes:
        return next(reversed(model_calls(view.run)), None)
    return read_call(step)


def _named(step: Step) -> str:
    return f"{step.node} (step {step.id})"


def _whence(origin: Origin | None) -> str:
    if origin is None:
        return "nothing earlier held it"
    place = "" if origin.message is None else f"message {origin.message} of "
    return place + _named(origin.step)
