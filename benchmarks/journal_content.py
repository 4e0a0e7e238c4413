"""What content costs in a journal, beside the distinct text and beside storing each call whole.

python benchmarks/journal_content.py

The conversations are simulated: a system prompt, and then a question and an answer at each turn.
Each call holds a provider's own request, with ten tools and a cache mark on its last message.
It exits 1 if messages of 1 kB take more than 2.5 times their distinct text. The case of short
messages shows each turn's fixed cost. The last two histories pass the limit on a call's content.
"""

import json
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from random import Random

from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load

SYSTEM_CHARACTERS = 4300
TARGET = 2.5
# Turns, and characters a message
CASES = ((30, 200), (30, 1000), (300, 1000), (15, 100_000), (150, 100_000))
TOOLS = [
    {"name": f"tool_{n}", "input_schema": {"properties": {"query": {"type": "string"}}}}
    for n in range(10)
]


def message(role: str, text: str) -> dict:
    return {"role": role, "content": [{"type": "text", "text": text}]}


def record(folder: Path, turns: int, characters: int) -> int:
    """Returns the bytes that the calls would take if each were stored whole."""
    random, state, whole = Random(0), State(max_trace=0), 0
    system, history = random.randbytes(SYSTEM_CHARACTERS // 2).hex(), []
    with Journal(folder) as journal, subscribe(journal), state.step("agent"):
        for _ in range(turns):
            history.append(message("user", random.randbytes(characters // 2).hex()))
            answer = message("assistant", random.randbytes(characters // 2).hex())
            with state.step("chat"):
                journal.flush()  # a real call is slow enough to get a start line
                sent = [*history[:-1], history[-1] | {"cache_control": {"type": "ephemeral"}}]
                request = {"system": system, "messages": sent, "tools": TOOLS}
                state.capture(input=request, output=answer | {"stop_reason": "end_turn"})
            history.append(answer)
            whole += len(json.dumps(history))
    return whole


def reading_cost(folder: Path) -> tuple[float, int]:
    """The least CPU seconds of five loads, and the peak bytes of one."""
    seconds = []
    for _ in range(5):
        began = time.process_time()
        list(load(folder))
        seconds.append(time.process_time() - began)
    tracemalloc.start()
    list(load(folder))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def main() -> int:
    print("turns  message  distinct  journal  each whole  read time  read memory")
    missed = False
    for turns, characters in CASES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            whole = record(folder, turns, characters)
            size = sum(path.stat().st_size for path in folder.iterdir())
            seconds, peak = reading_cost(folder)
        distinct = SYSTEM_CHARACTERS + 2 * turns * characters
        missed |= characters == 1000 and size > TARGET * distinct
        print(
            f"{turns:5} {characters:6} B {distinct / 1e3:6.0f} kB {size / distinct:7.2f}× "
            f"{whole / distinct:10.1f}× {seconds * 1e3:7.1f} ms {peak / distinct:11.1f}×"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
