"""Where the values in a tool's arguments first stood, and which stood nowhere."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import Struct

from graphagent._adapting import IS_TASK

from .._model.run import Run, Step
from .._schema.genai import is_model_call
from .apis.chat import TEXT_PARTS, Message, parsed
from .apis.prefixes import Prefixes
from .calls import Call, ToolUse, lost_content, model_calls, tool_uses
from .phrases import first_places

# Thai, Chinese, Japanese and Korean letters count singly, since ids stand among them unspaced.
_WORD = re.compile(r"[^\W\u0e00-\u0eff\u3040-\ud7af]+|\w")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_IDENTIFIER = re.compile(r"#?[A-Za-z0-9][\w@.-]{2,127}", re.ASCII)
_IDENTIFIER_KEY = re.compile(r"(?:^|[_-]|(?=[A-Z]))(?i:id|uuid|number|sku|ref|reference)s?$")
_DATE_OR_AMOUNT = re.compile(r"\d{4}-\d\d?(-\d\d?.*)?|\d\d?[.-]\d\d?[.-]\d{2,4}|\d+\.\d+")
_RECENT_MESSAGES = 20


class Origin(Struct, frozen=True):
    """Where a value first stood.

    Attributes:
        step: A model call, or the tool or other step whose content held the value.
        message: The index in ``messages(step)``, or None if the value was in no message.
    """

    step: Step
    message: int | None


class Ungrounded(NamedTuple):
    """An identifier that a model made up. ``step`` is the tool's, or else the model call's."""

    step: Step
    tool: str
    pointer: str
    value: str


class _Source(NamedTuple):
    time: tuple[int, int]  # when it was there, and then an order among those of one instant
    origin: Origin
    value: Any


def origins(run: Run, step: Step) -> dict[str, Origin | None]:
    """Where each text or number in a tool's arguments first stood, by JSON Pointer.

    None means that nothing earlier in the run held it. Case and punctuation are ignored.
    """
    return origins_by_step(run, [step])[step.id]


def origins_by_step(run: Run, steps: Iterable[Step]) -> dict[int, dict[str, Origin | None]]:
    """`origins` of many steps, in one pass over the run's text."""
    calls = model_calls(run)
    uses = {use.step.id: use for use in tool_uses(run, calls) if use.step}
    wanted = {}
    for step in steps:
        use = uses.get(step.id)
        arguments = use.part.get("arguments") if use and step.input is None else step.input
        leaves = () if is_model_call(step.attributes) else _leaves(parsed(arguments))
        phrases = {pointer: words for pointer, text in leaves if (words := _words(text))}
        wanted[step.id] = (_asked(use.call.step if use else step, by_model=bool(use)), phrases)
    texts = ((source, _words(text)) for source, text in _new_texts(_sources(run, calls)))
    found = first_places({words for _, each in wanted.values() for words in each.values()}, texts)
    return {
        step_id: {
            pointer: found[words].origin if words in found and found[words].time <= asked else None
            for pointer, words in phrases.items()
        }
        for step_id, (asked, phrases) in wanted.items()
    }


def ungrounded(run: Run, calls: list[Call] | None = None) -> list[Ungrounded]:
    """The identifiers that a model passed to a tool though nothing earlier in the run held them."""
    calls = model_calls(run) if calls is None else calls
    in_view = _with_all_in_view(calls)
    candidates = [
        (use, pointer, value)
        for use in tool_uses(run, calls)
        if use.call.step.id in in_view
        for pointer, value in _identifiers(use)
        if not _was_just_said(value, use.call)
    ]
    if not candidates:
        return []
    # Letter by letter, so that 5551234 is found in "555-1234".
    texts = ((source, _letters(text)) for source, text in _new_texts(_sources(run, calls)))
    found = first_places({_letters(value) for _, _, value in candidates}, texts)
    return [
        Ungrounded(use.step or use.call.step, use.part["name"], pointer, value)
        for use, pointer, value in candidates
        if (source := found.get(_letters(value))) is None
        or source.time > _asked(use.call.step, by_model=True)
    ]


def _was_just_said(value: str, call: Call) -> bool:
    """Most identifiers stand in one of the last messages, which spares the whole search."""
    texts = (text for said in call.prompt[-_RECENT_MESSAGES:] for text in _said(said))
    return any(isinstance(text, str) and value in text for text in texts)


def _with_all_in_view(calls: list[Call]) -> set[int]:
    """The calls for which the run holds, as text, all that the model was given."""
    in_view = set()
    responses: set[str | None] = {None}
    prompts: Prefixes[bool] = Prefixes()
    for call in calls:
        length, was_text = prompts.longest(call.prompt)
        added = (part["type"] for said in call.prompt[length:] for part in said["parts"])
        is_text = was_text is not False and TEXT_PARTS.issuperset(added)
        prompts.add(call.prompt, is_text)
        whole = call.prompt and not lost_content(call.step) and not call.lacks_context
        if is_text and whole and call.continues in responses:
            in_view.add(call.step.id)
            responses.update(call.reply_ids)
    return in_view


def _identifiers(use: ToolUse) -> Iterator[tuple[str, str]]:
    for pointer, text in _leaves(parsed(use.part.get("arguments"))):
        key = next((word for word in reversed(pointer.split("/")) if not word.isdecimal()), "")
        digits = sum(map(str.isdigit, text[:128]))
        # Without a key that says so, only a mix of letters and several digits is surely an id.
        looks_so = (digits and _IDENTIFIER_KEY.search(key)) or (digits >= 4 and _is_code(text))
        if looks_so and _IDENTIFIER.fullmatch(text) and not _DATE_OR_AMOUNT.fullmatch(text):
            yield pointer, text


def _is_code(text: str) -> bool:
    return "." not in text and any(map(str.isalpha, text))


def _asked(step: Step, *, by_model: bool) -> tuple[int, int]:
    """The time of the last source that a step could draw on: a model's prompt, but not its own."""
    return step.start_ns, 2 * step.id - (not by_model)


def _sources(run: Run, calls: list[Call]) -> list[_Source]:
    """All that a value can come from, oldest first. A tool call is no source of its own values."""
    sources, seen = [], set()
    tools: list[dict[str, Any]] = []
    prompts: Prefixes[None] = Prefixes()
    for call in calls:
        step = call.step
        start, end = (step.start_ns, 2 * step.id), _ended(step)
        length, _ = prompts.longest(call.prompt)
        prompts.add(call.prompt, None)
        for position, message in enumerate(call.prompt[length:] + call.reply, length):
            if id(message) not in seen:
                seen.add(id(message))
                time = start if position < len(call.prompt) else end
                sources.append(_Source(time, Origin(step, position), _said(message)))
        if call.tools != tools:
            tools = call.tools
            sources.append(_Source(start, Origin(step, None), tools))
    models = {call.step.id for call in calls}
    for step in run.steps:
        if step.id not in models and not is_model_call(step.attributes):
            if step.output is not None:
                sources.append(_Source(_ended(step), Origin(step, None), step.output))
            # A task's input is a copy of its first call's prompt, which names the message.
            if step.input is not None and step.parent is None and IS_TASK not in step.attributes:
                sources.append(_Source((step.start_ns, 0), Origin(step, None), step.input))
    return sorted(sources, key=lambda source: source.time)


def _ended(step: Step) -> tuple[int, int]:
    return 2**63 if step.end_ns is None else step.end_ns, 2 * step.id + 1


def _said(message: Message) -> list[Any]:
    return [
        part.get("content", part.get("response"))
        for part in message["parts"]
        if part["type"] not in ("tool_call", "reasoning")
    ]


def _new_texts(sources: list[_Source]) -> Iterator[tuple[_Source, str]]:
    """Each key, text and number, once. JSON text is opened, since its escapes join words."""
    texts, containers = set(), {}
    for source in sources:
        waiting = [source.value]
        while waiting:
            value = waiting.pop()
            if isinstance(value, dict | list | tuple):
                if id(value) not in containers:
                    containers[id(value)] = value
                    waiting += _members(value)
            elif (text := _text(value)) and text not in texts:
                texts.add(text)
                if text.startswith(("{", "[")) and (opened := parsed(text)) is not text:
                    waiting.append(opened)
                else:
                    yield source, text


def _members(container: Any) -> Iterable[Any]:
    """What it holds, but for a model's tool calls, which a node's state may hold too."""
    if not isinstance(container, dict):
        return list(container)
    if container.get("type") in ("tool_call", "tool_use", "function_call"):
        return ()
    return [*container, *(item for key, item in container.items() if key != "tool_calls")]


def _leaves(arguments: Any) -> Iterator[tuple[str, str]]:
    """Each text and number, with its JSON Pointer."""
    waiting = [("", arguments)]
    while waiting:
        pointer, value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            items = list(value.items() if isinstance(value, dict) else enumerate(value))
            for key, item in reversed(items):
                escaped = str(key).replace("~", "~0").replace("/", "~1")
                waiting.append((f"{pointer}/{escaped}", item))
        elif text := _text(value):
            yield pointer, text


def _text(value: Any) -> str:
    if type(value) in (int, float):
        return str(value).removesuffix(".0")
    return value if isinstance(value, str) else ""


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.casefold()))


def _letters(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", text.casefold())
