"""Makes an exception again from its class and its text."""

import re
from ast import literal_eval
from contextlib import suppress
from typing import Any


def exception_like(base: type[Exception], name: str, message: str) -> Exception:
    """One that ``except base`` catches, and that reads the same.

    Its constructor is not run, since that may need arguments that were never recorded.
    """
    arguments: tuple[Any, ...] = (message,) if message else ()
    if base is KeyError:  # which prints its key's repr
        with suppress(ValueError, SyntaxError):
            arguments = (literal_eval(message),)
    elif issubclass(base, OSError) and (
        found := re.fullmatch(r"\[Errno (\d{1,9})\] (.*)", message)
    ):
        arguments = int(found[1]), found[2]
    built_in = next(each for each in base.__mro__ if each.__module__ == "builtins")

    def made_as(cls: Any) -> Exception:
        copy: Exception = built_in.__new__(cls, *arguments)
        copy.args = arguments
        vars(copy).update({} if cls is built_in else {"message": message})
        return copy

    with suppress(Exception):  # its text may be made from attributes that it now lacks
        if base.__name__ == name and str(copy := made_as(base)) == message:
            return copy
    members = {"__module__": base.__module__, "__str__": lambda _: message}
    return made_as(type(name, (base,), members))
