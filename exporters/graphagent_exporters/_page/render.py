"""Puts the markup, the styles, the scripts and any data into one document."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

_STYLES = ("page.css", "pictures.css", "reading.css")
# The scripts share one scope, so that a single file can hold them with no build step.
_FIRST_SCRIPTS = ("dom.js", "words.js", "address.js")
_VIEW_SCRIPTS = (
    *("layout.js", "graph.js", "plots.js", "filter_bar.js", "runs.js", "nodes.js", "flow.js"),
    *("compare.js", "trends.js", "values.js", "conversation.js", "timeline.js", "step.js"),
    *("scores.js", "session.js", "run_graph.js", "run.js", "places.js", "main.js"),
)


class Document(NamedTuple):
    html: str
    policy: str  # its Content Security Policy


def render_page(data: str | None = None, details: Sequence[str] = ()) -> Document:
    """A file's page, given the JSON of its data and of its runs; otherwise the live one."""
    source = "live_source.js" if data is None else "file_source.js"
    style, script = _read(*_STYLES), _read(*_FIRST_SCRIPTS, source, *_VIEW_SCRIPTS)
    policy = (
        "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; "
        f"style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    )
    if data is None:
        policy += "; connect-src 'self'"
    templates = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    html = templates.from_string(_read("page.html")).render(
        data=data, details=details, style=style, script=script, policy=policy
    )
    return Document(html, policy)


def _read(*names: str) -> str:
    assets = files(__package__) / "assets"
    return "\n".join((assets / name).read_text("utf-8") for name in names)


def _digest(source: str) -> str:
    """How a Content Security Policy names the one inline script or style that it allows."""
    return "sha256-" + b64encode(sha256(source.encode()).digest()).decode()
