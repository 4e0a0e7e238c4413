import logging

import pytest


@pytest.fixture(autouse=True)
def nothing_logged(caplog):
    """An adapter logs its own errors and goes on, so a test would not otherwise see them."""
    yield
    ours = [r for r in caplog.get_records("call") if r.name.startswith("graphagent")]
    assert [r.getMessage() for r in ours if r.levelno >= logging.WARNING] == []
