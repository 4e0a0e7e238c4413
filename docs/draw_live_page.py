"""Takes images/live-page.png from a fresh run of an example:  python docs/draw_live_page.py

It needs LangGraph, Playwright and Chromium.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from page_driving import ROWS, serving, settled  # noqa: E402
from support import run_command  # noqa: E402

with tempfile.TemporaryDirectory() as folder:
    example = ROOT / "examples" / "langgraph_agent.py"
    run_command(
        "run", "--content", example, cwd=folder, check=True, env={"LANGSMITH_TRACING": "false"}
    )
    with serving(cwd=folder) as url, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1460, "height": 1020})
        page.goto(url)
        page.click(ROWS)
        page.wait_for_selector("#conversation .turn")
        settled(page).mouse.move(0, 0)
        page.screenshot(path=ROOT / "docs" / "images" / "live-page.png")
