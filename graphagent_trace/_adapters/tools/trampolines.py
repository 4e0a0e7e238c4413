"""Code that stands in for a function's own, and passes each call through a hook.

A tool's function is already held in a dict or a framework's object by the time that we hear of
it, so the function itself must change. Its new code has the same parameters, name and place in
the source, and carries the original code as a constant.
"""

import ast
import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType, FunctionType
from typing import Any, cast

Wrap = Callable[[FunctionType], Callable[..., Any]]
"""Given the function as it was, returns what to call in its place."""

_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_ORIGINAL, _HOOK = "\0original", "\0hook"
_OWN_LAMBDA = "enclosing.<locals>.trampoline.<locals>.<lambda>"

# The lambda gives the function's globals and cells, with no reference to the function itself.
_TEMPLATE = """
def enclosing({cells}):
    {kind} trampoline({parameters}):
        {doc!r}
        _graphagent_ = lambda: ({cells})
        _graphagent_ = _graphagent_.__class__(
            {original!r}, _graphagent_.__globals__, None, None, _graphagent_.__closure__
        )
        try:
            return {wait} {hook!r}.__call__(_graphagent_)({arguments})
        except:
            {hook!r}.__call__(None)
            raise
"""


class _Hook:
    """A constant of a trampoline. It is called with the function, and with None if that raises."""

    def __init__(self, wrap: Wrap) -> None:
        self._wrap = wrap

    def __call__(self, function: FunctionType | None) -> Callable[..., Any] | None:
        return _hide_our_frames() if function is None else self._wrap(function)  # type: ignore[func-returns-value]

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle sends a script's function with its code, perhaps to a process without us.
        return partial, (cast, None)


def can_have_trampoline(code: CodeType) -> bool:
    is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)  # a class's body is not
    return is_function and not code.co_flags & _GENERATORS and original_of(code) is None


def original_of(code: CodeType) -> CodeType | None:
    """The code for which this stands in, if it is a trampoline."""
    if "_graphagent_" not in code.co_varnames:
        return None
    return next(c for c in code.co_consts if type(c) is CodeType and c.co_qualname != _OWN_LAMBDA)


def trampoline(code: CodeType, wrap: Wrap) -> CodeType:
    parameters, arguments = _parameters(code)
    is_async = code.co_flags & inspect.CO_COROUTINE
    cells = tuple(CellType() for _ in code.co_freevars)
    source = _TEMPLATE.format(
        cells="".join(f"{name}, " for name in code.co_freevars),
        kind="async def" if is_async else "def",
        wait="await" if is_async else "",
        parameters=", ".join(parameters),
        arguments=", ".join(arguments),
        doc=FunctionType(code, {}, None, None, cells).__doc__,
        original=_ORIGINAL,
        hook=_HOOK,
    )
    tree = ast.parse(source)
    for node in ast.walk(tree):  # so that coverage and debuggers see no line of the body run
        node.lineno = node.end_lineno = code.co_firstlineno  # type: ignore[attr-defined]
        node.col_offset = node.end_col_offset = 0  # type: ignore[attr-defined]
    made = _inner(_inner(compile(tree, code.co_filename, "exec", dont_inherit=True)))
    constants = {_ORIGINAL: code, _HOOK: _Hook(wrap)}
    return made.replace(
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_consts=tuple(constants.get(c, c) if type(c) is str else c for c in made.co_consts),
    )


def _inner(code: CodeType) -> CodeType:
    return next(constant for constant in code.co_consts if type(constant) is CodeType)


def _parameters(code: CodeType) -> tuple[list[str], list[str]]:
    """The source of a code's parameters, and of the arguments that pass them all on."""
    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    more = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    arguments = [*positional, *rest, *(f"{name}={name}" for name in keywords), *more]
    if code.co_posonlyargcount:
        positional.insert(code.co_posonlyargcount, "/")
    return [*positional, *(rest or (["*"] if keywords else [])), *keywords, *more], arguments


def _hide_our_frames() -> None:
    """Start the traceback of the passing exception at the function's own frame."""
    error = sys.exception()
    assert error is not None and error.__traceback__ is not None
    original = original_of(error.__traceback__.tb_frame.f_code)
    entry = error.__traceback__.tb_next
    while entry is not None and entry.tb_frame.f_code is not original:
        entry = entry.tb_next
    if entry is not None:
        BaseException.with_traceback(error, entry)
