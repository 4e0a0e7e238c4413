"""Finds what a function was given in a recorded run."""

import inspect
import re
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from graphagent import State
from graphagent._adapting import CONVERTED_FROM, FUNCTION_NAME

from .._content.apis.api import field
from .._content.apis.chat import parts_of
from .._content.calls import read_call
from .._model.run import Run, Step
from .._schema.conventions import HTTP_METHOD
from .._schema.genai import is_model_call
from .values import NotRestorable, annotation_of, check_whole, restored

Function = Callable[..., Any]


def recorded_calls(function: Function, run: Run) -> list[inspect.BoundArguments]:
    """Its own, if it was a step, or else one with the outermost input. Raises `NotRestorable`."""
    try:
        if steps := steps_of(function, run):
            return [_by_name(function, step, step.input or {}) for step in steps]
        return [_with_outermost_input(function, run)]
    except TypeError as error:
        name = getattr(function, "__name__", "the function")
        raise NotRestorable(
            f"{name} cannot take what was recorded ({error}); call one that takes only that, "
            f"or put @step on {name} and record again"
        ) from None


def steps_of(function: Function, run: Run) -> list[Step]:
    """The outermost ones. Its module may have been the main one then."""
    name = getattr(function, "__qualname__", "")
    names = {f"{module}.{name}" for module in (getattr(function, "__module__", ""), "__main__")}
    found, inside = [], set[int | None]()
    for step in run.steps:
        is_own = step.attributes.get(FUNCTION_NAME) in names
        if is_own and step.parent not in inside:
            found.append(step)
        if is_own or step.parent in inside:
            inside.add(step.id)
    return found


def _by_name(function: Function, step: Step, recorded: dict[str, Any]) -> inspect.BoundArguments:
    check_whole(step, recorded)
    signature, is_converted = (
        inspect.signature(function),
        CONVERTED_FROM["input"] in step.attributes,
    )
    given = {
        name: _argument(function, name, value, is_converted=is_converted)
        for name, value in recorded.items()
    }
    parameters = signature.parameters.values()
    has_rest = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    args = []
    for each in parameters:
        is_positional = each.kind is each.POSITIONAL_OR_KEYWORD and has_rest
        if each.name in given and (each.kind is each.POSITIONAL_ONLY or is_positional):
            args.append(given.pop(each.name))
        elif each.kind is each.VAR_POSITIONAL:
            args += given.pop(each.name, ())
    return signature.bind(*args, **given)


def _argument(function: Function, name: str, recorded: Any, *, is_converted: bool) -> Any:
    parameter = inspect.signature(function).parameters.get(name)
    is_rest = parameter is None or parameter.kind is parameter.VAR_POSITIONAL
    annotation = annotation_of(function, name) if is_converted and not is_rest else Any
    try:
        if is_converted and isinstance(recorded, str) and re.fullmatch(r"<\w+>", recorded):
            raise NotRestorable(f"only its type, {recorded}, was recorded")
        return restored(recorded, annotation)
    except NotRestorable as why:
        raise NotRestorable(f"the argument {name} cannot be given: {why}") from None


def _with_outermost_input(function: Function, run: Run) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    first = next(iter(signature.parameters), None)
    if first is None:
        return signature.bind()
    step, given = _outermost_input(run)
    check_whole(step, given)
    annotation = annotation_of(function, first)
    is_state = step.kind == "node" and isinstance(given, dict)
    has_names = is_state or FUNCTION_NAME in step.attributes
    if is_state and (annotation is State or (annotation is Any and first == "state")):
        return signature.bind(State(deepcopy(given)))
    if isinstance(given, dict) and first in given:
        named = {name: value for name, value in given.items() if name in signature.parameters}
        if has_names or named == given:
            return _by_name(function, step, named)
    if has_names and len(given) == 1 and annotation is not dict:
        [given] = given.values()
    if annotation is str and not isinstance(given, str):  # a framework has wrapped the question
        given = next(filter(None, map(_question_in, run.steps)), given)
    if isinstance(given, str) and len(fields := _required_fields(annotation)) == 1:
        return signature.bind(annotation(**{fields[0]: given}))  # such as a request's body
    return signature.bind(deepcopy(given))


def _outermost_input(run: Run) -> tuple[Step, Any]:
    """A request records none of its own. What it asked is then the first model call's question."""
    for step in run.steps:
        if step.input is None or HTTP_METHOD in step.attributes:
            continue
        if step.kind == "node" and isinstance(step.input, dict):
            return step, _first_state(run)
        if not is_model_call(step.attributes):
            return step, step.input
        if question := _question_in(step):
            return step, question
    raise NotRestorable("no input was recorded")


def _question_in(step: Step) -> Any:
    """A model call's last user message, or the text that it was to embed."""
    if not is_model_call(step.attributes):
        return None
    if (call := read_call(step)) is None:
        return field(step.input, "input", "prompt")
    last = [said for said in call.prompt if said["role"] == "user"][-1:]
    return "".join(part["content"] for said in last for part in parts_of(said, "text"))


def _first_state(run: Run) -> dict[str, Any]:
    """The values that a flow's nodes read before any had written them."""
    values: dict[str, Any] = {}
    written: set[str] = set()
    for step in run.steps:
        if step.kind == "node":
            read, wrote = (v if isinstance(v, dict) else {} for v in (step.input, step.output))
            values = {key: value for key, value in read.items() if key not in written} | values
            written.update(wrote)
    return values


def _required_fields(annotation: Any) -> list[str]:
    fields = getattr(annotation, "model_fields", {})
    return [name for name, each in fields.items() if each.is_required()]
