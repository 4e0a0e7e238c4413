"""Reading a run, two runs and trends on the page, in Chromium."""

import json
import os

import pytest
from msgspec.structs import replace

from graphagent_trace import Run, load
from page_driving import ROWS, copied, facts, go, serving, settled, stored, texts
from report_runs import chain, diamond, root, session, step
from said_runs import CHAT, TOOL, asks, model, recorded, result, talk, user

pytestmark = pytest.mark.real

ERROR = ("KeyError", "no such key", "")
SUMS = "2**3 + 4**5 is **1032**\n\n  `indented`  "
REQUEST = {
    "messages": [user("Add them.")],
    "seed": 2**60 + 1,
    "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "integer"}}},
}


def test_history_is_folded_and_linked_and_a_session_shows_each_turn_once(report):
    runs = session()
    page = report(runs, f"#run={runs[2].id}")
    assert texts(page, "#conversation .said:visible") == ["Be brief.", "Go on", "answer 3"]
    assert texts(page, "#conversation .history > summary") == [
        "History: 2 messages from before this run, up to turn 2"
    ]
    page.click("#conversation .history > summary a")
    assert facts(page, "#run-facts")["Run"] == runs[1].id

    page.get_by_role("tab", name="Session").click()
    assert texts(page, ".visit > h3 > a") == [f"Turn {n}" for n in (1, 2, 3, 4)]
    said = [text for n in (1, 2, 3, 4) for text in ("Go on", f"answer {n}")]
    assert texts(page, "#session .said") == ["Be brief.", *said]


def test_a_session_opens_with_this_turn_in_the_window(report):
    runs = session(8)
    page = report(runs, f"#run={runs[-1].id}&tab=session", viewport={"width": 1400, "height": 800})
    answer = page.locator("#session .said").last.bounding_box()
    assert page.locator("#tabs").bounding_box()["y"] < answer["y"] < 800 - answer["height"]


def test_each_of_a_runs_conversations_links_its_history_to_the_same_turns(report):
    runs, history = [], []
    for number in (1, 2, 3):
        history = [*history, user(f"Question {number}")]
        prompts = ([{"role": "system", "content": job}, *history] for job in ("Sort.", "Answer."))
        run = recorded(*zip((CHAT, CHAT), prompts, (model("billing"), model("Done.")), strict=True))
        runs.append(replace(run, tags={"session.id": "s1"}))
        history = [*history, model("Done.")]
    page = report(runs, f"#run={runs[2].id}")
    assert texts(page, "#conversation .history > summary a") == ["turn 2", "turn 2"]
    each = ["from turn 1", "from turn 1", "from turn 2", "from turn 2"]
    assert texts(page, "#conversation .history .turn a") == each * 2


def test_a_run_that_failed_before_any_model_call_claims_none(report):
    given = {"messages": [user("One"), model("Two"), user("Three")]}
    failed = step(1, "route", 0, 1, status="ERR", error=ERROR, input=given)
    page = report(Run("r", "t", (root("flow", 0, 1), failed)), "#run=r&tab=conversation")
    assert texts(page, "#conversation h3") == ["No model call was recorded"]
    assert texts(page, "#conversation .said:visible") == ["Three"]
    assert texts(page, "#timeline .operation") == []


def test_a_run_with_no_content_says_how_to_get_it_and_why_a_step_was_cancelled(report):
    steps = (
        root("flow", 0, 9, status="ERR", error=ERROR),
        step(1, "chat", 0, 8, status="ERR", error=ERROR, attributes=CHAT),
        step(2, "search", 0, 8.1, status="CANCELLED", result=None),
    )
    page = report(Run("r", "t", steps))
    assert "`graphagent run --content`" in page.inner_text("#run-notes")
    assert texts(page, "#step-2 .label") == ["searchcancelled when chat failed"]


def test_every_tool_of_a_real_trace_is_in_its_conversation(report, public_traces):
    [path] = public_traces.glob("**/*genaiTestTrace*")
    page = report(load(path))
    assert len(texts(page, "#conversation .turn[data-role=tool]")) == 7


def test_a_last_result_is_shown_and_laid_out_with_its_long_number(report):
    answer = '{"id": 12345678901234567890123, "state": "sent"}'
    page = report(recorded((CHAT, [user("Send it.")], asks()), (TOOL, {}, answer)))
    assert facts(page, "#conversation [data-role=tool] .data") == {
        "id": "12345678901234567890123",
        "state": "sent",
    }


def test_text_is_shown_raw_copied_exactly_and_downloaded(visit, tmp_path):
    run = recorded((CHAT, REQUEST, {**model(SUMS), "reasoning_content": "8 + 1024"}))
    with serving(stored([run], tmp_path)) as url:
        page = visit(f"{url}#run={run.id}")
        answer = page.locator("#conversation [data-role=assistant]")
        assert answer.locator(".said").text_content().startswith("2**3 + 4**5 is 1032")
        assert texts(page, "#conversation summary") == ["Output schema", "Reasoning"]
        assert copied(page, answer.get_by_role("button", name="Copy")) == SUMS
        page.check("#raw")
        assert texts(page, "#conversation [data-role=assistant] .said") == [SUMS]

        request = go(page, run=run.id, step=1, tab="step").get_by_text("Copy the whole request")
        assert json.loads(copied(page, request)) == run.steps[1].input
        assert "Add them." not in page.inner_text("#step .attributes")
        with page.expect_download() as download:
            page.click("#download")
        [saved] = load(download.value.path())
        assert saved.steps == next(load(tmp_path)).steps
        page.close()


def test_the_state_tells_an_append_from_a_replacement_and_from_no_change(report):
    def node(number, read, **written):
        return step(number, f"n{number}", number, number + 1, input={"log": read}, output=written)

    steps = (
        root("flow", 0, 9, output={"log": ["x", "x", "y"]}),
        node(1, ["x"], log=["x"], draft="one", mood="calm"),
        node(2, ["x", "x"], log=["x", "x", "y"], draft="two", mood="calm"),
    )
    page = report(Run("r", "t", steps), "#run=r&tab=state")
    assert texts(page, "#state .turn > .data > div > dd") == [
        *("0xappended", "one", "calm"),
        *("0yappended", "twowas one", "calmunchanged"),
    ]


def test_two_runs_differences_are_drawn_and_a_replay_links_to_its_original(visit, tmp_path):
    said = user("Where is A-1?"), asks(order_id="A-1"), result("shipped"), model("Shipped.")
    original = talk(*said)
    replayed = replace(talk(user("Where is B-2?"), *said[1:]), tags={"replay.of": original.id})
    healthy, broken = diamond(0), diamond(1, slow_ms=5, error=ERROR)
    *first, slow, _ = broken.steps
    broken = replace(broken, steps=(*first, replace(slow, status="CANCELLED", result=None)))
    with serving(stored([original, replayed, healthy, broken], tmp_path)) as url:
        page = visit(f"{url}#run={replayed.id}")
        page.get_by_role("link", name="What differs").click()
        assert texts(page, "#verdict .note > ol :is(del, ins)") == ["A-1?", "B-2?"]
        assert texts(page, "#pair [data-role=user] .said") == ["Where is A-1?", "Where is B-2?"]

        go(page, view="compare", before=healthy.trace_id, after=broken.trace_id)
        assert texts(page, "#compare-graph [data-tone=quiet] .flag text") == ["cancelled", "absent"]
        assert texts(page, "#compare-graph [data-tone=better]") == []
        page.close()


def test_replays_cost_nothing_and_each_view_says_that_its_figures_leave_them_out(visit, tmp_path):
    free = recorded(({**CHAT, "input_tokens": 20, "cost_usd": 0}, [user("Hello")], model("Hi")))
    free = replace(free, tags={"replay.of": diamond().id})
    with serving(stored([diamond(), free], tmp_path)) as url:
        page = visit(url)
        page.get_by_text("The list holds 1 replay, which the figures leave out.").wait_for()
        assert texts(page, "#totals b")[0] == "1"
        assert texts(go(page, run=free.id), "#conversation .end small")[1].endswith("out · $0")
        for view in ("flow", "trends"):
            assert "replays are left out" in texts(go(page, view=view, flow=free.name), "#notes")[0]
            assert not page.is_visible(f"#{view}")
        go(page, view="flow", where=f"tag.replay.of={diamond().id}")
        assert texts(page, "#flow-title bdi") == [free.name]
        page.close()


def test_two_runs_of_a_rarer_flow_say_what_they_recovered_from_and_name_no_other_flow(report):
    said = {"attributes": CHAT, "input": [user("Hello")]}
    refused = step(1, "chat", 0, 1, status="ERR", error=("HTTP 429", "Slow down", ""), **said)
    again = step(2, "chat", 1, 2, [1], via="retry", attempt=2, output=model("Hi"), **said)
    runs = [Run(name, name, (root("ask", 0, 2), refused, again)) for name in ("one", "two")]
    page = report([*runs, *map(diamond, range(3))], "#view=compare&before=one&after=two")
    recovery = "It recovered from an error in chat — HTTP 429: Slow down"
    assert texts(page, "#pair .note") == [recovery] * 2
    assert texts(page, "#pair .talk > h3") == ["2 model calls (1 failed)"] * 2
    assert not page.is_visible("#flow-choice")
    assert go(page, view="flow").is_visible("#flow-choice")


def test_a_changed_nodes_caption_adds_up_to_its_flag(report):
    def run(n, version):
        own, inside = 10 * version, 100 * version
        steps = (
            root("flow", n * 1000, n * 1000 + own + inside),
            step(1, "agent", n * 1000, n * 1000 + own + inside),
            step(2, "chat", n * 1000, n * 1000 + inside, parent=1),
        )
        return Run(f"r{n}", f"t{n}", steps, tags={"version": version})

    page = report([run(n, 1 + n // 10) for n in range(20)], "#view=compare")
    agent = page.locator("#compare-graph .vertex", has_text="agent")
    assert agent.locator("text").all_text_contents() == ["agent", "10 ms → 20 ms", "+10 ms own"]


def test_called_runs_attempts_and_inferred_tools_read_clearly(report, visit, tmp_path):
    call = {"attributes": {**CHAT, "input_tokens": 1}, "service": "front"}
    limited = {"status": "ERR", "error": ("HTTP 429", "Too Many Requests", "")}
    steps = (
        root("ask", 0, 200, service="front"),
        step(1, "chat", 0, 10, **call, **limited),
        step(2, "chat", 60, 70, [1], via="retry", attempt=2, **call),
        step(3, "find", 70, 200, [2], attributes={**TOOL, "tool.inferred": True}, service="front"),
    )
    caller = {"trace_id": "t", "run": "outer", "id": 3}
    called = Run("inner", "t", (root("GET /orders", 80, 180, service="back"),), caller=caller)
    runs = [called, Run("outer", "t", steps)]
    with serving(stored(runs, tmp_path)) as url:
        for page in (visit(f"{url}#run=outer"), report(runs, "#run=outer")):
            assert texts(page, ".step .aside") == [
                "tried again after a pause of 50 ms",
                "inferred: it ran at some point in this time",
                "in back, stored as run inner",
            ]
            assert texts(page, "#step-3 .number") == ["≤ 130 ms"]
            assert facts(page, "#run-facts")["Steps"] == "5 with the runs it called"
            go(page, run="outer", step=4).get_by_role("link", name="inner").click()
            assert facts(page, "#run-facts")["Called from"] == "outer"
            page.close()


def test_the_newest_of_many_versions_are_compared_and_plotted(visit, tmp_path):
    runs = [
        replace(diamond(n * 40), tags={"version": f"1.{n // 2}", "region": "ab"[n % 2]})
        for n in range(70)
    ]
    with serving(stored(runs, tmp_path), env={**os.environ, "TZ": "Asia/Kolkata"}) as url:
        page = visit(url)
        page.get_by_text("1–15 of 70 runs").wait_for()
        go(page, view="compare")
        sides = [page.input_value(box) for box in ("#before", "#after")]
        assert sides == ["tag.version=1.33", "tag.version=1.34"]

        go(page, view="trends")
        assert texts(page, "#trend-plots .legend li") == [f"1.{n}" for n in range(34, 28, -1)]
        assert texts(page, "#trend-plots .axis-name")[:2] == ["Minute (IST, UTC+05:30)", "Time"]
        page.locator("#group-table").get_by_role("button", name="tag.version").click()
        assert texts(page, "#group-table tbody th")[8:11] == ["1.8", "1.9", "1.10"]
        page.close()


def test_an_sdks_own_tags_neither_crowd_the_list_nor_pass_for_versions(report):
    def tags(n):
        return {"telemetry.sdk.version": f"1.{n % 2}", "region": "ab"[n // 2]} | dict.fromkeys(
            "wxyz", 1
        )

    page = report([replace(diamond(n), tags=tags(n)) for n in range(4)])
    assert texts(page, "#run-table .rest")[1] == "region=bw=1x=1y=1+1"
    assert go(page, view="trends").input_value("#group-by") == "name"
    page.get_by_role("link", name="Compare").click()
    assert settled(page).input_value("#after") == "tag.region=b"
    assert "telemetry.sdk.version=1.0" in texts(go(page, run=diamond(0).id), "#run-badges .tag")


def test_a_recovered_run_says_from_what_and_its_last_instant_has_a_bar(report):
    steps = (
        root("flow", 0, 1000),
        step(1, "find", 0, 10, status="ERR", error=ERROR),
        step(2, "find", 10, 999.99, [1], via="retry", attempt=2),
        step(3, "log", 999.99, 1000, [2]),
    )
    page = report(Run("r", "t", steps))
    assert texts(page, "#run-notes .note") == [
        "It recovered from an error in find — KeyError: no such key"
    ]
    assert "Result" not in facts(page, "#step")
    bar, track = (page.locator(f"#step-3 {part}").bounding_box() for part in (".bar", ".track"))
    assert bar["x"] + 1.5 < track["x"] + track["width"]


def test_on_a_narrow_screen_a_row_has_no_dashes_for_columns_that_are_gone(report):
    page = report([diamond(), chain(1)])
    assert "–" in page.inner_text("#run-table")
    page.set_viewport_size({"width": 420, "height": 600})
    assert "–" not in settled(page).inner_text("#run-table")


def test_on_a_narrow_screen_ids_keep_their_ends_and_a_chosen_step_comes_into_view(report):
    ids = {n: f"{'support-ticket-' * 3}{n:04}" for n in (1, 2)}
    runs = [replace(diamond(n), trace_id=ids[n], tags={"ticket": ids[n]}) for n in ids]
    page = report(runs, viewport={"width": 420, "height": 600})
    assert texts(page, "#run-table .tag") == [f"ticket=support-ticket…t-000{n}" for n in (2, 1)]
    link = page.locator(ROWS).first
    end, whole = link.get_by_text("t-0002").last.bounding_box(), link.bounding_box()
    assert end["x"] + end["width"] <= whole["x"] + whole["width"] + 1
    link.click()
    settled(page).click("#step-2")
    assert texts(page, "#step-title bdi") == ["quick"]
    assert 0 < page.locator("#step-title").bounding_box()["y"] < 500
