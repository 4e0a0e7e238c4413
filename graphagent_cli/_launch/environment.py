"""The environment variables that make a Python trace its program from the start."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from .settings import Settings

VARIABLE = "GRAPHAGENT_RUN"
_STARTUP = str(Path(__file__).absolute().with_name("startup"))


def variables_for(settings: Settings, environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to that environment, so that a Python which starts in it is traced."""
    python_path = environment.get("PYTHONPATH")
    if python_path is not None and _STARTUP in (folders := python_path.split(os.pathsep)):
        python_path = os.pathsep.join(each for each in folders if each != _STARTUP) or None
    return {
        "PYTHONPATH": _STARTUP + os.pathsep + python_path if python_path else _STARTUP,
        VARIABLE: json.dumps([python_path, settings]),
    }
