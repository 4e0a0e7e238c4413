"""Records a call's arguments and result, and says where the record is not the value itself."""

import inspect
from collections.abc import Callable
from typing import Any

from ._names import CONVERTED_FROM
from ._step import RunningStep


def named_arguments(function: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """The arguments of a call, by their parameters' names. ``self`` and ``cls`` are left out."""
    signature = inspect.signature(function)
    try:
        named = signature.bind(*args, **kwargs).arguments
    except TypeError:  # the call is about to say so, unless a decorator supplies the rest
        return {"args": list(args), **kwargs} if args else dict(kwargs)
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        if position == 0 and name in ("self", "cls"):
            del named[name]
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= named.pop(name, {})
        elif parameter.kind is parameter.VAR_POSITIONAL and name in named:
            named[name] = list(named[name])
    return named


def capture_value(step: RunningStep, field: str, value: object) -> None:
    """Record ``input`` or ``output``, if asked. Unless the copy is exact, name the value's type."""
    if step.wants_content:
        step.capture_if_asked(**{field: value})
        if not _is_same(value, step._captured().value_of(field)):
            step.annotate({CONVERTED_FROM[field]: type(value).__name__})


def _is_same(value: Any, copy: Any) -> bool:
    """Unlike ``==``, this runs none of the program's code, and goes no deeper than the copy."""
    kind = type(copy)
    if type(value) is not kind:
        return False
    if kind is list:
        return len(value) == len(copy) and all(map(_is_same, value, copy))
    if kind is dict:
        return _is_same([*value, *value.values()], [*copy, *copy.values()])
    return bool(value == copy)
