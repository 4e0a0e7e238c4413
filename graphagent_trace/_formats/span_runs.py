"""Gathers spans, from any number of lines and files, into runs."""

from collections.abc import Iterable, Iterator

from .._run import Run
from .foreign import foreign_run
from .raw_span import RawSpan


class Traces:
    """Spans by trace."""

    def __init__(self) -> None:
        self._spans: dict[str, list[RawSpan]] = {}

    def add(self, file_name: str, spans: Iterable[RawSpan]) -> None:
        for span in spans:
            self._spans.setdefault(span.trace_id, []).append(span)

    def runs(self) -> Iterator[Run]:
        for trace_id in list(self._spans):
            yield foreign_run(self._spans.pop(trace_id))
