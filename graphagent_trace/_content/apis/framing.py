"""The ways in which a stream of JSON events is written as bytes, in both directions."""

import json
import struct
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any
from zlib import crc32

import msgspec

Json = dict[str, Any]

_decode = msgspec.json.Decoder().decode
_PRELUDE = struct.Struct(">III")  # an AWS frame's length, its headers' length, and their checksum
_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # other types state their size
_STRING_HEADER = 7


class Framing(Enum):
    SERVER_SENT = "text/event-stream"
    LINES = "application/x-ndjson"
    ARRAY = "application/json"
    AWS = "application/vnd.amazon.eventstream"


def decoded(data: bytes | str) -> Any:
    """What JSON stands for, or None if it is not JSON."""
    try:
        try:
            return _decode(data)
        except ValueError:
            return json.loads(data)  # which also takes NaN, half an emoji and a byte order mark
    except (ValueError, RecursionError):
        return None


def encoded(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value).encode()


def read_events(data: bytes) -> Iterator[Json]:
    """A stream's events, up to where it was cut. Servers' content types are not reliable.

    They come one at a time, since holding thousands would set off the garbage collector.
    """
    data = data.removeprefix(b"\xef\xbb\xbf")
    start = data[:64].lstrip()[:1]
    if start in (b"\0", b"\1"):  # the first byte of a frame's length
        events: Iterable[Any] = _aws_events(data)
    elif start == b"[":
        events = _array_items(data.decode(errors="replace"))
    elif start == b"{":
        events = map(decoded, data.splitlines())
    else:
        events = _server_sent_events(data)
    return (event for event in events if type(event) is dict)


def server_sent(event: Json) -> bytes:
    name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
    return b"%sdata: %s\n\n" % (name, encoded(event))


def aws_frame(event: Json, *, as_chunk: bool) -> bytes:
    """Converse's events are ``{name: payload}``. InvokeModel wraps the model's own in chunks."""
    if isinstance(error := event.get("error"), dict) and "type" not in event:
        kind, name, payload = "exception", error["type"], {"message": error.get("message")}
    elif as_chunk:
        kind, name, payload = "event", "chunk", {"bytes": b64encode(encoded(event)).decode()}
    else:
        kind, [(name, payload)] = "event", event.items()
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">{len(key) + 1}pBH", key.encode(), _STRING_HEADER, len(value.encode()))
        + value.encode()
        for key, value in fields.items()
    )
    content = headers + encoded(payload)
    sizes = struct.pack(">II", _PRELUDE.size + len(content) + 4, len(headers))
    frame = sizes + crc32(sizes).to_bytes(4) + content
    return frame + crc32(frame).to_bytes(4)


def _server_sent_events(data: bytes) -> Iterator[Any]:
    unfinished: list[bytes] = []  # one event's data may stand on several lines
    for line in data.splitlines():
        if line.startswith(b"data:"):
            if unfinished or (event := decoded(line[5:])) is None:
                unfinished.append(line[5:])
            else:
                yield event
        elif unfinished and not line:
            yield decoded(b"\n".join(unfinished))
            unfinished.clear()


def _array_items(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (position := text.find("{", position)) >= 0:
        try:
            item, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            return
        yield item


def _aws_events(data: bytes) -> Iterator[Any]:
    start = 0
    while start + _PRELUDE.size <= len(data):
        size, headers_size, checksum = _PRELUDE.unpack_from(data, start)
        body, end = start + _PRELUDE.size + headers_size, start + size
        if checksum != crc32(data[start : start + 8]) or not body + 4 <= end <= len(data):
            return
        headers = _aws_headers(data[start + _PRELUDE.size : body])
        payload = decoded(data[body : end - 4]) or {}
        if failure := headers.get(":exception-type") or headers.get(":error-code"):
            message = payload.get("message") or headers.get(":error-message")
            yield {"error": {"type": failure, "message": message}}
        elif (name := headers.get(":event-type")) == "chunk":
            yield decoded(b64decode(payload["bytes"]))
        else:
            payload.pop("p", None)  # padding, which hides the length of each piece of text
            yield {name: payload}
        start = end


def _aws_headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name, at = data[at + 1 : at + 1 + data[at]], at + 1 + data[at]
        size, at = _HEADER_SIZES.get(data[at]), at + 1
        if size is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
            headers[name.decode()] = data[at : at + size].decode(errors="replace")
        at += size
    return headers
