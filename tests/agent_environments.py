"""An environment for each heavy framework, since their requirements conflict.

Each has the project's base dependencies and no extra, and runs this checkout's code.
`make tools` prepares them all, by running this file with the tools' folder as its argument.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAMS = ROOT / "tests" / "agents" / "programs"

ENVIRONMENTS = {
    "genai": ["google-genai==3.12.0", "openai==3.76.1"],
    "litellm": ["litellm==1.115.1"],
    "adk": ["google-adk==2.17.1"],
    "strands": ["strands-agents[openai]==1.70.0"],
    "dspy": ["dspy==3.5.1"],
    "crewai": ["crewai==1.15.44"],
    "agno": ["agno[openai]==3.1.10"],
    "haystack": ["haystack-ai==3.4.1"],
    "smolagents": ["smolagents[openai]==1.26.0"],
    "agent-framework": ["agent-framework-openai==1.18.2"],
}


def python_of(tools, name):
    """The interpreter of that environment, which is made now if it is missing or out of date."""
    import fcntl  # Windows lacks it, and runs only the quick tests

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *ENVIRONMENTS[name]]
    folder = Path(tools).resolve() / "agents" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    installed = folder / "installed.txt"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or not set(wanted) <= set(installed.read_text().splitlines()):
            uv = [Path(tools) / "uv" / "bin" / "uv", "--quiet"]
            if not folder.exists():
                subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "install", "--python", folder, *wanted], check=True)
            installed.write_text("\n".join(wanted))
    return folder / "bin" / "python"


def trace_program(tools, name, program, *args, cwd, options=("--content",), env=None):
    """`graphagent run` of a program in `PROGRAMS`, which writes the journal `cwd/.graphagent`."""
    return command_in(tools, name, "run", *options, PROGRAMS / program, *args, cwd=cwd, env=env)


def command_in(tools, name, *args, cwd, env=None):
    """`graphagent ARGS` in the environment of that name, or with None in that of the tests."""
    python = Path(sys.executable) if name is None else python_of(tools, name)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OTEL_")}
    paths = {
        "PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'exporters'}",
    }
    return subprocess.run(
        [python, "-m", "graphagent_cli", *args],
        cwd=cwd,
        env=inherited | paths | {"COLUMNS": "120", "HOME": str(cwd)} | (env or {}),
        capture_output=True,
        text=True,
        timeout=300,
    )


if __name__ == "__main__":
    for environment in ENVIRONMENTS:
        python_of(sys.argv[1], environment)
