"""Redraws the diagrams of the patterns from fresh runs:  python docs/draw_patterns.py"""

import asyncio
import importlib
import re
import sys
from pathlib import Path

from graphagent_trace import runs_of, to_mermaid

EXAMPLES = Path(__file__).parents[1] / "examples" / "patterns"
PAGE = EXAMPLES / "README.md"
DRAWN = re.compile(r"<!-- drawn from (\w+)\.py -->\n(?:\n?```mermaid\n(?s:.*?)```\n)*")


def draw(match):
    state = asyncio.run(importlib.import_module(match[1]).main())
    blocks = [f"```mermaid\n{to_mermaid(run).strip()}\n```\n" for run in runs_of(state)]
    return f"<!-- drawn from {match[1]}.py -->\n" + "\n".join(blocks)


if __name__ == "__main__":
    sys.path.insert(0, str(EXAMPLES))
    PAGE.write_text(DRAWN.sub(draw, PAGE.read_text("utf-8")), "utf-8")
