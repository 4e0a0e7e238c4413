"""A scripted stand-in for OpenAI's and Anthropic's servers, on loopback.

    with ScriptedModel(Reply(calls=[("weather", {"city": "Oslo"})]), "It rains.") as model:
        OpenAI(**model.openai).chat.completions.create(model="gpt-4o-mini", messages=[...])
        Anthropic(**model.anthropic).messages.create(...)

It speaks chat completions, Responses and Anthropic's messages, streamed or not.
"""

import json
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Reply:
    """One answer. As in our own record, `input_tokens` includes the cached tokens, and
    `output_tokens` the reasoning. A `status` other than 200 sends `text` as an error."""

    text: str = ""
    calls: Sequence[tuple[str, dict]] = ()  # each tool's name and arguments
    input_tokens: int = 20
    output_tokens: int = 5
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0  # only Anthropic's API reports these
    reasoning_tokens: int = 0  # only OpenAI's APIs report these
    status: int = 200


class ScriptedModel:
    """Answers each request with the next reply, and goes on repeating the last.

    A reply is a `Reply`, its text, or a function from the request's body to either, which may
    block. The Nth request's Mth tool call has the id ``call_N_M``, both counted from 1.
    """

    def __init__(self, *script):
        self.script = script or ("Hello there.",)
        self.requests = []  # the body of every request
        self.heads = []  # and its path and headers
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        # Keyword arguments for the two clients, and the same settings for another process.
        self.openai = {"base_url": f"{self.url}/v1", "api_key": "scripted", "max_retries": 0}
        self.anthropic = {**self.openai, "base_url": self.url}
        self.env = {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "scripted",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "scripted",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, headers, request):
        """The request's number and its reply."""
        with self._lock:
            self.requests.append(request)
            self.heads.append((path, headers))
            number = len(self.requests)
        reply = self.script[min(number, len(self.script)) - 1]
        reply = reply(request) if callable(reply) else reply
        return number, Reply(reply) if isinstance(reply, str) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        if path not in APIS:
            return self.send_failure(404, f"the scripted stand-in has no {path}")
        number, reply = self.server.model.answer(path, self.headers, request)
        if reply.status != 200:
            return self.send_failure(reply.status, reply.text)
        whole, streamed = APIS[path]
        answer = whole(request, number, reply)
        if request.get("stream"):
            return self.send(200, "text/event-stream", "".join(streamed(answer, request)))
        return self.send(200, "application/json", json.dumps(answer))

    def send_failure(self, status, message):
        failure = {"type": "error", "error": {"type": "api_error", "message": message}}
        self.send(status, "application/json", json.dumps(failure))

    def send(self, status, content_type, text):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):  # the client has cancelled the call
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _calls(number, reply):
    return [(f"call_{number}_{n}", *call) for n, call in enumerate(reply.calls, 1)]


def _pieces(text):
    return re.findall(r"\S+\s*|\s+", text or "")


def _event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"


def _completion(request, number, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
            for id, name, a in _calls(number, reply)
        ]
    finish_reason = "tool_calls" if reply.calls else "stop"
    return {
        "id": f"chatcmpl-{number}",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cache_read_tokens},
            "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        },
    }


def _completion_stream(answer, request):
    def chunk(choices, usage=None):
        fields = {**answer, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(fields)}\n\n"

    def delta(finish_reason=None, **fields):
        return chunk([{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    (choice,) = answer["choices"]
    yield delta(role="assistant")
    for piece in _pieces(choice["message"]["content"]):
        yield delta(content=piece)
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        function = call["function"]
        yield delta(tool_calls=[{**call, "index": index, "function": function | {"arguments": ""}}])
        for piece in _pieces(function["arguments"]):
            yield delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield delta(choice["finish_reason"])
    if (request.get("stream_options") or {}).get("include_usage"):
        yield chunk([], answer["usage"])
    yield "data: [DONE]\n\n"


def _response(request, number, reply):
    text = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": []}
    message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [text]}
    calls = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        | {"arguments": json.dumps(arguments)}
        for id, name, arguments in _calls(number, reply)
    ]
    return {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "completed",
        "output": [item | {"status": "completed"} for item in [message] * bool(reply.text) + calls],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": request.get("tools", []),
        "instructions": request.get("instructions"),
        "usage": {
            "input_tokens": reply.input_tokens,
            "output_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
            "input_tokens_details": {"cached_tokens": reply.cache_read_tokens},
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        },
    }


def _response_stream(answer, request):
    for number, (type, fields) in enumerate(_response_events(answer)):
        yield _event(f"response.{type}", sequence_number=number, **fields)


def _response_events(answer):
    yield "created", {"response": answer | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(answer["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        begun = item | empty | {"status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": begun}
        if item["type"] == "message":
            (part,) = item["content"]
            place["content_index"] = 0
            yield "content_part.added", place | {"part": part | {"text": ""}}
            for piece in _pieces(part["text"]):
                yield "output_text.delta", place | {"delta": piece, "logprobs": []}
            yield "output_text.done", place | {"text": part["text"], "logprobs": []}
            yield "content_part.done", place | {"part": part}
        else:
            for piece in _pieces(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": piece}
            whole = {"name": item["name"], "arguments": item["arguments"]}
            yield "function_call_arguments.done", place | whole
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": answer}


def _message(request, number, reply):
    calls = [
        {"type": "tool_use", "id": id, "name": name, "input": arguments}
        for id, name, arguments in _calls(number, reply)
    ]
    return {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [{"type": "text", "text": reply.text}] * bool(reply.text) + calls,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            # Anthropic counts cached tokens apart from the rest.
            "input_tokens": reply.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens,
            "output_tokens": reply.output_tokens,
            "cache_read_input_tokens": reply.cache_read_tokens,
            "cache_creation_input_tokens": reply.cache_write_tokens,
        },
    }


def _message_stream(answer, request):
    usage = answer["usage"]
    begun = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield _event("message_start", message=answer | begun)
    for index, block in enumerate(answer["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        else:
            empty, pieces = {"input": {}}, _pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield _event("content_block_start", index=index, content_block=block | empty)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    stop = {"stop_reason": answer["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=stop, usage={"output_tokens": usage["output_tokens"]})
    yield _event("message_stop")


APIS = {
    "/v1/chat/completions": (_completion, _completion_stream),
    "/v1/responses": (_response, _response_stream),
    "/v1/messages": (_message, _message_stream),
}
