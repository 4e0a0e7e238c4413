"""Both sides of the step from the command to the program.

The command becomes ``python SCRIPT``, so that the interpreter itself supplies ``__main__``,
tracebacks, signals and the exit status. A ``sitecustomize`` module turns tracing on there, and
takes away all signs of how it came to run.
"""

import json
import os
import signal
import sys
from typing import NoReturn

from .environment import VARIABLE, variables_for
from .settings import Settings


def launch(arguments: list[str], settings: Settings) -> NoReturn:
    environment = {**os.environ, **variables_for(settings, os.environ)}
    argv = [sys.executable, *arguments]
    if os.name == "nt":  # where exec would return to the shell at once
        import subprocess

        # The console sends Ctrl-C to the program too, which decides when to end.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(argv, env=environment))
    os.execve(sys.executable, argv, environment)


def take_over() -> None:
    if VARIABLE not in os.environ or _is_subinterpreter():
        return
    from .tracing import trace_until_exit  # which the command itself need not wait for

    python_path, values = json.loads(os.environ[VARIABLE])
    settings = Settings(*values)
    if settings.subprocesses:
        os.environ.update(variables_for(settings.for_children(), os.environ))
    else:
        del os.environ[VARIABLE], os.environ["PYTHONPATH"]
        if python_path is not None:
            os.environ["PYTHONPATH"] = python_path
    trace_until_exit(settings)


def _is_subinterpreter() -> bool:
    try:
        signal.set_wakeup_fd(-1)  # as it is at the start; only the main interpreter may say so
    except ValueError:
        return True
    return False
