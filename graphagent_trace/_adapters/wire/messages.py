"""Requests, answers and bodies, in terms that belong to no HTTP client."""

import builtins
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..support.errors import exception_like

MAX_BODY_BYTES = 256 * 2**20
WHOLE_BODIES = (bytes, str, bytearray, memoryview)

Decode = Callable[[bytes, str], bytes]
"""Undoes a ``content-encoding``. Each client has its own, for the encodings that it accepts."""


class Request(NamedTuple):
    """Where a request goes. ``target`` is the path and the query, as they are sent."""

    method: str
    scheme: str
    host: str
    port: int | None
    target: str

    @classmethod
    def to(cls, method: str, url: str) -> "Request":
        parts = urlsplit(url)
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        return cls(method, parts.scheme, parts.hostname or "", parts.port, target)

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.real_port}{self.target}"

    @property
    def real_port(self) -> int:
        return self.port or (443 if self.scheme in ("https", "wss") else 80)


class Answer(NamedTuple):
    """A reply that is given in the server's place.

    Attributes:
        status: 0 if the request is to fail before any reply.
        failure: The type and the text of the error with which it fails after the last chunk.
        before_end: An async reader waits for this after the last chunk.
    """

    status: int
    headers: Mapping[str, str] = {}
    chunks: Sequence[bytes] = ()
    failure: tuple[str, str] | None = None
    before_end: Callable[[], Awaitable[None]] | None = None

    def error(self, usual: type[Exception], *modules: ModuleType) -> Exception | None:
        """The failure, as the class of that name in a client's modules, or else the usual one."""
        if self.failure is None:
            return None
        name, text = self.failure
        found = (vars(module).get(name) for module in (*modules, builtins))
        base = next((c for c in found if isinstance(c, type) and issubclass(c, Exception)), usual)
        return exception_like(base, base.__name__, text)

    def raise_if_unanswered(self, error: Exception | None) -> None:
        if error is not None and not self.status:
            raise error

    def body(self, error: Exception | None) -> Iterator[bytes]:
        yield from self.chunks
        if error is not None:
            raise error

    async def body_async(self, error: Exception | None) -> AsyncGenerator[bytes]:
        for chunk in self.chunks:
            yield chunk
        if self.before_end is not None:
            await self.before_end()
        if error is not None:
            raise error


def header_of(headers: Any, name: str) -> str | None:
    """A request's header, from a mapping or from pairs, whose text may be bytes in any case."""
    if hasattr(headers, "get_list"):  # httpx's, which ignores case, and is slow to list
        return headers.get(name) if name in headers else None
    for key, value in headers.items() if hasattr(headers, "items") else headers:
        if _as_text(key).lower() == name:
            return _as_text(value)
    return None


def _as_text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class Sink:
    """Takes a body's chunks as they pass, and keeps them up to a limit."""

    def __init__(self, keeps: bool = True) -> None:
        self._chunks: list[bytes] | None = [] if keeps else None
        self._size = 0

    def add(self, chunk: bytes) -> None:
        if self._chunks is not None:
            self._chunks.append(chunk if type(chunk) is bytes else as_bytes(chunk))
            self._size += len(chunk)
            if self._size > MAX_BODY_BYTES:
                self._chunks = None

    def take(self) -> bytes | None:
        """All that came, or None if it was not kept."""
        chunks, self._chunks = self._chunks, None
        return None if chunks is None else b"".join(chunks)

    def end(self) -> None:
        """The body is whole."""

    def close(self) -> None:
        """The reader wants no more."""

    def fail(self, error: BaseException) -> None:
        """Reading raised this."""

    def copying(self, chunks: Iterable[bytes]) -> Generator[bytes]:
        try:
            for chunk in chunks:
                self.add(chunk)
                yield chunk
        except BaseException as error:
            self.fail(error)
            raise
        self.end()

    async def copying_async(self, chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
        source = aiter(chunks)
        try:
            async for chunk in source:
                self.add(chunk)
                yield chunk
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            if isinstance(source, AsyncGenerator):
                await source.aclose()
        self.end()


class Upload(Sink):
    """A request's body, which is kept only if it begins as JSON does, plain or compressed."""

    def add(self, chunk: bytes) -> None:
        if not self._size and as_bytes(chunk[:64]).lstrip()[:1] not in b"{\x1f\x28\x78":
            self._chunks = None
        super().add(chunk)


def as_bytes(chunk: str | bytes | bytearray | memoryview) -> bytes:
    """A copy, since the sender may fill its buffer anew."""
    return chunk.encode(errors="replace") if isinstance(chunk, str) else bytes(chunk)
