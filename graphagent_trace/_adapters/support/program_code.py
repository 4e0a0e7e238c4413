"""Tells the program's own code from its libraries'."""

import sysconfig
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_OURS = ("graphagent", "graphagent_trace", "graphagent_exporters", "graphagent_cli")
_PYTHONS_OWN = tuple({sysconfig.get_path("stdlib"), sysconfig.get_path("scripts")})


def is_program(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a script, a notebook or a module that is not installed."""
    name, file = namespace.get("__name__"), namespace.get("__file__")
    if type(name) is not str or type(file) is not str:
        return name == "__main__"
    return _is_program_file(name, file)


@lru_cache(maxsize=2**15)
def _is_program_file(module: str, file: str) -> bool:
    is_installed = "site-packages" in file or "dist-packages" in file
    return not (is_installed or file.startswith(_PYTHONS_OWN) or module.split(".")[0] in _OURS)
