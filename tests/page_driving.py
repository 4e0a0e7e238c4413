"""Starts `graphagent ui`, and reads the page as a person would."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from graphagent_trace import to_otlp_json

ROWS = "#run-table tbody th a"


@contextmanager
def serving(*args, **options):
    """Gives the address of a real `graphagent ui`, on loopback, once it has read its runs."""
    argv = [sys.executable, "-m", "graphagent_cli", "ui", "--port", "0", *map(str, args)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            url = server.stdout.readline().split()[-1] + "/"
            eventually(lambda: ask(url, "state")["progress"] is None)
            yield url
        finally:
            server.terminate()
    assert server.returncode == 0


def post(url, body):
    request = Request(url, body.encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
        return json.load(response)


def ask(url, question, /, **parts):
    """Asks the server as the page does."""
    return post(f"{url}api/{question}", json.dumps(parts))


def eventually(find):
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def stored(runs, folder):
    (folder / "runs.jsonl").write_text("".join(f"{to_otlp_json(run)}\n" for run in runs))
    return folder


def settled(page):
    """Waits until the page has drawn all that its address names."""
    page.wait_for_selector("body[aria-busy=false]", state="attached")
    return page


def go(page, **address):
    page.goto(f"{page.url.partition('#')[0]}#{urlencode(address, doseq=True)}")
    return settled(page)


def texts(page, selector):
    return settled(page).locator(selector).all_text_contents()


def facts(page, selector):
    return dict(zip(texts(page, f"{selector} dt"), texts(page, f"{selector} dd"), strict=True))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def type_filter(page, text):
    address = page.url
    page.fill("#filter", text)
    page.press("#filter", "Enter")
    page.wait_for_url(lambda url: url != address)
    page.get_by_text("Searching…").wait_for(state="hidden")
    return settled(page)


def copied(page, button):
    """What pressing a button puts on the clipboard."""
    button.click()
    page.get_by_role("button", name="Copied").wait_for()
    page.context.grant_permissions(["clipboard-read"])
    return page.evaluate("navigator.clipboard.readText()")
