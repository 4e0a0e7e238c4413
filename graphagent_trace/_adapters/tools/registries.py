"""Finds a tool's function when it has another name, by what the program keeps under the tool's.

That is a dispatch table's entry, or an object whose ``name`` is the tool's. Nothing here runs the
program's code.
"""

import gc
import inspect
import re
import sys
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from ..support.program_code import is_program
from .program import FEW_THREADS, MOST_GLOBALS, MOST_HELD, body_of, program_namespaces
from .trampolines import original_of

MOST_OBJECTS = 2_000  # that one search looks at, at each depth
_DEPTH = 5
_MOST_WRAPPERS = 8
_ENTRY_METHODS = ("run", "_run", "arun", "_arun", "execute", "call", "__call__", "forward")
_HOLD_NO_REGISTRY = (ModuleType, FunctionType, FrameType, CodeType)

tools_by_code: dict[CodeType, frozenset[str]] = {}
"""The names of the tools that a function's original code runs, where they are not its own."""


def registered_as(name: str, offered: Collection[str]) -> list[FunctionType]:
    """The function of that tool, and its object's entry methods too; nothing, if that is in doubt.

    A table counts only if it has all the ``offered`` tools, since others hold checks or formats.
    """
    found: list[FunctionType] = []
    for item in _reachable():
        functions = []
        if issubclass(type(item), dict):
            if all(dict.__contains__(item, key) for key in (name, *offered)):
                functions = _functions_of(dict.__getitem__(item, name))
            elif _is_same_name(dict.get(item, "name"), name):
                functions = _functions_of(item)
        elif type(item) not in (list, tuple, set) and _is_same_name(_name_of(item), name):
            functions = _functions_of(item)
        if functions and found and _codes(found).isdisjoint(_codes(functions)):
            return []
        found += functions
    return found


def note_functions(name: str, functions: list[FunctionType]) -> set[CodeType]:
    """Remember that these run that tool, and return their codes."""
    codes = _codes(functions)
    for code in codes:
        tools_by_code[code] = tools_by_code.get(code, frozenset()) | {name}
    return codes


def tool_run_by(code: CodeType, args: tuple[Any, ...]) -> str | None:
    """Several tools may share a method, and then only its object's name tells them apart."""
    names = list(tools_by_code.get(original_of(code) or code, ()))
    if len(names) > 1:
        names = [name for name in names if args and _is_same_name(_name_of(args[0]), name)]
    return names[0] if len(names) == 1 else None


def _codes(functions: list[FunctionType]) -> set[CodeType]:
    return {original_of(function.__code__) or function.__code__ for function in functions}


def _name_of(item: object) -> object:
    return inspect.getattr_static(item, "name", None)


def _is_same_name(given: object, name: str) -> bool:
    """Frameworks turn a name such as "Order lookup" into one that a model's API accepts."""
    return type(given) is str and len(given) < 200 and _plain(given) == _plain(name)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


def _functions_of(entry: Any) -> list[FunctionType]:
    if function := _unwrapped(entry):
        return [function]
    methods = (_unwrapped(inspect.getattr_static(entry, name, None)) for name in _ENTRY_METHODS)
    found = list(filter(None, methods))
    if issubclass(type(entry), (type, *_HOLD_NO_REGISTRY)):
        return found
    fields = _held_by(entry)
    if type(entry) is not dict:  # an object may keep its fields in a dict
        fields += [value for held in fields if type(held) is dict for value in _held_by(held)]
    functions = set(filter(None, map(_unwrapped, fields)))
    return [*found, *functions] if len(functions) == 1 else found


def _unwrapped(value: Any) -> FunctionType | None:
    """The program's function that this is, binds or decorates."""
    for _ in range(_MOST_WRAPPERS):
        if type(value) in (MethodType, staticmethod, classmethod):
            value = value.__func__
        elif type(value) is partial:
            value = value.func
        elif type(value) is not FunctionType:
            break
        elif "__wrapped__" in vars(value):
            value = vars(value)["__wrapped__"]
        else:
            return value if is_program(value.__globals__) else None
    return None


def _reachable() -> Iterator[Any]:
    """What the program's running functions and its modules hold, the nearest first."""
    namespaces = program_namespaces()
    modules = {namespace["__name__"] for namespace in namespaces}
    # A framework may call the model from a thread of its own, while the program waits in another.
    stacks = [sys._getframe(), *islice(reversed(sys._current_frames().values()), FEW_THREADS)]
    frames = dict.fromkeys(frame for stack in stacks for frame, _ in walk_stack(stack))
    level = [value for frame in frames for value in _variables_of(frame)]
    del stacks, frames  # or this frame would hold itself, and its callers' variables
    for namespace in namespaces:
        level += list(namespace.values()) if len(level) < MOST_GLOBALS else ()
    seen = set(map(id, namespaces))
    for _ in range(_DEPTH):
        held: list[object] = []
        for item in islice(filter(gc.is_tracked, level), MOST_OBJECTS):
            if id(item) in seen or issubclass(type(item), _HOLD_NO_REGISTRY):
                continue
            seen.add(id(item))
            is_class = issubclass(type(item), type)
            if is_class and not (
                type(of := body_of(item).get("__module__")) is str and of in modules
            ):
                continue
            yield item
            if len(held) < MOST_OBJECTS:
                inside = list(body_of(item).values()) if is_class else _held_by(item)
                held += filter(gc.is_tracked, inside)
        level = held


def _held_by(item: Any) -> list[Any]:
    for container in (dict, list, tuple, set):
        if issubclass(type(item), container) and container.__len__(item) > MOST_HELD:
            return []
    return gc.get_referents(item)[:MOST_HELD]


def _variables_of(frame: FrameType) -> list[object]:
    """Before Python 3.13 this fills the dict that `locals` gives, which must keep nothing alive."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED or not is_program(frame.f_globals):
        return []
    if not {"locals", "vars", "exec", "eval"}.isdisjoint(code.co_names):
        return []
    variables = frame.f_locals
    values = list(variables.values())
    if type(variables) is dict and frame.f_trace is None:
        variables.clear()
    return values
