"""The live page and the file give the same answers."""

import pytest

from graphagent_exporters import write_report
from graphagent_trace import load
from page_driving import ROWS, facts, go, press, serving, settled, stored, texts, type_filter
from report_runs import refund, shop

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return stored(shop(), tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def addresses(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("file") / "report.html"
    write_report(load(folder), path)
    with serving(folder) as url:
        yield {"live": url, "file": path.as_uri()}


def opened(visit, url):
    page = visit(url)
    page.get_by_text("1–15 of 60 runs").wait_for()
    return settled(page)


@pytest.fixture(params=["live", "file"])
def page(request, addresses, visit):
    return opened(visit, addresses[request.param])


def test_the_files_answers_are_the_servers(addresses, visit):
    live, file = (opened(visit, url) for url in addresses.values())
    parts = {
        "runs": "#totals dd, #error-rows li, #run-table tbody tr",
        "flow": "#node-table tbody tr, #flow-graph title, #paths li, #savings li, #advice",
        "compare": "#verdict, #change-table tr, #side-table tr",
        "trends": "#group-table tbody tr, #trend-plots title",
    }
    for asked in ({"by": "model", "sort": "cost"}, {"sort": "duration", "order": "ascending"}):
        for view, selector in parts.items():
            shown = sorted(texts(go(live, view=view, **asked), selector))
            assert shown
            assert sorted(texts(go(file, view=view, **asked), selector)) == shown, (view, asked)


def test_a_file_only_narrows_its_list_and_says_where_filters_go(addresses, visit):
    page = opened(visit, addresses["file"])
    for typed in ("quota", "duration>1ms"):
        page.fill("#filter", typed)
        page.press("#filter", "Enter")
        assert "`graphagent report --where CONDITION`" in texts(page, "#problem")[0]
    assert "--search TEXT" in texts(go(page, search="quota"), "#problem")[0]
    assert not page.is_visible("#runs")
    assert texts(go(page, where="tag.version=2"), "#matches") == ["1–15 of 30 runs"]
    assert "totals and errors are of all 60 runs" in page.inner_text("#totals-scope")
    page.get_by_role("link", name="Flow", exact=True).click()
    assert "54 runs" in texts(page, "#flow-lead")[0]
    assert not page.is_visible(".chip")


def test_typed_labels_match_whole_values(page):
    assert texts(type_filter(page, "tenant=shop-1"), "#matches") == ["1–5 of 5 runs"]
    page.click(".chip")
    assert texts(type_filter(page, "failed"), "#matches") == ["1–12 of 12 runs"]
    assert texts(type_filter(page, "t7"), ROWS) == ["t7"]


def test_an_error_lists_only_its_own_runs_and_opens_the_step_that_failed(page):
    error = page.locator("#error-rows li", has_text="quota spent")
    error.get_by_text("List").click()
    assert texts(page, ROWS) == [f"t{n}" for n in range(55, 0, -10)]
    assert page.evaluate("scrollY") == 0
    error.get_by_text("Open one").click()
    page.reload()
    assert texts(page, "#step-title bdi") == ["write"]
    assert facts(page, "#run-facts")["Trace"] == "t5"
    page.go_back()
    page.get_by_text("1–6 of 6 runs").wait_for()
    assert texts(page, ".chip bdi") == ["RateLimitError in write: quota spent"]


def test_two_flows_nodes_are_not_merged(page):
    go(page, view="flow")
    assert set(texts(page, "#node-table tbody td:nth-child(3)")) == {"54"}
    page.select_option("#flow-choice", label="audit (6)")
    assert set(texts(page, "#node-table tbody td:nth-child(3)")) == {"6"}


def test_compare_names_the_node_that_made_a_version_slower(page):
    page.get_by_role("link", name="Compare").click()
    verdict = texts(page, "#verdict")[0]
    assert "regression" in verdict
    assert "slow" in verdict
    assert "slow" in texts(page, "#compare-graph [data-tone=failed] .name")


def test_two_runs_are_shown_side_by_side_with_their_errors(page):
    page.get_by_role("link", name="t45", exact=True).click()
    settled(page).click("#compare-run")
    page.get_by_role("link", name="another run").click()
    page.get_by_role("link", name="t46", exact=True).click()
    settled(page).click("#compare-run")
    assert texts(page, "#pair h3 .badge") == ["Failed", "OK"]
    assert texts(page, "#pair .note") == [
        "The failure began in write — RateLimitError: quota spent"
    ]


def test_a_typo_in_compare_leaves_its_boxes(page):
    for typo in ("durration>1", "cost>much", "tag.version=3"):
        go(page, view="compare", before="tag.version=1", after=typo)
        assert page.is_visible("#after")
        assert page.input_value("#after") == typo
        assert page.inner_text("#verdict")
        assert not page.is_visible("#comparison")


def test_the_focus_survives_sorting_and_back_and_an_error_is_a_few_tabs_away(page):
    page.focus("#filter")
    press(page, "Tab", "Tab")
    assert texts(page, ":focus") == ["RateLimitError"]
    page.locator(ROWS).first.focus()
    stops = 0
    while not page.locator("#error-rows :focus").count():
        page.keyboard.press("Tab")
        stops += 1
        assert stops < 10
    press(page, "Tab", "Enter")
    page.go_back()
    page.locator("#error-rows :focus").get_by_text("Open one").wait_for()

    page.locator("#run-table").get_by_role("button", name="Cost").focus()
    press(page, "Enter", "Enter")
    assert texts(page, "th[aria-sort=ascending] :focus") == ["Cost"]


def test_dragging_a_nodes_speed_gives_what_ifs_answer(page):
    go(page, view="flow", node="plan")
    assert facts(page, "#prediction")["Mean run"].startswith("121 ms → 116 ms")
    page.locator("#flow-graph .vertex", has_text="write").click()
    settled(page).locator("#factor").press("End")
    factor = float(page.inner_text("#factor-label").rstrip("×"))
    page.locator("#prediction").get_by_text(f"{121 + 30 * (factor - 1):.0f} ms").wait_for()


def test_advice_names_a_run_to_open(report):
    page = report(refund(), "#view=flow")
    assert "ungrounded" in texts(page, "#advice .advice .badge")
    page.locator("#advice").get_by_text("Open one").first.click()
    assert "Advice (1)" in texts(page, "#tabs button")
