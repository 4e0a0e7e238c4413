"""Content in destinations: held once, whole in each file, shed before steps, and private."""

import gzip
import json
import stat
import threading
import tracemalloc
from collections import Counter
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphagent import State, subscribe
from graphagent_exporters import Journal, LiveEvents
from graphagent_trace import load, runs_of


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def converse(state, turns, *, size=600, window=None, after_turn=lambda: None):
    """An agent that sends its history on every turn. Returns each distinct text."""
    random = Random(state.trace_id)
    texts = [random.randbytes(size // 2).hex() for _ in range(2 * turns + 1)]
    history = []
    with state.step("agent"):
        for turn in range(turns):
            history.append(message("user", texts[2 * turn]))
            answer = message("assistant", texts[2 * turn + 1])
            with state.step("chat"):
                state.capture(
                    input={"messages": [message("system", texts[-1]), *history[window:]]},
                    output=[answer | {"finish_reason": "stop"}],
                )
            history.append(answer)
            after_turn()
    return texts


def stored(folder):
    return "".join(path.read_text("utf-8") for path in sorted(folder.iterdir()))


@pytest.mark.parametrize("window", [None, -6])
@pytest.mark.parametrize("flushing", [False, True])
def test_thirty_turns_take_at_most_twice_their_text(tmp_path, window, flushing):
    state = State(trace_id="t")
    with Journal(tmp_path) as journal, subscribe(journal):
        texts = converse(state, 30, window=window, after_turn=journal.flush if flushing else int)
    text = stored(tmp_path)
    assert {text.count(one) for one in texts} == {1}
    assert len(text) <= 2 * sum(map(len, texts))
    assert list(load(tmp_path)) == runs_of(state)


def test_a_long_history_grows_linearly_and_is_read_as_shared_messages(tmp_path):
    sizes = {}
    for turns in (20, 80):
        with Journal(tmp_path / str(turns)) as journal, subscribe(journal):
            converse(State(max_trace=0), turns, size=20)
        sizes[turns] = len(stored(tmp_path / str(turns)))
    assert sizes[80] < 4.2 * sizes[20]
    [run] = load(tmp_path / "80")
    sent = [one for step in run.steps[1:] for one in step.input["messages"]]
    assert len(sent) == 80 * 81 and len(set(map(id, sent))) == 160


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("turns_a_minute", [1, 3])
def test_a_history_behind_a_clock_grows_linearly(tmp_path, place, turns_a_minute):
    sizes = {}
    for turns in (40, 120):
        state, history = State(), [message("user", str(n)) for n in range(2 * turns + 2)]
        with Journal(tmp_path / str(turns)) as journal, subscribe(journal), state.step("agent"):
            for turn in range(turns):
                sent = history[: 2 * turn + 2]
                sent.insert(place, message("system", f"It is {turn // turns_a_minute}."))
                with state.step("chat"):
                    state.capture(input=sent)
        sizes[turns] = len(stored(tmp_path / str(turns)))
    assert sizes[120] < 3.1 * sizes[40]
    assert list(load(tmp_path / "120")) == runs_of(state)


KEYS = st.sampled_from(["$", "is", "extends", "role", "kind"])
LEAVES = st.sampled_from([None, True, False, 0, 1, 1.0, "", "é\n", "long " * 10, '{"$":0}' * 9])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=9) | st.dictionaries(KEYS, inner), max_leaves=20
)


@settings(max_examples=25)
@given(st.lists(VALUES, min_size=1, max_size=6))
def test_any_plain_data_comes_back_exactly(tmp_path_factory, values):
    folder, state = tmp_path_factory.mktemp("journal"), State()
    with Journal(folder) as journal, subscribe(journal), state.step("run"):
        for count, value in enumerate(values):
            with state.step("call"):
                state.capture(input=values[: count + 1], output=value)
    [run] = load(folder)
    # As JSON, in which True, 1 and 1.0 differ.
    expected = [[values[: count + 1], value] for count, value in enumerate(values)]
    assert json.dumps([[step.input, step.output] for step in run.steps[1:]]) == json.dumps(expected)


@pytest.mark.filterwarnings("error")
def test_each_file_reads_alone_after_rotation_and_removal(tmp_path):
    states = [State(trace_id=f"t{number}") for number in range(12)]
    with Journal(tmp_path, max_bytes=100_000) as journal, subscribe(journal):
        for state in states:
            converse(state, 8)
    truth = {(run.id, s.id): s for state in states for run in runs_of(state) for s in run.steps}
    files = list(tmp_path.iterdir())
    assert len(files) > 3 and sum(path.stat().st_size for path in files) <= 100_000
    for path in files:
        calls = [(run.id, s) for run in load(path) for s in run.steps if s.node == "chat"]
        assert all(step == truth[run, step.id] for run, step in calls if step.end_ns)
    assert journal.stats.shed_content == 0


def test_a_file_cut_anywhere_lacks_no_message_of_a_kept_step(tmp_path, recwarn):
    state = State()
    with Journal(tmp_path / "runs") as journal, subscribe(journal):
        converse(state, 3, size=60)
    whole, [truth] = max(tmp_path.glob("runs/*")).read_bytes(), runs_of(state)
    kept = set()
    for size in range(0, len(whole), 23):
        (tmp_path / "cut.jsonl").write_bytes(whole[:size])
        ended = [s for run in load(tmp_path / "cut.jsonl") for s in run.steps if s.end_ns]
        assert all(step == truth.steps[step.id] for step in ended)
        kept.add(len(ended))
    assert kept == {0, 1, 2, 3}


@pytest.mark.posix
def test_files_with_content_are_private_and_read_beside_others(tmp_path, record):
    with Journal(tmp_path / "runs") as journal:
        record(journal, "plain")
        journal.flush()
        with subscribe(journal):
            converse(State(), 1)
    [private] = tmp_path.glob("runs/*.jsonl")
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    runs = list(load(tmp_path / "runs"))
    assert [run.name for run in runs] == ["plain", "agent"]

    with Journal(tmp_path / "other") as journal, subscribe(journal):
        converse(State(), 2)
    files = [private, *sorted(tmp_path.glob("other/*.jsonl"))]
    (tmp_path / "all.jsonl.gz").write_bytes(gzip.compress(b"".join(f.read_bytes() for f in files)))
    assert list(load(tmp_path / "all.jsonl.gz")) == [*runs, *load(tmp_path / "other")]


def test_redact_sees_each_distinct_text_once(tmp_path):
    seen = Counter()

    def redact(text):
        seen[text] += 1
        return "[hidden]" if len(text) > 100 else text

    with Journal(tmp_path, redact=redact) as journal, subscribe(journal):
        texts = converse(State(), 10, after_turn=journal.flush)
    assert {seen[text] for text in texts} == {1}
    assert not any(text in stored(tmp_path) for text in texts)
    assert next(load(tmp_path)).steps[-1].input["messages"][1] == message("user", "[hidden]")


@pytest.fixture
def stuck_journal(tmp_path, record):
    """A Journal whose thread does nothing until `resume` is set."""
    stuck, resume = threading.Event(), threading.Event()
    journal = Journal(tmp_path, sample=lambda run: stuck.set() or resume.wait(120))
    record(journal, "first")
    assert stuck.wait(60)
    journal.resume = resume
    with subscribe(journal):
        yield journal
    resume.set()
    journal.close(60)


def test_the_queue_holds_a_message_once(stuck_journal):
    tracemalloc.start()
    try:
        state = State(max_trace=0)
        with state.step("agent"):
            for turns in range(1, 21):
                with state.step("chat"):  # each time with new strings, as a client's JSON gives
                    state.capture(input=[message("user", f"{n:020000}") for n in range(turns)])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 20 * 20_000 < held < 2 * 20 * 20_000


def test_content_is_shed_and_counted_before_any_step(tmp_path, stuck_journal, caplog):
    for number in range(24):
        with (state := State(max_trace=0)).step("call"):
            state.capture(input=f"{number:02000000}")
    stuck_journal.resume.set()
    assert not stuck_journal.close(120)

    stats, runs = stuck_journal.stats, list(load(tmp_path))[1:]
    shed = [run for run in runs if run.root.input is None]
    assert (stats.sent, stats.dropped) == (25, 0) and 0 < stats.shed_content == len(shed) < 24
    assert {run.notes for run in shed} == {("the content of 1 step was not kept",)}
    assert "content was shed" in caplog.text


def test_content_too_large_for_max_bytes_spares_the_runs(tmp_path, record):
    state = State()
    with Journal(tmp_path, max_bytes=50_000) as journal:
        record(journal, "earlier")
        with subscribe(journal), state.step("run"):
            for size in (60_000, 100):
                with state.step("call"):
                    state.capture(input=["a" * 50, "x" * size])
    earlier, run = load(tmp_path)
    assert (earlier.name, journal.stats.shed_content) == ("earlier", 1)
    assert [step.input for step in run.steps[1:]] == [None, ["a" * 50, "x" * 100]]


@pytest.mark.parametrize("why", ["open at the close", "sample raises"])
def test_a_run_kept_without_asking_keeps_no_content(tmp_path, why):
    journal = Journal(tmp_path, sample=lambda run: 1 / 0)
    with subscribe(journal):
        texts = converse(
            State(), 1, after_turn=journal.close if why == "open at the close" else int
        )
    journal.close()
    assert len(next(load(tmp_path)).steps) == 2 and journal.stats.shed_content == 1
    assert not any(text in stored(tmp_path) for text in texts)


@pytest.mark.filterwarnings("error")
def test_a_kept_run_has_the_messages_that_a_dropped_one_shared(tmp_path):
    states = [State(trace_id="t", tags={"keep": keep}) for keep in (False, True)]
    sample = lambda run: run.tags["keep"] and run.steps[1].input is not None  # noqa: E731
    with Journal(tmp_path, sample=sample) as journal, subscribe(journal):
        for state in states:
            converse(state, 3, after_turn=journal.flush)
    assert list(load(tmp_path)) == runs_of(states[1])


def test_a_run_says_that_its_content_was_cut(tmp_path):
    with Journal(tmp_path) as journal, subscribe(journal), (state := State()).step("call"):
        state.capture(input="\0" * 3_000_000)  # six times as long in JSON
    [run] = load(tmp_path)
    assert run.notes == ("the content of 1 step passed the size limit, and was cut",)
    assert run.root.input == runs_of(state)[0].root.input


async def test_live_events_carry_no_content():
    with LiveEvents() as events, subscribe(events, content=True):
        texts = converse(State(content=True), 1)
    heard = [event async for event in events]
    assert len(heard) == 4 and not any(text in repr(heard) for text in texts)


@pytest.mark.parametrize("text", ["STRASSE", 'said "no"\n', "déjà", "in a log", "in an error"])
def test_a_search_gives_whole_runs_wherever_their_text_was_first_stored(tmp_path, text):
    shared = message("user", 'In the Straße, as DÉJÀ vu, she said "no"\nand left for good.')
    states = [State(trace_id=name) for name in ("first", "other", "repeats")]
    with Journal(tmp_path) as journal, subscribe(journal):
        for state in states:
            with state.step("agent"):
                converse(state, 2, size=50)
                if state.trace_id != "other":
                    state.capture(input=[shared, message("user", state.trace_id)])
                    state.log("in a log")
                    state.start_step("tool").end(error=ValueError("in an error"))
    assert list(load(tmp_path, search=text)) == runs_of(states[0]) + runs_of(states[2])


def test_a_request_whose_cache_mark_moves_is_stored_in_linear_space(tmp_path):
    schema = {"properties": {f"field{n}": {"type": "string"} for n in range(20)}}
    tools = [{"name": "look_up", "input_schema": {"title": "query"}}]
    sizes = {}
    for turns in (25, 100):
        state, history = State(), []
        with Journal(tmp_path / str(turns)) as journal, subscribe(journal), state.step("agent"):
            for turn in range(turns):
                history += ({"role": role, "content": turn} for role in ("assistant", "user"))
                marked = [*history[:-1], history[-1] | {"cache_control": {"type": "ephemeral"}}]
                with state.step("chat"):
                    state.capture(input={"messages": marked, "tools": tools, "format": schema})
        text = stored(tmp_path / str(turns))
        assert text.count("field19") == text.count("look_up") == 1
        assert list(load(tmp_path / str(turns))) == runs_of(state)
        sizes[turns] = len(text)
    assert sizes[100] < 4.3 * sizes[25]


def test_a_history_past_the_size_limit_is_not_stored_again_at_each_turn(tmp_path):
    history = [message("tool", f"{number} word " * 150_000) for number in range(3)]
    state = State(max_trace=0)
    with Journal(tmp_path) as journal, subscribe(journal), state.step("agent"):
        for turn in range(5):
            history.append(message("user", f"question {turn} " * 20))
            with state.step("chat"):
                state.capture(input=history)
    assert journal.stats.shed_content == 0 and 2**20 < len(stored(tmp_path)) < 2.1 * 2**20
