"""A scripted stand-in for model APIs, on loopback. It is not a model. Standard library only.

It speaks OpenAI chat completions and Responses, Anthropic messages and Gemini, streamed or not,
and logs every request. Offered tools and no results yet, it asks for all the tools in one reply;
otherwise it answers. Request number n reports 1000 + n input tokens and 50 output tokens, so
four calls are 4,010 and 200.

`start()` runs it as a child process, so that a tracer of the case does not see its threads. When
the case exits, one line that starts with TRUTH goes to stderr, and the requests go to the file
$MODEL_LOG, if set. Importing this module turns off the telemetry of the libraries that the cases
use, so import it first.
"""

import atexit
import http.server
import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

os.environ.update(
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_TRACING_ENABLED="false",
    CREWAI_DISABLE_VERSION_CHECK="true",
    ANONYMIZED_TELEMETRY="False",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    HAYSTACK_TELEMETRY_ENABLED="False",
    AGNO_TELEMETRY="false",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    DO_NOT_TRACK="1",
)

TASKS = [
    "Where is order A1042, and what is the weather in Paris?",
    "Where is order B2077, and what is the weather in Oslo?",
]
ENDINGS = ("final_answer", "submit")  # the tools with which smolagents and DSPy end a task
SYSTEM = "You are a support agent. Use the tools."


def start():
    """Returns the server's address, without /v1."""
    child = subprocess.Popen(
        [sys.executable, "-I", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(lambda: (child.stdin.close(), child.wait(10)))
    return child.stdout.readline().strip()


def value(name, schema, text, defs=None):
    defs = defs or schema.get("$defs")
    if "$ref" in schema:
        schema = defs[schema["$ref"].rsplit("/", 1)[-1]]
    if name == "order_id":
        return (re.findall(r"\b[AB]\d{4}\b", text) or ["A1042"])[-1]
    if name == "city":
        return (re.findall(r"Paris|Oslo", text) or ["Paris"])[-1]
    kind = schema.get("type")
    if kind == "object":
        return {
            k: value(k if k in ("order_id", "city") else name + k, s, text, defs)
            for k, s in schema.get("properties", {}).items()
        }
    if kind == "array":
        return [
            value(word, schema["items"], text, defs) for word in ("first ", "second ", "third ")
        ]
    return {"boolean": False, "integer": 1, "number": 1}.get(
        kind, f"{name} about order {value('order_id', {}, text)}"
    )


def decide(tools, text, has_results, schema):
    """Returns the reply's text, and its tool calls as (name, arguments)."""
    order, city = value("order_id", {}, text), value("city", {}, text)
    answer = f"Order {order} has shipped, and it is sunny in {city}."
    ordinary = {n: s for n, s in tools.items() if n not in ENDINGS}
    if ordinary and not has_results:
        return None, [(n, value("", s | {"type": "object"}, text)) for n, s in ordinary.items()]
    if endings := [(n, {"answer": answer}) for n in ENDINGS if n in tools]:
        return None, endings
    return (json.dumps(value("", schema, text)) if schema else answer), []


def chat(body, n):
    tools = {
        t["function"]["name"]: t["function"].get("parameters", {}) for t in body.get("tools") or []
    }
    text = json.dumps(body["messages"])
    has_results = any(m["role"] == "tool" for m in body["messages"]) or "Observation:\\n" in text
    said, calls = decide(
        tools,
        text,
        has_results,
        ((body.get("response_format") or {}).get("json_schema") or {}).get("schema"),
    )
    message = {"role": "assistant", "content": said}
    if calls:
        message["tool_calls"] = [
            {
                "id": f"call_{n}_{i}",
                "type": "function",
                "function": {"name": c, "arguments": json.dumps(a)},
            }
            for i, (c, a) in enumerate(calls)
        ]
    common = {"id": f"chatcmpl-{n}", "created": int(time.time()), "model": body["model"]}
    usage = {"prompt_tokens": 1000 + n, "completion_tokens": 50, "total_tokens": 1050 + n}
    finish = "tool_calls" if calls else "stop"
    if not body.get("stream"):
        return calls, common | {
            "object": "chat.completion",
            "usage": usage,
            "choices": [{"index": 0, "finish_reason": finish, "message": message}],
        }
    deltas = [{"role": "assistant", "content": said}] + [
        {"tool_calls": [c | {"index": i}]} for i, c in enumerate(message.get("tool_calls", []))
    ]
    chunks = [{"choices": [{"index": 0, "delta": d}]} for d in deltas] + [
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return calls, [common | {"object": "chat.completion.chunk"} | c for c in chunks] + ["[DONE]"]


def responses(body, n):
    tools = {
        t["name"]: t.get("parameters", {})
        for t in body.get("tools") or []
        if t["type"] == "function"
    }
    text = json.dumps(body["input"])
    said, calls = decide(
        tools,
        text,
        "function_call_output" in text,
        ((body.get("text") or {}).get("format") or {}).get("schema"),
    )
    output = [
        {
            "type": "function_call",
            "id": f"fc_{n}_{i}",
            "call_id": f"call_{n}_{i}",
            "name": c,
            "arguments": json.dumps(a),
            "status": "completed",
        }
        for i, (c, a) in enumerate(calls)
    ]
    output = output or [
        {
            "type": "message",
            "id": f"msg_{n}",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": said, "annotations": []}],
        }
    ]
    usage = {
        "input_tokens": 1000 + n,
        "output_tokens": 50,
        "total_tokens": 1050 + n,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {
        "id": f"resp_{n}",
        "object": "response",
        "created_at": int(time.time()),
        "model": body["model"],
        "status": "completed",
        "output": output,
        "usage": usage,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    if not body.get("stream"):
        return calls, whole
    events = [
        {
            "type": "response.created",
            "response": whole | {"output": [], "status": "in_progress", "usage": None},
        }
    ]
    events += [
        {"type": f"response.output_item.{end}", "output_index": i, "item": item}
        for i, item in enumerate(output)
        for end in ("added", "done")
    ]
    return calls, [
        e | {"sequence_number": i}
        for i, e in enumerate([*events, {"type": "response.completed", "response": whole}])
    ]


def anthropic(body, n):
    text = json.dumps(body["messages"])
    said, calls = decide(
        {t["name"]: t["input_schema"] for t in body.get("tools") or []},
        text,
        '"tool_result"' in text,
        None,
    )
    blocks = [
        {"type": "tool_use", "id": f"toolu_{n}_{i}", "name": c, "input": a}
        for i, (c, a) in enumerate(calls)
    ] or [{"type": "text", "text": said}]
    stop = "tool_use" if calls else "end_turn"
    whole = {
        "id": f"msg_{n}",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": blocks,
        "stop_reason": stop,
        "usage": {"input_tokens": 1000 + n, "output_tokens": 50},
    }
    if not body.get("stream"):
        return calls, whole
    events = [
        {
            "type": "message_start",
            "message": whole
            | {
                "content": [],
                "stop_reason": None,
                "usage": {"input_tokens": 1000 + n, "output_tokens": 1},
            },
        }
    ]
    for i, block in enumerate(blocks):
        delta = (
            {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            if calls
            else {"type": "text_delta", "text": said}
        )
        events += [
            {
                "type": "content_block_start",
                "index": i,
                "content_block": block | ({"input": {}} if calls else {"text": ""}),
            },
            {"type": "content_block_delta", "index": i, "delta": delta},
            {"type": "content_block_stop", "index": i},
        ]
    return calls, [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 50}},
        {"type": "message_stop"},
    ]


def gemini(body, n):
    declared = [f for t in body.get("tools") or [] for f in t.get("functionDeclarations", [])]
    tools = {
        f["name"]: f.get("parameters")
        or f.get("parametersJsonSchema")
        or f.get("parameters_json_schema")
        or {}
        for f in declared
    }
    text = json.dumps(body["contents"])
    said, calls = decide(tools, text, "functionResponse" in text, None)
    parts = [{"functionCall": {"name": c, "args": a}} for c, a in calls] or [{"text": said}]
    return calls, {
        "responseId": f"gem-{n}",
        "modelVersion": "gemini-2.5-flash",
        "candidates": [
            {"index": 0, "finishReason": "STOP", "content": {"role": "model", "parts": parts}}
        ],
        "usageMetadata": {
            "promptTokenCount": 1000 + n,
            "candidatesTokenCount": 50,
            "totalTokenCount": 1050 + n,
        },
    }


def serve():
    log, lock = [], threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            path = self.path.split("?")[0]
            api = {"completions": chat, "responses": responses, "messages": anthropic}.get(
                path.rsplit("/", 1)[-1], gemini
            )
            with lock:
                calls, reply = api(body, len(log) + 1)
                log.append(
                    {
                        "path": path,
                        "body": body,
                        "headers": sorted(k.lower() for k in self.headers),
                        "input_tokens": 1001 + len(log),
                        "tool_calls": calls,
                    }
                )
            time.sleep(0.05)
            if "streamGenerateContent" in path:
                reply = [reply]
            streamed = isinstance(reply, list)
            if streamed:
                text = "".join(
                    f"data: {e}\n\n"
                    if isinstance(e, str)
                    else (f"event: {e['type']}\n" if "type" in e else "")
                    + f"data: {json.dumps(e)}\n\n"
                    for e in reply
                )
            else:
                text = json.dumps(reply)
            self.send_response(200)
            self.send_header(
                "content-type", "text/event-stream" if streamed else "application/json"
            )
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    sys.stdin.read()
    truth = {
        "model_calls": len(log),
        "input_tokens": sum(r["input_tokens"] for r in log),
        "output_tokens": 50 * len(log),
        "tool_calls": sum(len(r["tool_calls"]) for r in log),
    }
    print("TRUTH", json.dumps(truth), file=sys.stderr)
    if os.environ.get("MODEL_LOG"):
        with Path(os.environ["MODEL_LOG"]).open("w") as file:
            file.writelines(json.dumps(r) + "\n" for r in log)


if __name__ == "__main__":
    serve()
