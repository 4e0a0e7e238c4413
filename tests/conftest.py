import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from support import run_command

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No library may report on its own use, here or in the processes that the tests start.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", LANGSMITH_TRACING="false", DO_NOT_TRACK="1")

# A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if os.name != "posix" and item.get_closest_marker("posix"):
        pytest.skip("needs POSIX")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skip_in_ci((yield))


def fail_skip_in_ci(report):
    if report.skipped and os.environ.get("GRAPHAGENT_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip here. {report.longrepr[2]}"
    return report


@pytest.fixture
def cli(tmp_path):
    """Runs `graphagent ARGS` as a real process, in the test's own folder."""
    return lambda *args, **options: run_command(*args, cwd=tmp_path, **options)


@pytest.fixture(scope="session")
def public_traces():
    folder = os.environ.get("GRAPHAGENT_DATA")
    if not folder:
        pytest.skip("GRAPHAGENT_DATA does not name a folder of public traces")
    return Path(folder)


@pytest.fixture(scope="session")
def tools():
    """The folder in which `make tools` installed Jaeger and Mermaid."""
    folder = Path(os.environ.get("GRAPHAGENT_TOOLS", Path(__file__).parents[1] / ".tools"))
    if not folder.is_dir():
        pytest.skip("run `make tools` first")
    return folder


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium, for tests that are not async: Playwright runs a loop of its own."""
    playwright = pytest.importorskip("playwright.sync_api")
    path = os.environ.get("GRAPHAGENT_CHROMIUM") or shutil.which("chromium")
    if not path:
        pytest.skip("chromium is not on PATH, and GRAPHAGENT_CHROMIUM is not set")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield chromium
        chromium.close()
