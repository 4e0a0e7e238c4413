"""Bounds the values of metrics' labels, since each new one costs a back end a series for good."""

from graphagent_trace._schema import hide_credentials

from .._delivery.ledger import logger

OTHER = "(other)"
MAX_FLOWS = 100
MAX_NODES = 500
MAX_MODELS = 500
MAX_CHARACTERS = 100


class Labels:
    """The first names to be seen stand for themselves, and all later ones become `OTHER`."""

    def __init__(self) -> None:
        self._flows = _FirstSeen("flows", MAX_FLOWS)
        self._nodes = _FirstSeen("nodes", MAX_NODES)
        self._models = _FirstSeen("pairs of a node and a model", MAX_MODELS)

    def flow(self, name: str) -> str:
        return self._flows.label((), name)

    def node(self, flow: str, name: str) -> str:
        return self._nodes.label((flow,), name)

    def model(self, flow: str, node: str, name: str) -> str:
        return self._models.label((flow, node), name)


class _FirstSeen:
    def __init__(self, what: str, limit: int) -> None:
        self._what = what
        self._limit = limit
        self._seen: set[tuple[tuple[str, ...], str]] = set()
        self._warned = False

    def label(self, within: tuple[str, ...], name: str) -> str:
        key = within, hide_credentials(name)[:MAX_CHARACTERS]
        if len(self._seen) < self._limit:
            self._seen.add(key)
        if key in self._seen:
            return key[1]
        if not self._warned:
            self._warned = True
            logger.warning("Metrics: past %d %s, the rest are %r", self._limit, self._what, OTHER)
        return OTHER
