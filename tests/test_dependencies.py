"""Installing us must not move the user's packages."""

import subprocess
import sys
import tomllib

import pytest

from agent_environments import ENVIRONMENTS
from support import ROOT

OURS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
FRAMEWORKS = sorted(
    {pinned.partition("==")[0] for each in ENVIRONMENTS.values() for pinned in each}
    | {"anthropic", "fastapi", "langgraph", "mcp", "openai-agents", "pydantic-ai-slim"}
)


def resolved(tools, requirements):
    command = [tools / "uv/bin/uv", "pip", "compile", "-", "--python", sys.executable]
    done = subprocess.run(
        [*command, "--no-annotate", "--no-header", "--quiet"],
        input="\n".join(requirements),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


@pytest.mark.real
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_framework_and_all_it_needs_resolve_as_they_do_without_us(tools, framework):
    alone = resolved(tools, [framework])
    assert any(line.startswith(framework.partition("[")[0] + "==") for line in alone)
    assert alone - resolved(tools, [framework, *OURS]) == set()
