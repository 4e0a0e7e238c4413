"""The store that asks a Jaeger server for traces."""

from collections.abc import Iterator
from time import time_ns

from .._model.run import Run
from .._query.filters import Query
from .._readers.jaeger_server import JaegerServer
from .._schema.ids import otel_ids_meant_by, otel_ids_of
from .store import Store, StoreOptions

_HOUR_NS = 3600 * 10**9


class JaegerStore(Store):
    """Jaeger finds traces by their id, or by time and service. All other filters apply here."""

    def __init__(self, url: str, options: StoreOptions) -> None:
        self._server = JaegerServer(url)
        super().__init__(self._server.name, options)
        if options.live:
            raise ValueError(
                f"{self.name}: the page needs a journal; `graphagent send` copies runs to one"
            )
        self._traces_called_by: dict[str, str] = {}  # by the caller's id, among the runs seen

    def require_field(self, field: str) -> None:
        """Jaeger cannot say which fields its other runs have."""

    def _candidates(self, query: Query) -> Iterator[Run]:
        for run in self.options.reading(self._fetch(query)):
            if run.caller is not None:
                otel_id = otel_ids_of(run.trace_id, run.root.attributes)[0]
                self._traces_called_by[run.caller["run"]] = otel_id
            yield run

    def _fetch(self, query: Query) -> Iterator[Run]:
        if query.trace_id is not None:
            return self._server.runs_of_traces(otel_ids_meant_by(query.trace_id))
        if query.callers is not None:
            known = self._traces_called_by
            return self._server.runs_of_traces({known[id_] for id_ in query.callers & known.keys()})
        if query.since_ns is None:
            raise ValueError(f"{self.name}: Jaeger finds runs only by --trace-id or --since")
        services = (each.text for each in query.where if (each.field, each.op) == ("service", "="))
        # A span may begin after its run did, and another machine's clock may be ahead.
        until_ns = time_ns() + _HOUR_NS if query.until_ns is None else query.until_ns + _HOUR_NS
        return self._server.runs_between(max(query.since_ns, 0), until_ns, next(services, None))

    def _total(self, query: Query) -> None:
        return None
