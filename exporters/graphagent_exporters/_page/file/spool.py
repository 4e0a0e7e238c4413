"""Objects that wait on disk, so that memory does not grow with their number."""

import pickle
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

T = TypeVar("T")


class Spool(Generic[T]):
    """Only what this process put in its own nameless file is ever unpickled."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._end = file, 0

    def put(self, item: T) -> int:
        """Returns its place."""
        place = self._file.seek(self._end)
        self._end += self._file.write(pickle.dumps(item))
        return place

    def __getitem__(self, place: int) -> T:
        self._file.seek(place)
        item: T = pickle.load(self._file)
        return item

    def __iter__(self) -> Iterator[T]:
        place = 0
        while place < self._end:
            item = self[place]
            place = self._file.tell()
            yield item
