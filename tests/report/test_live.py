"""What only the live page does: follow the runs, and take scores."""

import pytest

from graphagent import State, subscribe
from graphagent_exporters import Journal
from graphagent_trace import load
from page_driving import ROWS, facts, go, serving, settled, stored, texts, type_filter
from report_runs import diamond, session

pytestmark = pytest.mark.real


def record(journal, trace_id, said="hello"):
    state = State(trace_id=trace_id)
    with subscribe(journal), state.step("ask"):
        state.log(said)
    journal.flush()


def score(place, name, value):
    place.get_by_label("The score's name").fill(name)
    place.get_by_label("The score's value").fill(value)
    place.get_by_label("The score's value").press("Enter")


def test_runs_appear_and_grow_and_the_reader_keeps_their_place(visit, tmp_path):
    folder = tmp_path / "new"
    with serving(folder) as url, Journal(folder) as journal:
        page = visit(url)
        page.get_by_text(f"There are no runs yet in {folder}.").wait_for()
        assert f"graphagent run --journal {folder} " in page.inner_text("#notes pre")
        record(journal, "first", "a needle")
        page.get_by_role("link", name="first").focus()
        record(journal, "second")
        page.get_by_role("button", name="Show 1 new run").wait_for()
        assert texts(page, ROWS) == texts(page, ":focus") == ["first"]
        page.click("#new-runs")
        assert texts(page, ROWS) == ["second", "first"]
        page.focus("#filter")
        page.mouse.move(0, 0)

        go(page, search="NEEDLE").get_by_text("1–1 of 1 run", exact=True).wait_for()
        record(journal, "third", "another needle")
        page.get_by_text("1–2 of 2 runs", exact=True).wait_for()
        assert texts(page, ROWS) == ["third", "first"]

        state = State(trace_id="running")
        with subscribe(journal), state.step("agent"):
            for name in ("plan", "search"):
                with state.step(name):
                    pass
            journal.flush()
            go(page, view="runs").get_by_role("link", name="running").click()
            page.click("#step-1")
            assert texts(page, "#run-badges") == ["Unfinished"]
            with state.step("write"):
                pass
            journal.flush()
            page.locator("#step-3").wait_for()
            assert texts(page, "[role=tree]:focus [aria-selected=true] bdi") == ["plan"]
        journal.flush()
        page.locator("#run-badges").get_by_text("OK").wait_for()

        score(page.locator("#run-scores"), "helpful", "False")
        page.locator("#run-scores .badge").get_by_text("helpful=false").wait_for()
        scored = [(run.trace_id, run.scores) for run in load(folder) if run.scores]
        assert scored == [("running", {"helpful": False})]
        assert facts(settled(page), "#run-facts")["Steps"] == "4"
        assert "No run has the id gone" in texts(go(page, run="gone"), "#run-notes")[0]
        page.close()


def test_a_later_page_of_the_list_holds_still(visit, tmp_path):
    with Journal(tmp_path) as journal:
        for number in range(17):
            record(journal, f"t{number}")
        with serving(tmp_path) as url:
            page = visit(url)
            page.get_by_text("1–15 of 17 runs").wait_for()
            settled(page).click("#next")
            assert texts(page, ROWS) == ["t1", "t0"]
            record(journal, "late")
            page.locator("#totals").get_by_text("18", exact=True).wait_for()
            assert texts(page, ROWS) == ["t1", "t0"]
            page.click("#previous")
            assert texts(page, ROWS)[0] == "late"
            page.close()


def test_rows_hold_still_under_the_pointer_and_an_awaited_id_is_found(visit, tmp_path):
    with Journal(tmp_path) as journal, serving(tmp_path) as url:
        record(journal, "first")
        page = visit(url)
        page.hover(ROWS)
        record(journal, "second")
        page.get_by_role("button", name="Show 1 new run").wait_for()
        assert texts(page, ROWS) == ["first"]
        page.mouse.move(0, 0)
        page.get_by_text("1–2 of 2 runs").wait_for()

        assert texts(type_filter(page, "ticket-77"), ROWS) == []
        record(journal, "ticket-77")
        page.get_by_role("link", name="ticket-77").wait_for()
        assert texts(type_filter(page, "nothing says this"), ROWS) == []
        assert texts(type_filter(page, "second"), ROWS) == ["second"]
        page.close()


def test_a_turn_is_scored_and_unscored_where_it_is_read(visit, tmp_path):
    runs = session()
    with serving(stored(runs, tmp_path)) as url:
        page = visit(f"{url}#search=answer 2")
        page.get_by_text("1–2 of 2 runs", exact=True).wait_for()
        second = go(page, run=runs[2].id[:12], tab="session").locator(".visit").nth(1)
        score(second, "helpful", "true")
        second.locator(".badge").get_by_text("helpful=true").wait_for()
        assert [run.id for run in load(tmp_path) if run.scores] == [runs[1].id]
        go(page, search="answer 2").locator("#run-table").get_by_text("helpful=true").wait_for()

        go(page, run=runs[2].id, tab="session").get_by_label("Remove helpful from turn 2").click()
        second.locator(".badge").get_by_text("helpful=true").wait_for(state="detached")
        assert not any(run.scores for run in load(tmp_path))

        page.route("**/api/score", lambda route: route.abort())
        score(second, "helpful", "false")
        second.get_by_text("Not saved. The server does not answer.").wait_for()
        assert second.get_by_label("The score's value").input_value() == "false"
        page.close()


def test_work_shows_and_a_hung_server_is_not_called_live(visit, tmp_path):
    with serving(stored([diamond(0), diamond(1)], tmp_path)) as url:
        page = visit(f"{url}#view=flow")
        page.locator("#prediction dd").first.wait_for()
        held = []
        settled(page).route("**/api/*", lambda route: held.append(route))
        page.select_option("#what-if-node", "plan")
        page.locator(".working #prediction.stale").wait_for()
        page.locator("#status").get_by_text("Not answering").wait_for()
        page.route("**/api/*", lambda route: route.continue_())
        for route in held:
            route.continue_()
        page.locator("#status").get_by_text("Live").wait_for()
        assert texts(page, ".stale") == []
        page.close()
