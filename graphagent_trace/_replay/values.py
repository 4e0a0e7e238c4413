"""Makes the program's own values and exceptions from their records.

Types come from the program's annotations, and from classes that it has loaded itself. Nothing
that a record names is imported or called.
"""

import builtins
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

import msgspec

from graphagent._adapting import CONTENT_CUT, CONTENT_SHED, CUT, plain_content

from .._adapters.support.errors import exception_like
from .._analysis.compare.exchanges import texts_in
from .._model.redaction import WITHHELD
from .._model.run import Step

_MEDIA = re.compile(r"\[(?:\w+/[\w.+-]+|binary data|WebP or WAV|wav|mp3), \d+ bytes\]")


class NotRestorable(Exception):
    """Its text says why, as a clause."""


def check_whole(step: Step, content: Any) -> None:
    """Raises `NotRestorable` unless that input or output of the step is all there."""
    if CONTENT_SHED in step.attributes:
        raise NotRestorable("its content was not kept")
    for text in texts_in(content):
        if CUT in text and CONTENT_CUT in step.attributes:
            raise NotRestorable("its content passed the size limit, and was cut")
        if text == WITHHELD:
            raise NotRestorable("its redaction failed")
        if " bytes]" in text and _MEDIA.search(text):
            raise NotRestorable("it held an image, a sound or other bytes, which are not recorded")


def annotation_of(function: Callable[..., Any] | None, name: str) -> Any:
    """That of a parameter, or of ``"return"``, or else Any. Others may not be resolvable."""
    if function is None:
        return Any
    function = inspect.unwrap(function)
    try:
        annotation = inspect.get_annotations(function).get(name, Any)
        holder = SimpleNamespace(__annotations__={name: annotation})
        return get_type_hints(holder, getattr(function, "__globals__", {}))[name]
    except (NameError, TypeError, AttributeError):
        return Any


def restored_result(recorded: Any, kind: str | None, function: Callable[..., Any] | None) -> Any:
    """``kind`` names the result's type, if its record is not exactly that value."""
    if kind is None:
        return deepcopy(recorded)
    annotation = annotation_of(function, "return")
    if kind == "generator":
        return [restored(item, (*get_args(annotation), Any)[0]) for item in recorded or ()]
    value = restored(recorded, annotation)
    if type(value).__name__ != kind or _is_plain(value):
        inside = " with more than plain data in it" * (kind in ("dict", "list"))
        raise NotRestorable(
            f"its result was of type {kind}{inside}, and its function has no return annotation "
            "from which that can be made"
        )
    return value


def restored(recorded: Any, annotation: Any) -> Any:
    """The value of that type whose record this is."""
    if annotation is Any:
        return deepcopy(recorded)
    name = getattr(annotation, "__name__", annotation)
    for convert in (_by_msgspec, _by_pydantic):
        with suppress(Exception):  # the program's validators may raise anything
            value = convert(annotation, deepcopy(recorded))
            if plain_content(value).value == recorded:
                return value
    raise NotRestorable(f"what was recorded cannot be made into the {name} that it was")


def _by_msgspec(annotation: Any, recorded: Any) -> Any:
    return msgspec.convert(recorded, annotation, strict=False, str_keys=True, dec_hook=_by_pydantic)


def _by_pydantic(annotation: Any, recorded: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(annotation).validate_python(recorded, by_name=True)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return (
        value is None
        or type(value) in (str, int, bool)
        or (type(value) is float and value - value == 0)
    )


def restored_error(error: Mapping[str, str]) -> Exception:
    """An exception that the same ``except`` catches, and that reads the same."""
    name = error["type"]
    base = _loaded_class(name, error.get("stack", ""))
    return exception_like(base, name, error.get("message", ""))


def _loaded_class(name: str, stack: str) -> type[Exception]:
    classes: list[type[Exception]] = [Exception]
    for each in classes:
        classes += type.__subclasses__(each)
    named = [
        each
        for each in classes
        if each.__name__ == name
        and not issubclass(each, ExceptionGroup)
        and all(
            base.__name__ != name or base.__module__ != each.__module__ for base in each.__bases__
        )
    ]
    # A stack gives the module too, unless that is the main one or the built-in one.
    exact = [each for each in named if f"\n{each.__module__}.{each.__qualname__}" in stack]
    unqualified = [each for each in named if each.__module__ in ("__main__", builtins.__name__)]
    return (exact or unqualified or named or [Exception])[-1]
