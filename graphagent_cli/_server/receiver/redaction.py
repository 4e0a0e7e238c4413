"""Takes credentials out of received spans and log records, and applies ``--redact`` to them."""

from typing import Any

import msgspec
from msgspec.structs import replace

from graphagent_trace._content import parsed
from graphagent_trace._model import Redactor
from graphagent_trace._schema import (
    CONTENT_DETAILS,
    ESCAPED,
    OURS,
    RESULT,
    TAG,
    Event,
    RawLog,
    Record,
    hide_credentials,
)


class RecordRedactor:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._resource: tuple[dict[str, Any], dict[str, Any]] = {}, {}  # the latest, and its copy

    def record(self, record: Record) -> Record:
        if isinstance(record, RawLog):
            return replace(record, event=self._event(record.event))
        if record.resource is not self._resource[0]:  # spans that share one are stored together
            self._resource = record.resource, self._attributes(record.resource)
        return replace(
            record,
            name=hide_credentials(record.name),
            resource=self._resource[1],
            attributes=self._attributes(record.attributes),
            error=record.error and self._redactor.text(record.error),
            events=tuple(map(self._event, record.events)),
        )

    def _event(self, event: Event) -> Event:
        name, attributes = self._redactor.text(event.name), self._attributes(event.attributes)
        return Event(event.time_ns, name, attributes)

    def _attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        hidden: dict[str, Any] = hide_credentials(attributes)
        if not self._redactor.redacts:
            return hidden
        # JSON text is redacted as data, so that it can still be read as messages.
        given = {key: _data(value) for key, value in hidden.items() if not _holds_names(key)}
        redacted = self._redactor.changes({"attributes": given})["attributes"]
        return hidden | {
            key: new if given[key] is hidden[key] else msgspec.json.encode(new).decode()
            for key, new in redacted.items()
            if new != given[key]
        }


def _holds_names(key: str) -> bool:
    """Whether it is one of the ids and names from which our own spans become a run again."""
    return key.startswith(OURS) and not key.startswith((TAG, ESCAPED, RESULT, *CONTENT_DETAILS))


def _data(value: Any) -> Any:
    return parsed(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
