"""The options of `graphagent run`. The command imports this, so it must load no engine."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from graphagent_exporters import Journal, OtlpExporter


class Settings(NamedTuple):
    journal: str
    otlp: str | None
    track_keys: bool
    content: bool
    runtime: bool
    propagate: list[str] | None
    max_bytes: int | None
    keep_days: float | None
    redact: str | None
    tags: dict[str, str]
    subprocesses: bool
    import_folders: list[str]
    """Where the program's own modules are, since ``redact`` is imported before it starts."""
    is_child: bool = False

    def for_children(self) -> Settings:
        """They may start in another folder."""
        is_url = "://" in self.journal
        journal = self.journal if is_url else os.path.abspath(self.journal)  # noqa: PTH100
        return self._replace(journal=journal, is_child=True)

    def destinations(
        self, redact: Callable[[str], str] | None = None
    ) -> dict[str, Journal | OtlpExporter]:
        """By what the summary calls them. None opens anything until it is used."""
        import graphagent_exporters as exporters

        journal = exporters.Journal(
            self.journal, max_bytes=self.max_bytes, keep_days=self.keep_days, redact=redact
        )
        named: dict[str, Journal | OtlpExporter] = {"journal": journal}
        if self.otlp is not None:
            named["collector"] = exporters.OtlpExporter(self.otlp, redact=redact)
        return named
