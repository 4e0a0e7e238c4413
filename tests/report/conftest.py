import pytest

from graphagent_exporters import write_report
from page_driving import settled


@pytest.fixture
def visit(browser):
    """Opens an address. Any script error, or a request to anywhere else, fails the test."""
    contexts, faults = [], []

    def open_page(url, **options):
        home = url.partition("#")[0]
        contexts.append(browser.new_context(offline=url.startswith("file:"), **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        # The server's refusals are logged too, and the page shows those.
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(home) or faults.append(request))
        page.goto(url)
        return settled(page)

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def report(visit, tmp_path):
    """Opens the report of some runs, offline."""

    def open_report(runs, address="", **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.html"
        write_report(runs, path)
        return visit(path.as_uri() + address, **options)

    return open_report
