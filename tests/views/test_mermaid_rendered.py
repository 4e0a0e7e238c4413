"""What the real Mermaid makes of our diagrams. Most of its faults are silent."""

import pytest

from graphagent_trace import to_mermaid
from view_cases import AWKWARD_NAMES, agent, chain, diamond, made_up, step

pytestmark = pytest.mark.real

RENDER = """async diagram => {
    mermaid.initialize({startOnLoad: false, gantt: {useWidth: 1000}});
    document.body.innerHTML = '';
    document.body.innerHTML = (await mermaid.render('diagram', diagram)).svg;
    document.querySelectorAll('br').forEach(br => br.replaceWith('\\n'));
}"""


@pytest.fixture(scope="module", params=["mermaid", "m11"])
def page(request, browser, tools):
    page = browser.new_page()
    page.add_script_tag(path=tools / "mermaid/node_modules" / request.param / "dist/mermaid.min.js")
    yield page
    page.close()


def texts(page, selector):
    return [text.strip() for text in page.locator(selector).all_text_contents() if text.strip()]


def test_names_of_boxes(page):
    page.evaluate(RENDER, to_mermaid(chain(AWKWARD_NAMES)))
    assert sorted(texts(page, "g.node")) == sorted(f"{name}\n1 ms" for name in AWKWARD_NAMES)


def test_names_of_frames_and_actions(page):
    steps = []
    for i, name in enumerate(AWKWARD_NAMES):
        frame = 3 * i + 1
        steps += [
            step(frame, name, 0, 2),
            step(frame + 1, "a", 0, 1, frame, result=name),
            step(frame + 2, "b", 1, 2, frame, (frame + 1,), via="route"),
        ]
    page.evaluate(RENDER, to_mermaid(made_up(2, *steps)))
    assert sorted(texts(page, ".cluster-label")) == sorted(f"{n} · 2 ms" for n in AWKWARD_NAMES)
    assert sorted(texts(page, "g.edgeLabel")) == sorted(AWKWARD_NAMES)


def test_names_in_a_flow_graph(page):
    page.evaluate(RENDER, to_mermaid([chain(AWKWARD_NAMES)]))
    expected = ["1 run", *(f"{name}\n×1 · 1 ms" for name in AWKWARD_NAMES)]
    assert sorted(texts(page, "g.node")) == sorted(expected)


def test_names_of_bars(page):
    page.evaluate(RENDER, to_mermaid(chain(AWKWARD_NAMES), "gantt"))
    assert texts(page, "text[id$='-text']") == [f"{name} · 1 ms" for name in AWKWARD_NAMES]


def test_invisible_and_long_names(page):
    page.evaluate(RENDER, to_mermaid(chain(["a\nb", "\x1b[2J", "\ud800", "y" * 500])))
    shown = [text.split("\n")[0] for text in texts(page, "g.node")]
    assert sorted(shown) == sorted([r"a\nb", r"\x1b[2J", r"\ud800", "y" * 59 + "…"])


def test_bars_and_axis_are_to_scale(page):
    page.evaluate(RENDER, to_mermaid(diamond(), "gantt"))
    a, b, c, d = [bar.bounding_box() for bar in page.locator("rect.task").all()]
    assert b["width"] == pytest.approx(3 * a["width"], abs=6)
    assert c["x"] == b["x"]
    assert d["x"] == pytest.approx(b["x"] + b["width"], abs=3)
    assert texts(page, ".tick")[::10] == ["0 ms", "50 ms"]


def test_an_outline(page):
    page.evaluate(RENDER, to_mermaid(agent()))
    assert set(texts(page, "g.node")) == {"START", "decide", "search", "answer", "apologise", "END"}


@pytest.mark.parametrize("style", ["flowchart", "gantt"])
@pytest.mark.parametrize("suffix", ["", "𝐱!" * 30], ids=["edges", "characters"])
def test_the_largest_diagrams_are_accepted(page, style, suffix):
    page.evaluate(RENDER, to_mermaid(chain(f"n{i}{suffix}" for i in range(600)), style))
    assert "of 600 names" in page.locator("svg").text_content()
