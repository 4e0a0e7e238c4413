"""Undoes compression a little at a time, so that the caller can stop at its limit."""

import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO

GZIP = b"\x1f\x8b"
ZSTD = b"\x28\xb5\x2f\xfd"

_BLOCK_BYTES = 2**16
# zstd's decoder has no bound on its output, and these few bytes give at most 16 MiB.
_ZSTD_STEP_BYTES = 512


def gunzipped(stored: IO[bytes]) -> Iterator[bytes]:
    """Raises ValueError, after all that was sound, if the data is damaged or cut short."""
    try:
        with gzip.GzipFile(fileobj=stored) as stream:
            yield from iter(partial(stream.read1, _BLOCK_BYTES), b"")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"damaged gzip data ({error})") from None


def inflated(stored: IO[bytes]) -> Iterator[bytes]:
    """As `gunzipped`, for what HTTP calls deflate."""
    stream = zlib.decompressobj()
    try:
        while not stream.eof:
            data = stream.unconsumed_tail or stored.read(_BLOCK_BYTES)
            block = stream.decompress(data, _BLOCK_BYTES)
            if not data and not block:
                raise zlib.error("it is cut short")
            yield block
    except zlib.error as error:
        raise ValueError(f"damaged deflate data ({error})") from None


def unzstd(stored: IO[bytes]) -> Iterator[bytes]:
    """As `gunzipped`. The library's own stream would take data that is cut short for whole."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    frame = None
    try:
        for data in iter(partial(stored.read, _ZSTD_STEP_BYTES), b""):
            while data:
                frame = frame or decompressor.decompressobj()
                if block := frame.decompress(data):
                    yield block
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    except zstandard.ZstdError as error:
        raise ValueError(f"damaged zstd data ({error})") from None
    if frame is not None:
        raise ValueError("damaged zstd data (it is cut short)")


def joined(blocks: Iterator[bytes], max_bytes: int) -> bytes | None:
    """All the blocks, or None as soon as they hold more than ``max_bytes``."""
    whole = io.BytesIO()
    for block in blocks:
        whole.write(block)
        if whole.tell() > max_bytes:
            return None
    return whole.getvalue()
