"""Both sides of the step from the command to the program.

The command becomes ``python SCRIPT``, so that the interpreter itself supplies ``__main__``,
tracebacks, signals and the exit status. A ``sitecustomize`` module turns tracing on there, and
takes away all signs of how it came to run.
"""

import json
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

from .settings import Settings

_VARIABLE = "GRAPHAGENT_RUN"
_STARTUP = str(Path(__file__).absolute().with_name("startup"))


def launch(arguments: list[str], settings: Settings) -> NoReturn:
    environment = {**os.environ, **variables_for(settings, os.environ)}
    argv = [sys.executable, *arguments]
    if os.name == "nt":  # where exec would return to the shell at once
        import subprocess

        # The console sends Ctrl-C to the program too, which decides when to end.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(argv, env=environment))
    os.execve(sys.executable, argv, environment)


def variables_for(settings: Settings, environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to that environment, so that a Python which starts in it is traced."""
    python_path = environment.get("PYTHONPATH")
    if python_path is not None and _STARTUP in (folders := python_path.split(os.pathsep)):
        python_path = os.pathsep.join(each for each in folders if each != _STARTUP) or None
    return {
        "PYTHONPATH": _STARTUP + os.pathsep + python_path if python_path else _STARTUP,
        _VARIABLE: json.dumps([python_path, settings]),
    }


def take_over() -> None:
    if _VARIABLE not in os.environ or _is_subinterpreter():
        return
    from .tracing import trace_until_exit  # which the command itself need not wait for

    python_path, values = json.loads(os.environ[_VARIABLE])
    settings = Settings(*values)
    if settings.subprocesses:
        os.environ.update(variables_for(settings.for_children(), os.environ))
    else:
        del os.environ[_VARIABLE], os.environ["PYTHONPATH"]
        if python_path is not None:
            os.environ["PYTHONPATH"] = python_path
    trace_until_exit(settings)


def _is_subinterpreter() -> bool:
    try:
        signal.set_wakeup_fd(-1)  # as it is at the start; only the main interpreter may say so
    except ValueError:
        return True
    return False
