"""Which keys of the state a node's function reads, from its code.

A node is given a plain dict, and a stand-in that noted each read would change what it is given.
"""

import dis
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any

_PADDING = ("EXTENDED_ARG", "PRECALL", "NOP", "PUSH_NULL")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_LITERAL = ("LOAD_CONST", "LOAD_SMALL_INT", "BUILD_LIST", "BUILD_MAP")
_SEES_ALL_LOCALS = frozenset(("locals", "vars", "eval", "exec"))


def values_read(runnable: Any, state: Any) -> Any:
    """The values that the node's code names. If it uses the state in any other way, all of it."""
    parts = getattr(runnable, "__dict__", {})
    function, position = parts.get("func") or parts.get("afunc"), 0
    if isinstance(function, MethodType):
        function, position = function.__func__, 1
    if not isinstance(function, FunctionType) or parts.get("explode_args"):
        return state
    if (named := _named_in(function.__code__, position)) is None:
        return state
    keys, attributes = named
    if type(state) is dict and not attributes:
        return {key: value for key, value in state.items() if key in keys}
    fields = getattr(state, "__dict__", None)
    if fields and not keys and attributes <= fields.keys():  # so none is a method or a property
        return {name: value for name, value in fields.items() if name in attributes}
    return state


@lru_cache(maxsize=1024)
def _named_in(code: CodeType, position: int) -> tuple[set[str], set[str]] | None:
    """The keys in ``state["key"]`` and ``state.get("key")``, and the names in ``state.name``."""
    if position >= code.co_argcount or not _SEES_ALL_LOCALS.isdisjoint(code.co_names):
        return None
    state = code.co_varnames[position]
    if state in code.co_cellvars:  # an inner function uses it
        return None
    keys, attributes = set(), set()
    program = [each for each in dis.get_instructions(code) if each.opname not in _PADDING]
    for at, use in enumerate(program):
        # Since Python 3.13, one instruction may name two variables.
        names = use.argval if isinstance(use.argval, tuple) else (use.argval,)
        if use.opcode not in dis.haslocal or state not in names:
            continue
        if "LOAD_FAST" not in use.opname or state in names[:-1]:
            return None
        match [(each.opname, each.argval, each.argrepr) for each in program[at + 1 : at + 5]]:
            case [("LOAD_CONST", str(key), _), ("BINARY_SUBSCR", _, _) | (_, _, "[]"), *_]:
                keys.add(key)
            case [(load, "get", _), ("LOAD_CONST", str(key), _), (then, _, _), (last, _, _)] if (
                load in _ATTRIBUTE and (then == "CALL" or (then in _LITERAL and last == "CALL"))
            ):
                keys.add(key)
            case [(load, name, _), *_] if load in _ATTRIBUTE:
                attributes.add(name)
            case _:
                return None
    return keys, attributes
