"""Watches the program's subprocesses: to trace the Python ones, or to say that they were not."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphagent_trace._adapters import Function, Setup

from .environment import variables_for
from .settings import Settings
from .summary import Summary

_PYTHON = re.compile(r"(python|pypy)[\d.]*[tw]?|py|uvx?")
_IGNORES_PYTHONPATH = re.compile(r"-[A-Za-z]*[EIS][A-Za-z]*")
_ENV_POSITION = 9  # among the arguments of Popen that follow the command


def watch_subprocesses(for_children: Settings, summary: Summary, setup: Setup) -> None:
    def watches(init: Function) -> Function:
        def start(process: Any, args: Any, *rest: Any, **options: Any) -> None:
            # A child that is given an environment, as an MCP server is, inherits none of ours.
            if for_children.subprocesses and len(rest) > _ENV_POSITION:
                env = _traced(rest[_ENV_POSITION], for_children)
                rest = (*rest[:_ENV_POSITION], env, *rest[_ENV_POSITION + 1 :])
            elif for_children.subprocesses and "env" in options:
                options["env"] = _traced(options["env"], for_children)
            init(process, args, *rest, **options)
            with suppress(OSError, TypeError, ValueError):
                _note(_words_of(args), for_children, summary)

        return start

    def install(part: Setup) -> None:
        part.wrap(sys.modules["subprocess"].Popen, "__init__", watches)

    setup.when_imported("subprocess", install)


def _traced(env: Any, for_children: Settings) -> Any:
    if env is None:
        return None
    given = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
    return given | variables_for(for_children, given)


def _words_of(args: Any) -> list[str]:
    if isinstance(args, str | bytes):
        return os.fsdecode(args).split()
    return list(map(os.fsdecode, args if isinstance(args, Sequence) else [args]))


def _note(words: list[str], settings: Settings, summary: Summary) -> None:
    names = [Path(word).name.removesuffix(".exe") for word in words[:4]]
    traces_itself = "run" in names and not {"graphagent", "graphagent_cli"}.isdisjoint(names)
    if not words or traces_itself or (python := _python_of(words[0])) is None:
        return
    # Only a script's name is shown, since any other argument may be a secret.
    name = next((name for name in names[1:] if name.endswith(".py")), names[0])
    if len(words) > 1 and _IGNORES_PYTHONPATH.fullmatch(words[1]):
        also = "" if settings.subprocesses else " and pass --subprocesses"
        summary.note_untraced(name, f"start it with `graphagent run`, or without {words[1]}{also}")
    elif not settings.subprocesses:
        summary.note_untraced(name, "pass --subprocesses")
    else:
        summary.note_child()
        if python.parent != Path(sys.executable).parent:
            summary.note_other_python(name)


def _python_of(command: str) -> Path | None:
    """The Python that this command is, or that its first line names."""
    if (found := shutil.which(command)) is None:
        return None
    if _PYTHON.fullmatch(Path(found).name.removesuffix(".exe")):
        return Path(found)
    with Path(found).open("rb") as file:
        line = os.fsdecode(file.readline(512))
    words = line[2:].split() if line.startswith("#!") else []
    python = next((word for word in words if _PYTHON.fullmatch(Path(word).name)), None)
    return None if python is None else Path(shutil.which(python) or python)
