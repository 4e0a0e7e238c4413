"""Finds the program's own functions by name.

A search goes through the program's modules, and not the whole heap, so that it stays short.
"""

import gc
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import PurePath
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ..support.program_code import is_program

MOST_GLOBALS = 20_000  # that one search looks into
MOST_HELD = 300  # objects that are looked at inside a decorator's or a framework's wrapper
MOST_BLOCKS = 10_000_000  # of memory, in a heap that is passed over for closures
MOST_CODES = 16  # each makes that pass slower
_DEPTH_HELD = 7
FEW_THREADS = 32


def calling_function() -> str | None:
    """The name of the program's innermost public function on the stack, or else of its module.

    A framework may call from a thread of its own, while the program waits in the only other one.
    """
    if name := _innermost_name(sys._getframe()):
        return name
    stacks = sys._current_frames().values()
    names = list(filter(None, map(_innermost_name, stacks))) if len(stacks) <= FEW_THREADS else []
    return names[0] if len(names) == 1 else None


def _innermost_name(frame: FrameType | None) -> str | None:
    private = None
    while frame is not None:
        if is_program(frame.f_globals):
            name = frame.f_code.co_name
            if name == "<module>":
                return private or PurePath(frame.f_globals.get("__file__") or "main").stem
            if name.startswith("_") and not name.endswith("__"):
                private = name
            elif not name.startswith("<"):  # a lambda or a comprehension
                return name
        frame = frame.f_back
    return private


def functions_named(name: str) -> list[FunctionType]:
    """The program's functions and methods of that name, and those that define one when they run."""
    namespaces = program_namespaces()
    found = [
        function
        for namespace in namespaces
        if name in namespace
        for function in _functions_in(namespace[name])
        if function.__code__.co_name == name
    ]
    found += functions_defining(lambda code: code.co_name == name)
    return [function for function in dict.fromkeys(found) if is_program(function.__globals__)]


def functions_defining(is_wanted: Callable[[CodeType], bool]) -> list[FunctionType]:
    """The program's functions that have such a code, or make a function of it when they run."""
    functions = filter(None, islice(_all_functions(program_namespaces()), MOST_GLOBALS))
    return [
        function
        for function in functions
        if _defines(function.__code__, is_wanted) and is_program(function.__globals__)
    ]


def body_of(cls: Any) -> Mapping[str, Any]:
    """Like `vars`, which a metaclass could intercept."""
    body: Mapping[str, Any] = vars(type)["__dict__"].__get__(cls)
    return body


def functions_with(codes: list[CodeType]) -> list[FunctionType]:
    """The closures that have been made from these codes, unless the heap is too large to pass."""
    if not codes or sys.getallocatedblocks() > MOST_BLOCKS:
        return []
    holders = gc.get_referrers(*codes[:MOST_CODES])
    return [holder for holder in holders if type(holder) is FunctionType]


def _defines(code: CodeType, is_wanted: Callable[[CodeType], bool]) -> bool:
    return is_wanted(code) or any(
        type(inner) is CodeType and _defines(inner, is_wanted) for inner in code.co_consts
    )


def program_namespaces() -> list[dict[str, Any]]:
    """The program's modules: those on the stack first, and then the latest to be imported."""
    on_stack = [frame.f_globals for frame, _ in walk_stack(sys._getframe())]
    # Asking a lazy module for anything would import it.
    imported = [vars(each) for each in list(sys.modules.values()) if type(each) is ModuleType]
    namespaces = {id(each): each for each in on_stack + imported[::-1]}
    return list(filter(is_program, namespaces.values()))


def _all_functions(namespaces: list[dict[str, Any]]) -> Iterator[FunctionType | None]:
    """Gives None for each other thing that it passes, so that the caller can bound the work."""
    for namespace in namespaces:
        for value in list(namespace.values()):
            members = [value]
            if issubclass(type(value), type):
                body = body_of(value)
                is_own = body.get("__module__") == namespace["__name__"]
                members = list(body.values()) if is_own else []
            for member in members:
                yield None
                if type(member) in (staticmethod, classmethod):
                    member = member.__func__
                for _ in range(_DEPTH_HELD):
                    if type(member) is not FunctionType:
                        break
                    yield member
                    member = vars(member).get("__wrapped__")


def _functions_in(wrapper: object) -> Iterator[FunctionType]:
    """Follows references as the garbage collector does, which runs none of the program's code."""
    level, seen = [wrapper], {id(wrapper)}
    for _ in range(_DEPTH_HELD + 1):
        held: list[Any] = []
        for item in level[:MOST_HELD]:
            if type(item) is FunctionType:
                yield item
                held += (*(item.__closure__ or ()), vars(item))
            elif type(item) in (dict, list, tuple, set) and len(item) > MOST_HELD:  # type: ignore[arg-type]
                continue
            elif not issubclass(type(item), ModuleType) and not _is_lasting_class(item):
                held += filter(gc.is_tracked, gc.get_referents(item)[:MOST_HELD])
        level = [item for item in held if id(item) not in seen]
        seen.update(map(id, level))


def _is_lasting_class(item: object) -> bool:
    """A decorator may make a class for each function that it is given. Others hold no tool."""
    return issubclass(type(item), type) and "<locals>" not in vars(type)["__qualname__"].__get__(
        item
    )
