"""The picture that a Run gives a notebook."""

from xml.etree import ElementTree

import pytest

from graphagent_trace import Run
from report_runs import HOSTILE, chain, diamond, fan_out, hostile, nest, partial, root

TAGS = {"div", "b", "bdi", "span", "svg", "g", "title", "text", "rect", "path"}


def picture(run):
    return ElementTree.fromstring(run._repr_html_())


def words(element):
    return "".join(element.itertext())


def test_bars_are_to_scale_with_the_critical_path_over_them():
    drawn = picture(diamond())
    widths = {
        row.findtext("title"): [float(bar.get("width")) for bar in row.iter("rect")]
        for row in drawn.iter("g")
    }
    percent = widths["answer"][0] / 100
    assert {name: [round(w / percent) for w in bars] for name, bars in widths.items()} == {
        "answer": [100],
        "plan": [10, 10],
        "quick": [20],
        "slow": [60, 60],
        "write": [30, 30],
    }
    assert len(list(drawn.iter("path"))) == 4
    assert "answer · OK · 100 ms · 5 steps · trace ticket-0" in words(drawn)


def test_a_failed_run_names_its_origin():
    drawn = picture(diamond(error=("KeyError", "no such key", "")))
    assert "The failure began in write — KeyError: no such key" in words(drawn)


def test_a_partial_run_says_so():
    drawn = picture(partial())
    assert "crashed · UNFINISHED · 4 steps · partial" in words(drawn)
    assert [title.text for title in drawn.iter("title")] == ["crashed", "first", "orphan", "stuck"]


def test_a_run_that_took_no_time_is_drawn():
    assert "1 step ·" in words(picture(Run("r", "t", (root("instant", 0, 0),))))


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_text_stays_text(text):
    drawn = picture(hostile(0, text))
    assert {element.tag for element in drawn.iter()} <= TAGS
    assert words(drawn).isprintable()
    if text.isprintable():
        assert text[:70] in words(drawn)


@pytest.mark.parametrize("make", [chain, nest, lambda size: fan_out(size, 3)])
def test_a_huge_run_has_a_small_picture(make):
    run = make(10_000)
    assert len(run._repr_html_()) < 40_000
    drawn = picture(run)
    assert len(list(drawn.iter("g"))) == 40
    assert "showing 40 steps" in words(drawn)
    assert ("ERR" in words(drawn)) == run.had_errors
