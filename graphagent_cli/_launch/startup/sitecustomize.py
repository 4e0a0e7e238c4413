"""Python imports this as it starts, before the program that `graphagent run` was given.

Under ``--subprocesses`` it may be any Python, in which GraphAgent need not be installed.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

sys.path[:] = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]

if find_spec("graphagent_cli") and find_spec("graphagent_cli._launch"):
    from graphagent_cli._launch.handover import take_over

    take_over()

# The installation may have a sitecustomize of its own, which this one hid.
_this = sys.modules.pop("sitecustomize")
try:
    if find_spec("sitecustomize"):
        import_module("sitecustomize")
finally:
    sys.modules.setdefault("sitecustomize", _this)  # the import under way expects to find one
