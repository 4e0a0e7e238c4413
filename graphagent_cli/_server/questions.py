"""What the page may ask the server."""

from dataclasses import replace
from typing import Annotated, Literal

from msgspec import Meta, Struct

from graphagent_trace._query import Query
from graphagent_trace._store import Store


class Filter(Struct, frozen=True):
    """The parts of the page's address that choose runs.

    Attributes:
        find: An id if any run has it, and until then text to search for.
        until: In epoch milliseconds.
    """

    where: tuple[str, ...] = ()
    find: str | None = None
    search: str | None = None
    flow: str | None = None
    cause: tuple[str, str | None, str, str] | None = None
    trace: str | None = None
    id: str | None = None
    until: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    replays: bool = True

    def query(self, store: Store) -> Query:
        """Raises ValueError, saying what would have worked."""
        is_id = self.find is not None and store.count(Query(any_id=self.find)) > 0
        query = replace(
            Query.parse(self.where, self.search or (None if is_id else self.find)),
            any_id=self.find if is_id else None,
            trace_id=self.trace,
            run_id=self.id,
            cause=self.cause,
            replays=self.replays,
            until_ns=None if self.until is None else int(self.until * 1e6),
        )
        return query if self.flow is None else query.of_flow(self.flow)


class Question(Struct, frozen=True):
    """Each kind of question uses a few of these.

    Attributes:
        for_figures: Whether to count only the runs that figures are of, which replays are not.
    """

    filter: Filter = Filter()
    field: str | None = None
    for_figures: bool = False
    descending: bool = True
    offset: Annotated[int, Meta(ge=0, le=2**40)] = 0
    limit: Annotated[int, Meta(ge=0, le=200)] = 20
    period: Literal["minute", "hour", "day"] | None = None
    run: str = ""
    runs: Annotated[tuple[str, ...], Meta(max_length=200)] = ()
    step: int = 0
    name: str = ""
    text: str = ""
    factor: float = 1.0
    before: str = ""
    after: str = ""
