"""The report as people use it, in Chromium."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import pytest

from graphagent import Flow, Graph, Map, Node, State
from graphagent_exporters import write_report
from graphagent_trace import Run, load
from report_runs import HOSTILE, chain, diamond, fan_out, hostile, nest, partial, root, step
from support import node

pytestmark = pytest.mark.real

ERROR = ("KeyError", "no such key", "Traceback: line 1")
ROWS = "#run-table tbody th button"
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


@pytest.fixture
def report(browser, tmp_path):
    """Opens the report of some runs offline. Any script error or request fails the test."""
    contexts, faults = [], []

    def open_report(runs, **options):
        path = tmp_path / f"{len(contexts)}.html"
        write_report(runs, path)
        contexts.append(browser.new_context(offline=True, timezone_id="UTC", **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request))
        page.goto(path.as_uri())
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert faults == []


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def facts(page, selector):
    return dict(zip(texts(page, f"{selector} dt"), texts(page, f"{selector} dd"), strict=True))


def mixed(count=30):
    """Each is slower than the last, and the fourth fails."""
    return [diamond(n, 60 + n / 10, ERROR if n == 3 else None) for n in range(count)]


def wait_for_run(page, trace_id):
    page.locator("#run-facts").get_by_text(trace_id, exact=True).wait_for()


def test_the_overview_gives_shares_failures_and_totals(report):
    page = report([diamond(n, error=ERROR if n == 0 else None) for n in range(4)])
    assert texts(page, "#totals b") == ["4", "25%", "100 ms", "100 ms", "28"]
    assert texts(page, "#node-table tbody th") == ["slow", "write", "plan", "quick"]
    assert texts(page, "#node-table .share") == ["60%", "30%", "10%", "0%"]
    assert texts(page, "#flow-graph .vertex[data-tone=failed] text")[::2] == ["write", "25% fail"]
    assert texts(page, "#error-rows td")[:4] == ["1", "write", "KeyError", "no such key"]
    assert sorted(texts(page, "#flow-graph .edge title")) == [
        f"{edge}: next ×4"
        for edge in ("plan → quick", "plan → slow", "quick → write", "slow → write")
    ]
    fills = page.locator("#flow-graph .vertex > rect").evaluate_all(
        "(boxes) => boxes.map((box) => getComputedStyle(box).fill)"
    )
    assert len(set(fills)) == 4


def test_the_paths_say_how_parallel_steps_are_listed(report):
    page = report([diamond(), chain(3)])
    assert page.get_by_text("Parallel steps are listed by name.").is_visible()


def test_a_run_shows_its_critical_path_error_logs_and_attributes(report):
    page = report(diamond(error=ERROR))
    assert "The failure began in write — KeyError: no such key" in page.inner_text("#run-notes")
    assert texts(page, "#step pre") == ["Traceback: line 1"]
    assert texts(page, "#run-graph .critical > .name") == ["answer", "plan", "slow", "write"]
    assert texts(page, ".step:has(.waited) bdi") == ["plan", "slow", "write"]
    whole, slow = (page.locator(f"#step-{n} .bar").bounding_box() for n in (0, 3))
    assert (slow["x"] - whole["x"]) / whole["width"] == pytest.approx(0.1, abs=0.01)
    assert slow["width"] / whole["width"] == pytest.approx(0.6, abs=0.01)

    page.locator("#run-graph .vertex", has_text="quick").click()
    assert texts(page, ".step[aria-selected=true] bdi") == ["quick"]
    assert facts(page, "#step")["Slack"] == "40 ms"
    assert texts(page, "#logs .own") == ["30 msquick cache hitkeys=[1, 2]"]
    page.click("#step-3")
    assert texts(page, "#run-graph [aria-pressed=true] .name") == ["slow"]
    assert facts(page, "#step .attributes") == {"model": "small", "input_tokens": "7"}


def test_search_filters_and_sorting_drive_the_list_and_the_plots(report):
    page = report(mixed())
    assert texts(page, ROWS) == [f"ticket-{n}" for n in range(29, 19, -1)]
    page.click("#next")
    assert page.inner_text("#matches") == "11–20 of 30 runs"
    page.locator("#run-table").get_by_role("button", name="Duration").click()
    assert texts(page, ROWS)[:2] == ["ticket-0", "ticket-1"]
    for query, numbers in {
        "TICKET-2 version=v1": [21, 23, 25, 27, 29],
        "(.*": [],
        '"such no"': [],
        '"no such"': [3],
    }.items():
        page.fill("#search", query)
        assert texts(page, ROWS) == [f"ticket-{n}" for n in numbers]
    assert page.inner_text("#quantiles") == "p50 100 ms · p95 100 ms · p99 100 ms"
    page.fill("#search", "")
    page.select_option("#outcome", "ok")
    assert page.inner_text("#matches") == "1–10 of 29 runs"
    page.locator("#errors").get_by_role("button", name="List").click()
    assert texts(page, ROWS) == ["ticket-3"]
    page.click("#narrowing")
    assert page.inner_text("#matches") == "1–10 of 30 runs"


@pytest.mark.parametrize(
    ("nodes", "tags", "errors", "said"),
    [(127, 16, 8, False), (128, 0, 0, True), (1, 17, 0, True), (9, 0, 9, True)],
)
def test_the_page_says_when_a_search_could_miss_a_run(report, nodes, tags, errors, said):
    failed = {"status": "ERR", "error": ERROR}
    steps = [step(n, f"n{n}", 0, 1, **(failed if n <= errors else {})) for n in range(1, nodes + 1)]
    large = Run("r", "t", (root("flow", 0, 1), *steps), tags={f"k{n}": n for n in range(tags)})
    lead = report([diamond(), large]).inner_text("#runs-lead")
    assert lead.endswith("Runs with more: 1." if said else "with its steps.")


def test_a_dot_opens_its_run_and_the_address_remembers_it(report):
    page = report([diamond(0), diamond(1, slow_ms=900, error=ERROR), diamond(2, slow_ms=20)])
    page.locator("#run-table").get_by_text("ticket-2").click()
    wait_for_run(page, "ticket-2")
    page.locator("#scatter").scroll_into_view_if_needed()
    dot = page.locator("#scatter .dots[data-tone=failed]").bounding_box()
    page.mouse.click(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2)
    wait_for_run(page, "ticket-1")
    page.go_back()
    wait_for_run(page, "ticket-2")
    page.reload()
    assert facts(page, "#run-facts")["Trace"] == "ticket-2"


def test_the_keyboard_alone_finds_and_explores_a_run(report):
    page = report(mixed())

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    press("/")
    page.keyboard.type("version=v1")
    press("Enter", "PageDown", "ArrowDown", "Enter")
    wait_for_run(page, "ticket-7")
    press("Tab", "Home", "ArrowDown")
    assert texts(page, "#step-title bdi") == texts(page, "#run-graph :focus .name") == ["plan"]
    press(*["Tab"] * 5, "End", "ArrowUp", "Enter")
    assert texts(page, "[role=tree]:focus [aria-selected=true] bdi") == ["slow"]
    track, bar = (page.locator(f"#step-3 {part}").bounding_box() for part in (".track", ".bar"))
    assert (bar["x"], bar["width"]) == pytest.approx((track["x"], track["width"]), abs=1)
    press("ArrowLeft", "ArrowLeft")
    assert texts(page, ".step:visible bdi") == ["answer"]
    press("ArrowRight")
    assert page.locator(".step:visible").count() == 5
    press("Escape")
    assert texts(page, ":focus") == ["ticket-7"]


def test_ten_thousand_runs_are_all_listed_and_the_page_says_what_it_kept(report):
    page = report(diamond(n, 60 + n % 100) for n in range(10_000))
    assert page.inner_text("#matches") == "1–10 of 10,000 runs"
    assert "the 500 most telling runs" in page.inner_text("#runs-lead")
    assert page.locator("body *:not(script)").count() < 1000
    page.fill("#search", "ticket-5000")
    page.click(ROWS)
    wait_for_run(page, "ticket-5000")
    assert f"--run {5000:016x}" in page.inner_text("#run-notes")
    assert not page.is_visible("#run-detail")
    page.fill("#search", "")
    page.check("#detailed")
    assert page.inner_text("#matches") == "1–10 of 500 runs"


def test_hostile_names_stay_text(report):
    runs = [hostile(number, text) for number, text in enumerate(HOSTILE)]
    page = report(runs, viewport={"width": 360, "height": 700})
    shown = [*HOSTILE[:-3], r"a\u202eb\u0000c\u000ad\u2028\ud800"]
    shown += ["W" * 100 + "…[cut]…" + "W" * 100, "(empty)"]
    assert set(texts(page, "#error-rows .rest")) >= set(shown[:-2])
    for number, text in enumerate(shown):
        page.goto(f"{page.url.partition('#')[0]}#run-{number}")
        page.locator("#run-title").get_by_text(text, exact=True).wait_for()
        assert texts(page, "#step-title bdi") == texts(page, "#step-2 bdi") == [text]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, main script").count() == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_theme_is_legible_and_can_be_switched(report, scheme):
    page = report([*mixed(5), partial(), fan_out(5, 5)], color_scheme=scheme)
    red = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/))"
    assert (page.evaluate(red) > 128) == (scheme == "light")
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    page.click("#theme")
    assert (page.evaluate(red) > 128) == (scheme == "dark")


def test_a_real_flow_is_drawn_nested_with_its_map_folded(report):
    answers = iter(["search", "answer"])

    async def choose(state):
        return next(answers)

    async def read(state, item):
        return item

    decide, search = Node("decide", choose, register=False), node("search")
    edges = [decide - "search" >> search, search >> decide, decide - "answer" >> node("answer")]
    agent = Graph("agent", start=decide, edges=edges, register=False)
    flow = Flow([agent, Map("read", read, over="docs", register=False)])
    state = State({"docs": range(50)})
    with ThreadPoolExecutor() as thread:  # this thread's loop is Playwright's
        thread.submit(asyncio.run, flow.run("read >> agent", state)).result()

    page = report(state)
    assert texts(page, "#run-graph .frame .name") == ["flow", "read", "agent"]
    leaves = texts(page, "#run-graph .vertex:not(.frame) .name")
    assert leaves == ["read.item", "decide", "search", "decide", "answer"]
    assert texts(page, "#run-graph .vertex:not(.frame) .caption")[0].startswith("×50")
    assert texts(page, "#run-graph .edge text") == ["search", "answer"]
    assert sorted(texts(page, "#flow-graph .edge text")) == ["answer ×1", "search ×1"]
    assert page.locator(".step").count() == 57


@pytest.mark.parametrize("seed", range(3))
def test_nothing_overlaps_in_a_tangled_graph(report, seed):
    chance = random.Random(seed)
    steps = [root("tangle", 0, 60)]
    for n in range(1, 50):
        after = chance.sample(range(1, n), min(n - 1, chance.randint(0, 2)))
        name, via = f"node{chance.randrange(16)}", chance.choice(["next", "loop"])
        steps.append(step(n, name, n, n + 1, after, via=via if after else None))
    page = report([Run("r", "t", tuple(steps), partial=True), fan_out(25, 25)])
    for graph in ("#flow-graph", "#run-graph"):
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
        (lambda: fan_out(100_000, 30), 2000, "2,000 of 100,003 steps"),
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
    assert page.is_visible("#flow-inferred")
    assert "The failure began in web" in page.inner_text("#run-notes")
    assert facts(page, "#step")["After (guessed from timing)"] == "plan"
