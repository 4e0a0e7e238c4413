"""Exchanges with providers, real or scripted, as the steps that record them."""

import gzip
import json
from base64 import b64decode
from functools import cache

from graphagent_trace._content.apis import read_reply, read_request

OPENAI = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
ANTHROPIC = "https://api.anthropic.com/v1/messages"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
OLLAMA = "http://localhost:11434/api"


@cache
def real_exchanges(public_traces):
    """Each line of the public file, with its request as we read it and its reply's bytes."""
    found = []
    with gzip.open(public_traces.parent / "exchanges" / "exchanges.jsonl.gz") as lines:
        for each in map(json.loads, lines):
            query = "?alt=sse" if ":streamGenerateContent" in each["url"] else ""
            data = (
                b64decode(each["reply_base64"])
                if "reply_base64" in each
                else each["reply"].encode()
            )
            found.append((each, asked(each["url"] + query, each["request"]), data))
    return found


def asked(url, body):
    return read_request("POST", url, json.dumps(body).encode())


def asked_for_a_stream(exchange):
    url = exchange["url"].replace(":generateContent", ":streamGenerateContent")
    url = url + "-stream" if url.endswith("/converse") else url
    return asked(f"{url}?alt=sse", exchange["request"] | {"stream": True})


def events(*items):
    return "".join(f"data: {json.dumps(item)}\n\n" for item in items).encode()


def call(url, body, reply):
    """A step for `said_runs.recorded`. ``reply`` is a mapping, or the bytes of a stream."""
    request = asked(url, body)
    got = read_reply(request, reply if isinstance(reply, bytes) else json.dumps(reply).encode())
    return request.attributes | got.attributes, request.body, got.body


def completion(*said, model="gpt-4o", reason="stop", **more):
    choices = [{"index": n, "finish_reason": reason, "message": m} for n, m in enumerate(said)]
    return {"id": "c1", "model": model, "choices": choices, **more}


def claude_says(*content, reason="end_turn", **usage):
    blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
    common = {"type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    usage = {"input_tokens": 0, "output_tokens": 0} | usage
    return common | {"content": blocks, "stop_reason": reason, "usage": usage}


def response(*texts, **more):
    content = ([{"type": "output_text", "text": text}] for text in texts)
    output = [{"type": "message", "role": "assistant", "content": each} for each in content]
    return {"id": "r1", "model": "gpt-5", "status": "completed", "output": output, **more}


def filled(value):
    """Without what clients add as they put a stream together, or leave empty."""
    added = ("parsed", "parsed_arguments", "parsed_output", "index", "obfuscation")
    if isinstance(value, dict):
        kept = {key: filled(item) for key, item in value.items() if key not in added}
        return {key: item for key, item in kept.items() if item not in (None, "", [], {})}
    return list(map(filled, value)) if isinstance(value, list) else value
