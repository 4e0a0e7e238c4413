"""What a long conversation costs to store and to read, when its calls are in a provider's shape.

python benchmarks/long_conversation.py [TURNS]...

The conversations are simulated: at each turn a question, a tool call, its result or an answer, of
1 kB each. It exits 1 if the journal takes more than 2.5 times the distinct text.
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
from graphagent_trace import conversations, load
from graphagent_trace._content.apis import read_reply, read_request
from graphagent_trace._content.origins import ungrounded

URL = "https://api.openai.com/v1/chat/completions"  # only named; nothing is sent
CHARACTERS = 1000
TARGET = 2.5


def record(folder: Path, turns: int) -> None:
    random, state, history = Random(0), State(max_trace=0), []

    def words() -> str:
        return " ".join(random.randbytes(4).hex() for _ in range(CHARACTERS // 9 + 1))[:CHARACTERS]

    with Journal(folder) as journal, subscribe(journal), state.step("agent"):
        for turn in range(turns):
            call_id = f"call_{turn // 2:024}"
            if turn % 2:
                history.append({"role": "tool", "tool_call_id": call_id, "content": words()})
                answer = {"role": "assistant", "content": words()}
            else:
                history.append({"role": "user", "content": words()})
                arguments = json.dumps({"order_id": f"A{turn:05}", "note": words()[:-35]})
                function = {"name": "find", "arguments": arguments}
                calls = [{"id": call_id, "type": "function", "function": function}]
                answer = {"role": "assistant", "content": None, "tool_calls": calls}
            completion = {
                "id": f"chatcmpl-{turn:029}",
                "object": "chat.completion",
                "created": 1767225600,
                "model": "gpt-4o-2024-08-06",
                "choices": [{"index": 0, "message": answer, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 500 * turn, "completion_tokens": 250},
            }
            request = read_request(
                "POST", URL, json.dumps({"model": "gpt-4o", "messages": history})
            )
            reply = read_reply(request, json.dumps(completion).encode())
            with state.step("chat"):
                journal.flush()  # a real call is slow enough to get a start line
                state.annotate(**request.attributes, **reply.attributes)
                state.capture(input=request.body, output=reply.body)
            history.append(answer)


def cost_of(read, run) -> str:
    began = time.process_time()
    read(run)
    seconds = time.process_time() - began
    tracemalloc.start()
    read(run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds * 1e3:7.0f} ms {peak / 1e6:5.1f} MB"


def main() -> int:
    print("turns  distinct  journal        conversations         invented ids")
    missed = False
    for turns in map(int, sys.argv[1:] or (30, 80, 800)):
        with tempfile.TemporaryDirectory() as name:
            record(Path(name), turns)
            size = sum(path.stat().st_size for path in Path(name).glob("*.jsonl"))
            [run] = load(name)
        distinct = 2 * turns * CHARACTERS
        missed |= size > TARGET * distinct
        costs = "  ".join(cost_of(read, run) for read in (conversations, ungrounded))
        print(f"{turns:5} {distinct / 1e3:6.0f} kB {size / distinct:7.2f}×  {costs}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
