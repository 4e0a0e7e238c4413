"""Model and tool calls that a run made more than once."""

from collections.abc import Hashable

from ..._content.calls import Call, canonical, lost_content, meaning
from ..._content.histories import Histories
from ..._model.index import RunIndex
from ..._model.run import Step
from ..._schema.genai import model_of, tool_name_of


def repeated_calls(index: RunIndex, model_calls: list[Call]) -> dict[Step, list[Step]]:
    """Each call that succeeded and was made again, with the steps that made it again.

    A tool that gave another result did new work, and so did a model that was sampled several
    times at once. What ran inside a repeat is no repeat of its own.
    """
    calls = {call.step.id: call for call in model_calls}
    histories = Histories()
    firsts: dict[Hashable, Step] = {}
    repeats: dict[Step, list[Step]] = {}
    in_a_repeat: set[int | None] = set()
    for step in index.run.steps:
        if step.parent in in_a_repeat:
            in_a_repeat.add(step.id)
            continue
        if step.input is None or step.status != "OK" or lost_content(step):
            continue
        key: Hashable
        if call := calls.get(step.id):
            prompt = histories.of(call.prompt), call.continues
            key = model_of(step.attributes), prompt, canonical([call.tools, call.output_schema])
        elif step.operation in ("tool", "embeddings", "retrieval"):
            name = tool_name_of(step.attributes) or model_of(step.attributes) or step.node
            key = name, canonical(step.input), canonical(step.output)
        else:
            continue
        first = firsts.setdefault(key, step)
        if first is step:
            continue
        if step.start_ns < index.ends[first.id]:
            sampled = call and [*map(meaning, call.reply)] != [*map(meaning, calls[first.id].reply)]
            if sampled or step.parent == first.id:  # or one call is in two spans
                continue
        repeats.setdefault(first, []).append(step)
        in_a_repeat.add(step.id)
    return repeats
