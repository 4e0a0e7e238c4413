"""The report as people use it, in Chromium."""

import asyncio
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import pytest
from msgspec.structs import replace

from graphagent import END, Flow, Graph, Map, Node, State
from graphagent_trace import Log, Run, Wait, load
from page_driving import ROWS, facts, go, press, settled, texts, type_filter
from report_runs import (
    HOSTILE,
    chain,
    diamond,
    fan_out,
    hostile,
    nest,
    partial,
    refund,
    root,
    shop,
    step,
)
from said_runs import model, talk, user
from support import node

pytestmark = pytest.mark.real

ERROR = ("KeyError", "no such key", "Traceback: line 1")
# Points along each edge that lie well inside a box, in the screen's coordinates.
EDGES_OVER_BOXES = """(graph) => {
    const boxes = [...graph.querySelectorAll(".vertex:not(.frame) > rect")]
        .map((box) => box.getBoundingClientRect());
    return [...graph.querySelectorAll(".edge .line")].flatMap((line) => {
        const [length, toScreen] = [line.getTotalLength(), line.getScreenCTM()];
        return Array.from({length: 24}, (_, at) =>
            line.getPointAtLength(length * at / 23).matrixTransform(toScreen));
    }).filter(({x, y}) => boxes.some((box) =>
        x > box.left + 3 && x < box.right - 3 && y > box.top + 3 && y < box.bottom - 3)).length;
}"""
# The least contrast, by WCAG's formula, of any text outside the pictures with what is behind it.
LEAST_CONTRAST = """() => {
    const canvas = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) =>
            value / 255 <= 0.04045 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
    };
    return Math.min(...[...document.querySelectorAll("body :not(script, svg *)")]
        .filter((element) => [...element.childNodes].some((child) => child.data?.trim()))
        .map((element) => luminance(getComputedStyle(element).color) / luminance(behind(element)))
        .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""
# Messages, tags and axis labels that pass the edge of the screen, or of a box that clips them.
CUT_OFF = """() => [...document.querySelectorAll(".message, .tag, .note, .said, .axis b, .chip")]
    .filter((element) => element.checkVisibility())
    .filter((element) => element.scrollWidth > element.clientWidth + 1
        || [document.body, element.closest(".card, .track") ?? document.body].some((box) =>
            element.getBoundingClientRect().right > box.getBoundingClientRect().right + 1))
    .map((element) => element.textContent)
    .concat(document.documentElement.scrollWidth > innerWidth ? ["the page"] : [])"""


def mixed(count=30):
    """Each is slower than the last, and the fourth fails."""
    return [diamond(n, 60 + n / 10, ERROR if n == 3 else None) for n in range(count)]


def wait_for_run(page, trace_id):
    page.locator("#run-facts").get_by_text(trace_id, exact=True).wait_for()


def test_the_overview_gives_shares_failures_and_totals(report):
    page = report([diamond(n, error=ERROR if n == 0 else None) for n in range(4)])
    assert texts(page, "#totals b") == ["4", "25%", "KeyError", "100 ms", "100 ms", "28"]
    assert texts(page, "#error-rows li > :not(a)") == ["1", "KeyError in writeno such key"]
    page.get_by_role("link", name="Flow").click()
    assert texts(page, "#node-table tbody th") == ["slow", "write", "plan", "quick"]
    assert texts(page, "#node-table .share") == ["60%", "30%", "10%", "0%"]
    assert texts(page, "#flow-graph .vertex[data-tone=failed] text")[::2] == ["write", "25% fail"]
    assert sorted(texts(page, "#flow-graph .edge title")) == [
        f"{edge}: next ×4"
        for edge in ("plan → quick", "plan → slow", "quick → write", "slow → write")
    ]
    fills = page.locator("#flow-graph .vertex > rect").evaluate_all(
        "(boxes) => boxes.map((box) => getComputedStyle(box).fill)"
    )
    assert len(set(fills)) == 4


def test_the_paths_say_how_parallel_steps_are_listed(report):
    page = report([diamond(), replace(diamond(1), steps=diamond().steps[:3])], "#view=flow")
    assert page.get_by_text("Parallel steps are listed by name.").is_visible()


def test_a_run_shows_its_critical_path_error_logs_and_attributes(report):
    page = report(diamond(error=ERROR))
    assert "The failure began in write — KeyError: no such key" in page.inner_text("#run-notes")
    assert texts(page, "#step pre") == ["Traceback: line 1"]
    assert texts(page, "#run-graph .critical > .name") == ["plan", "slow", "write"]
    assert texts(page, ".step:has(.waited) bdi") == ["plan", "slow", "write"]
    whole, slow = (page.locator(f"#step-{n} .bar").bounding_box() for n in (0, 3))
    assert (slow["x"] - whole["x"]) / whole["width"] == pytest.approx(0.1, abs=0.01)
    assert slow["width"] / whole["width"] == pytest.approx(0.6, abs=0.01)

    page.locator("#run-graph .vertex", has_text="quick").click()
    assert texts(page, ".step[aria-selected=true] bdi") == ["quick"]
    assert facts(page, "#step")["Slack"] == "40 ms"
    assert texts(page, "#step .logs li") == ["30 msquick cache hitkeys=[1, 2]"]
    page.click("#step-3")
    assert texts(page, "#run-graph [aria-pressed=true] .name") == ["slow"]
    assert facts(page, "#step .attributes") == {"model": "small", "input_tokens": "7"}


def test_sorting_and_paging_drive_the_list(report):
    page = report(mixed())
    assert texts(page, ROWS) == [f"ticket-{n}" for n in range(29, 14, -1)]
    page.click("#next")
    assert texts(page, "#matches") == ["16–30 of 30 runs"]
    for first in ("ticket-29", "ticket-0"):
        page.locator("#run-table").get_by_role("button", name="Duration").click()
        assert texts(page, ROWS)[0] == first
    type_filter(page, "version=v1")
    assert texts(page, ROWS)[:2] == ["ticket-1", "ticket-3"]
    assert page.inner_text("#quantiles") == "p50 102 ms · p95 103 ms · p99 103 ms"


def test_a_dot_opens_its_run_and_the_address_remembers_it(report):
    page = report([diamond(0), diamond(1, slow_ms=900, error=ERROR), diamond(2, slow_ms=20)])
    page.locator("#run-table").get_by_text("ticket-2").click()
    wait_for_run(page, "ticket-2")
    page.go_back()
    settled(page).locator("#scatter").scroll_into_view_if_needed()
    dot = page.locator("#scatter .dots[data-tone=failed]").bounding_box()
    page.mouse.click(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
    wait_for_run(page, "ticket-1")
    page.click("#step-2")
    link = "#" + settled(page).url.partition("#")[2]
    # In another report the run has another place.
    page = report([diamond(n) for n in range(1, 5)], link)
    assert facts(page, "#run-facts")["Trace"] == "ticket-1"
    assert texts(page, "#step-title bdi") == ["quick"]
    assert texts(go(page, run="gone"), "#run-notes") == ["No run has the id gone in this file."]


def test_the_keyboard_alone_finds_and_explores_a_run(report):
    page = report(mixed(40))
    press(page, "/")
    page.keyboard.type("vers")
    page.get_by_role("option", name="tag.version=v1").wait_for()
    press(page, "ArrowDown", "ArrowDown", "Enter")
    assert texts(page, ".chip bdi") == ["tag.version=v1"]
    press(page, "Enter", "PageDown", "PageDown", "ArrowUp", "Enter")
    wait_for_run(page, "ticket-3")

    def tab_to(selector):
        for _ in range(20):
            press(page, "Tab")
            if page.locator(selector).count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("#run-graph :focus")
    press(page, "Home")
    assert texts(page, "#step-title bdi") == texts(page, "#run-graph :focus .name") == ["plan"]
    tab_to("[role=tree]:focus")
    press(page, "End", "ArrowUp", "Enter")
    assert texts(page, "[role=tree]:focus [aria-selected=true] bdi") == ["slow"]
    track, bar = (page.locator(f"#step-3 {part}").bounding_box() for part in (".track", ".bar"))
    assert (bar["x"], bar["width"]) == pytest.approx((track["x"], track["width"]), abs=3)
    press(page, "ArrowLeft", "ArrowLeft")
    assert texts(page, ".step:visible bdi") == ["answer"]
    press(page, "ArrowRight")
    assert page.locator(".step:visible").count() == 5
    tab_to("[role=tab]:focus")
    press(page, "ArrowRight")
    assert page.is_visible("#logs")
    press(page, "Escape")
    assert texts(page, ":focus") == ["ticket-3"]


def test_a_file_that_is_full_lists_every_run_and_says_what_it_kept(report):
    def heavy(n):
        run = diamond(n)
        logs = [Log(run.root.start_ns, "x" * 19_000, 0)] * 20
        return replace(run, logs=tuple(logs))

    page = report(map(heavy, range(60)), "#view=runs")
    assert texts(page, "#matches") == ["1–15 of 60 runs"]
    assert re.search("Steps are kept for the (29|30|31) most telling", page.inner_text("#notes"))
    page.click("#next")
    page.locator("#run-table tr", has_text="summary").first.locator("th a").click()
    assert f"--run {facts(page, '#run-facts')['Run']}" in page.inner_text("#run-notes")
    assert not page.is_visible("#run-detail")


def test_hostile_names_stay_text(report):
    runs = [hostile(number, text) for number, text in enumerate(HOSTILE)]
    page = report(runs, viewport={"width": 360, "height": 700})
    shown = [*HOSTILE[:-3], r"a\u202eb\u0000c\u000ad\u2028\ud800"]
    shown += ["W" * 100 + "…[cut]…" + "W" * 100, "(empty)"]
    assert set(texts(page, "#error-rows .message")) >= set(HOSTILE[:-3])
    for number, text in enumerate(shown):
        go(page, view="runs").locator(ROWS).nth(len(shown) - 1 - number).click()
        page.locator("#run-title").get_by_text(text, exact=True).wait_for()
        assert texts(page, "#step-title bdi") == texts(page, "#step-2 bdi")[:1] == [text]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    for view in ("runs", "flow", "compare", "trends"):
        assert texts(go(page, view=view), "#problem") == [""]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, main script").count() == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_theme_is_legible_and_nothing_is_cut_off_at_three_widths(report, scheme):
    long = ("KeyError", "no such key in the mapping that the earlier step gave back " * 2, "")
    said = replace(refund(), tags={"tenant": "a-shop-with-a-name-that-is-really-very-long-" * 2})
    runs = [*shop(20), diamond(1, error=long), partial(), said]
    page = report(runs, color_scheme=scheme)
    places = [{"view": view} for view in ("runs", "flow", "compare", "trends")]
    for width in (420, 900, 1440):
        page.set_viewport_size({"width": width, "height": 800})
        for address in (*places, {"run": said.id}, {"run": diamond(1).id}):
            assert go(page, **address).evaluate(CUT_OFF) == [], (width, address)
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    assert (page.evaluate(red) > 128) == (scheme == "light")
    page.click("#theme")
    page.reload()
    assert (page.evaluate(red) > 128) == (scheme == "dark")


def test_a_conversation_has_its_tools_usage_and_origins(report):
    page = report(refund())
    assert texts(page, "#conversation .role") == ["user", *["assistant", "tool"] * 2, "assistant"]
    assert texts(page, "#conversation .call dd") == [
        "A-1042from the user message",
        "Z-9999nothing earlier held this id",
    ]
    assert "find was called with Z-9999" in page.inner_text("#run-notes")
    assert "1,200 in, 30 out · $0.25" in texts(page, "#conversation .turn small")[1]
    assert texts(page, "#timeline .operation") == ["model", "tool"] * 2 + ["model"]
    assert page.locator("#run-graph .edge[data-kind=inferred]").count() == 4
    assert not page.locator("#conversation").get_by_text("the end of the history").is_visible()
    page.locator("#conversation").get_by_text("Show all").click()
    assert page.locator("#conversation").get_by_text("the end of the history").is_visible()

    page.click("#step-2")
    page.get_by_role("tab", name="Step").click()
    page.locator("#step .origin button").click()
    page.locator("#conversation .pointed[data-role=user]").wait_for()
    assert texts(go(page, view="runs"), ".gist")[0] == "Where is order A-1042?"


def test_an_answer_in_json_is_laid_out_as_data(report):
    page = report(talk(user("Rate it."), model('{"stars": 4, "why": "One\\nTwo"}')))
    assert facts(page, "#conversation .data") == {"stars": "4", "why": "One\nTwo"}


def test_markdown_is_styled_but_loads_and_links_nothing(report):
    page = report(refund())
    answer = page.locator("#conversation .turn").last.locator(".said")
    assert answer.locator("b, code, pre").all_text_contents() == ["Sorry", "Z-9999", "<b>x</b>"]
    assert "![a](pixel.png) [b](other.html) <img src=pixel.png>" in answer.inner_text()
    assert answer.locator("a, img").count() == 0


def test_waits_false_and_the_last_route_are_drawn(report):
    wide = [step(n, f"n{n}", 0, n, result=n != 2) for n in range(1, 7)]
    wait = Wait(6, "limit", wide[0].end_ns, wide[5].end_ns, "pool", 6)
    late = step(7, "late", 6, 8, [1], waits=(wait,), result="done")
    page = report(Run("r", "t", (root("flow", 0, 8), *wide, late)), "#run=r&step=7")
    tops = {box.bounding_box()["y"] // 5 for box in page.locator("#run-graph .name").all()[:6]}
    assert len(tops) == 1
    assert texts(page, "#run-graph [data-tone=warning] text") == ["n2", "2 ms False"]
    assert texts(page, ".step[data-tone=warning] small") == ["False"]
    assert sorted(texts(page, "#run-graph .edge text")) == ["done", "frees a slot"]
    assert "5 ms for a slot of pool (limit 6), freed by n6" in page.inner_text("#step")
    held, whole = (page.locator(s).bounding_box() for s in ("#step-7 .held", "#step-0 .bar"))
    assert held["width"] / whole["width"] == pytest.approx(5 / 8, abs=0.01)


def test_a_wait_between_parallel_steps_passes_over_the_one_between_them(report):
    a, b = step(1, "a", 0, 5), step(2, "b", 0, 9)
    c = step(3, "c", 0, 8, waits=(Wait(1, "result", a.start_ns, a.end_ns),))
    page = report(Run("r", "t", (root("flow", 0, 9), a, b, c)))
    boxes = [box.bounding_box() for box in page.locator("#run-graph .vertex").all()]
    edge = page.locator("#run-graph .edge .line").bounding_box()
    assert edge["x"] < boxes[1]["x"] < edge["x"] + edge["width"]
    assert page.locator("#run-graph svg").bounding_box()["y"] < edge["y"] < boxes[1]["y"] - 5


@pytest.mark.parametrize("count", [3, 9])
def test_a_map_that_ran_one_item_at_a_time_is_not_drawn_as_parallel(report, count):
    async def read(state, item):
        await asyncio.sleep(0.001)

    state = State({"docs": range(count)})
    flow = Flow([Map("read", read, over="docs", concurrency=1, register=False)])
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, flow.run("read", state)).result()
    page = report(state)
    assert texts(page, ".step bdi")[2:] == [f"read.item [{n}]" for n in range(count)]
    items = page.locator("#run-graph .vertex:not(.frame)")
    if count == 3:
        first, second, third = (item.bounding_box()["y"] for item in items.all())
        assert first + 40 < second < third - 40
    else:
        assert "×9 · one at a time" in items.text_content()


def test_a_failed_request_is_named_by_its_status(report, tmp_path):
    status = {"key": "http.response.status_code", "value": {"intValue": "503"}}
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "GET", "status": {"code": 2}}
    span |= {"startTimeUnixNano": "1000", "endTimeUnixNano": "2000", "attributes": [status]}
    path = tmp_path / "spans.json"
    path.write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    assert "HTTP 503: 503 Service Unavailable" in report(load(path)).inner_text("#run-notes")


def test_a_real_flow_is_drawn_nested_with_its_map_folded(report):
    answers = iter(["search", "answer"])

    async def choose(state):
        return next(answers)

    async def read(state, item):
        return item

    decide, search = Node("decide", choose, register=False), node("search")
    answer = node("answer", "done")
    edges = [
        decide - "search" >> search >> decide,
        decide - "answer" >> answer,
        answer - "done" >> END,
    ]
    agent = Graph("agent", start=decide, edges=edges, register=False)
    flow = Flow([agent, Map("read", read, over="docs", register=False)])
    state = State({"docs": range(50)})
    with ThreadPoolExecutor() as thread:  # this thread's loop is Playwright's
        thread.submit(asyncio.run, flow.run("read >> agent", state)).result()

    page = report(state)
    assert texts(page, "#run-graph .frame .name") == ["read", "agent"]
    leaves = texts(page, "#run-graph .vertex:not(.frame) .name")
    assert leaves == ["read.item", "decide", "search", "decide", "answer"]
    assert texts(page, "#run-graph .vertex:not(.frame) .caption")[0].startswith("×50")
    assert texts(page, "#run-graph .edge text") == ["search", "answer", "done"]
    assert page.locator(".step").count() == 57
    assert sorted(texts(go(page, view="flow"), "#flow-graph .edge text")) == [
        "answer ×1",
        "search ×1",
    ]


@pytest.mark.parametrize("seed", range(3))
def test_nothing_overlaps_in_a_tangled_graph(report, seed):
    chance = random.Random(seed)
    steps = [root("tangle", 0, 60)]
    for n in range(1, 50):
        after = chance.sample(range(1, n), min(n - 1, chance.randint(0, 2)))
        name, via = f"node{chance.randrange(16)}", chance.choice(["next", "loop"])
        steps.append(step(n, name, n, n + 1, after, via=via if after else None))
    page = report([Run("r", "t", tuple(steps), partial=True), fan_out(12, 12)])
    places = [("#flow-graph", {"view": "flow", "flow": name}) for name in ("tangle", "fan")]
    for graph, address in (*places, ("#run-graph", {"run": "r"})):
        go(page, **address)
        boxes = page.locator(f"{graph} .vertex:not(.frame) > rect").evaluate_all(
            "(boxes) => boxes.map((box) => box.getBoundingClientRect().toJSON())"
        )
        assert len(boxes) > 10
        for a, b in combinations(boxes, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            assert across < 0 or min(a["bottom"], b["bottom"]) < max(a["top"], b["top"])
        assert page.locator(graph).evaluate(EDGES_OVER_BOXES) == 0


@pytest.mark.parametrize(
    ("make", "rows", "note"),
    [
        (lambda: fan_out(20_000, 30), 2000, "2,000 of 20,003 steps"),
        (lambda: nest(10_000), 2000, "2,000 of 10,000 steps"),
        (lambda: chain(3000), 2000, "2,000 of 3,001 steps"),
        (partial, 4, "This run is partial"),
        (lambda: Run("r", "t", (root("instant", 0, 0),), notes=("repaired",)), 1, "repaired"),
    ],
    ids=["wide", "deep", "long", "partial", "instant"],
)
def test_extreme_runs_are_drawn(report, make, rows, note):
    page = report(make())
    assert page.locator(".step").count() == rows
    assert note in page.inner_text("#run-notes")
    page.locator("[role=tree]").press("End")
    assert page.locator(".step").last.get_attribute("aria-selected") == "true"
    assert "NaN" not in page.inner_html("main")


def test_other_systems_traces_have_their_guesses_marked(report, public_traces):
    page = report(load(public_traces / "langgraph"))
    assert texts(page, "#totals small")[0] == "69 steps"
    assert go(page, view="flow").is_visible("#flow-inferred")
    go(page, view="runs", where="failed=true").locator(ROWS).first.click()
    assert "timing" in "".join(texts(page, "#run-notes"))
    assert "began in web — langgraph.errors.NodeTimeoutError" in page.inner_text("#run-notes")
    assert texts(page, "#run-graph .critical > .name") == ["plan", "web"]
    assert facts(page, "#step")["After (guessed from timing)"] == "plan"
