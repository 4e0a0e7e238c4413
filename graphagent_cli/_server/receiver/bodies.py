"""Reads requests' bodies within one bound on memory for all, and a time limit for each."""

import asyncio
import io
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect, Request

MAX_REQUEST_BYTES = 64 * 2**20  # as the specification recommends
HELD_BYTES = 2 * MAX_REQUEST_BYTES
# More room that only small bodies may use, so that large, stalled ones do not shut them out.
RESERVED_BYTES = 32 * 2**20
SMALL_BYTES = 2**20
BODY_SECONDS = 30  # three times as long as OTLP's senders wait by default


class RefusalError(Exception):
    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def too_large() -> RefusalError:
    limit = f"{MAX_REQUEST_BYTES // 2**20} MiB"
    return RefusalError(
        413, f"a request may hold {limit}, when uncompressed too; send fewer at once"
    )


class Bodies:
    """For one event loop."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def of(self, request: Request) -> AsyncIterator[io.BytesIO]:
        """The whole body, which counts against the bound until the block ends."""
        stated = request.headers.get("content-length", "")
        if re.fullmatch("[0-9]{1,20}", stated) and int(stated) > MAX_REQUEST_BYTES:
            raise too_large()
        with io.BytesIO() as body:
            try:
                await self._read(request, body)
                body.seek(0)
                yield body
            finally:
                self._held -= body.seek(0, io.SEEK_END)

    async def _read(self, request: Request, body: io.BytesIO) -> None:
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    self._held += body.write(chunk)
                    if body.tell() > MAX_REQUEST_BYTES:
                        raise too_large()
                    if self._held > HELD_BYTES + RESERVED_BYTES * (body.tell() <= SMALL_BYTES):
                        raise RefusalError(503, "too much is arriving at once")
        except ClientDisconnect:
            raise RefusalError(400, "the body is cut short") from None
        except TimeoutError:  # 503, since that is a status on which senders try again
            raise RefusalError(503, f"the body took more than {BODY_SECONDS} s to arrive") from None
