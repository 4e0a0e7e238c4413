"""Examples wait on disk, in the order they came, until it is known where each belongs.

Memory holds only an index of them, of a few dozen bytes a run.
"""

import os
import struct
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from graphagent_trace import Run
from graphagent_trace._learning import group_value
from graphagent_trace._query import EVERY_RUN, Query

from .examples import Example, Moment

Filter = Callable[[Run], bool]
Shard = tuple[int, int]
Reader = Callable[..., Iterable[Run]]
"""Takes a ``shard``, as `load` does."""

Index = NDArray[np.void]
ENTRY = np.dtype(
    [
        ("start_ns", "<i8"),
        ("trace", "<u8"),  # hashes, as are the next three
        ("group", "<u8"),  # 0 for a run without the tag
        ("run", "<u8"),
        ("content", "<u4"),
        ("steps", "<u4"),
        ("spool", "<u8"),
        ("offset", "<u8"),
        ("size", "<u4"),
    ]
)
_pack_entry = struct.Struct("<q8s8s8sIIQQI").pack
_decode = msgspec.json.Decoder(Example).decode
_one_catcher = Lock()  # catching warnings is process-wide, and a worker may have threads


class Recipe(NamedTuple):
    """Which runs become examples, at what moment, and the tag that groups them."""

    where: Filter | None
    moment: Moment
    group_by: str | None


@dataclass(frozen=True)
class InDatabase:
    """Runs that the database picks out, so that no others are read.

    Attributes:
        left_out: How many others it holds.
    """

    url: str = field(repr=False)
    query: Query = EVERY_RUN
    left_out: int = 0


class Spooled(NamedTuple):
    entries: Index
    skipped: Counter[str]
    warnings: tuple[str, ...] = ()


def spool(runs: Iterable[Run], scratch: Path, recipe: Recipe) -> Spooled:
    """Each call has a file of its own, so a cluster may repeat one that was cut short."""
    where, moment, group_by = recipe
    name = int.from_bytes(os.urandom(8))
    entries = bytearray()
    skipped: Counter[str] = Counter()
    offset = 0
    with _path(scratch, name).open("xb") as file:
        for run in runs:
            if where is not None and not where(run):
                skipped["filtered"] += 1
            elif run.partial:
                skipped["partial"] += 1
            elif (example := moment.example(run)) is None:
                skipped["too_short"] += 1
            else:
                text = msgspec.json.encode(example)
                value = group_value(run, group_by)
                group = b"" if value is None else _hash(value)
                hashes = _hash(run.trace_id), group, _hash(run.id), zlib.crc32(text)
                place = name, offset, len(text)
                entries += _pack_entry(run.root.start_ns, *hashes, len(example.seen.steps), *place)
                offset += file.write(text)
    return Spooled(np.frombuffer(entries, ENTRY), skipped)


def spool_shard(shard: Shard, read: Reader, scratch: Path, recipe: Recipe) -> Spooled:
    """For a worker, whose warnings would otherwise end in a log that nobody reads."""
    with _one_catcher, warnings.catch_warnings(record=True, action="always") as caught:
        spooled = spool(read(shard=shard), scratch, recipe)
    return spooled._replace(warnings=tuple(str(warning.message) for warning in caught or ()))


def fetch(entries: Index, scratch: Path) -> Iterator[Example]:
    places = entries[["spool", "offset", "size"]].tolist()
    for name, neighbours in groupby(places, itemgetter(0)):
        with _path(scratch, name).open("rb") as file:
            for _, offset, size in neighbours:
                file.seek(offset)
                yield _decode(file.read(size))


def _path(scratch: Path, name: int) -> Path:
    return scratch / f"{name:x}.spool"


def _hash(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=8).digest()
