"""Runs the examples of every page, in order, in an empty folder, and checks the manual's shape.

A page's ``python`` blocks form one program, run by `graphagent run` so that it leaves a journal,
with the options that the page's text gives for ``app.py``.
Then its ``console`` blocks' ``$ graphagent`` and ``$ python`` lines run. Between those, a ``diff``
block edits the file that it names, and a ``python`` block that begins with ``# NAME.py`` is saved
as that file. A page may also say:

- ``<!-- not run: why -->``, on the line before a block, to leave that block out.
- ``# exits with 3``, after a command, to expect that status.
- ``<!-- needs the real packages -->``, to mark the whole page as real. So are the many pages
  of the reference, which would make `make test` slow.
- ``<!-- output is checked -->``: each command must print the lines that the page shows under it,
  apart from those with a digit or "…" in them.
"""

import json
import re
import shlex
import shutil

import pytest

from scripted_model import ScriptedModel
from support import ROOT, run_command, run_python

DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("**/*.md")), *ROOT.glob("examples/*/*.md")]
BLOCK = re.compile(r"^(<!-- not run: .+? -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:graphagent|python) .*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
FILE = re.compile(r"# (\w+\.py)\n")
MOST_WORDS_IN_MANUAL = 26_000


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def says(page, marker):
    return f"<!-- {marker} -->" in page.read_text("utf-8")


def blocks(page, language, *, left_out=False):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [body for mark, kind, body in found if kind == language and bool(mark) == left_out]


def commands(page, **options):
    """Each command's line, and the output that the page shows for it."""
    return COMMAND.findall("".join(blocks(page, "console", **options)).replace("\\\n", " "))


def cases():
    for page in PAGES:
        if blocks(page, "python") or commands(page):
            real = says(page, "needs the real packages") or page.parent.name == "reference"
            yield pytest.param(page, id=name_of(page), marks=[pytest.mark.real] if real else [])


def check_command(line, folder, shown=""):
    name, *args = shlex.split(line, comments=True)
    run = run_command if name == "graphagent" else run_python
    done = run(*args, cwd=folder, timeout=600)
    printed = done.stdout + done.stderr
    status = re.search(r"# exits with (\d+)", line)
    assert done.returncode == (int(status[1]) if status else 0), f"{line}\n{printed}"
    for expected in shown.splitlines():
        if not re.search(r"[\d…]", expected):
            assert " ".join(expected.split()) in " ".join(printed.split()), f"{line}\n{printed}"
    return printed


def apply_diff(diff, folder):
    header, *lines = diff.splitlines(keepends=True)
    path = folder / header.split()[1]
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


@pytest.mark.parametrize("page", list(cases()))
def test_examples_run(page, tmp_path):
    for folder in ("examples", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "README.md", tmp_path)
    if program := "\n".join(each for each in blocks(page, "python") if not FILE.match(each)):
        (tmp_path / "app.py").write_text(program, "utf-8")
        as_told = re.search(r"`(graphagent run [^`]*app\.py)`", page.read_text("utf-8"))
        check_command(as_told[1] if as_told else "graphagent run app.py", tmp_path)
    for left_out, language, body in BLOCK.findall(page.read_text("utf-8")):
        if left_out:
            continue
        if language == "console":
            for line, shown in COMMAND.findall(body.replace("\\\n", " ")):
                check_command(line, tmp_path, shown if says(page, "output is checked") else "")
        elif language == "diff":
            apply_diff(body, tmp_path)
        elif language == "python" and (named := FILE.match(body)):
            (tmp_path / named[1]).write_text(body, "utf-8")


def test_the_tutorials_last_program_reads_the_journal_of_its_first(tmp_path):
    for name, left_out in (("app.py", False), ("read.py", True)):
        [program] = blocks(DOCS / "tutorial.md", "python", left_out=left_out)
        (tmp_path / name).write_text(program, "utf-8")
    check_command("graphagent run --content app.py", tmp_path)
    check_command("graphagent score question-1 helpful=true", tmp_path)
    assert re.match(r"question-1 .*'papers'.*'chat'", check_command("python read.py", tmp_path))


@pytest.mark.real
def test_the_guides_openai_script_gives_one_run_and_one_example(cli, tmp_path):
    [program] = blocks(DOCS / "guides/trace-your-agent.md", "python", left_out=True)
    (tmp_path / "agent.py").write_text(program, "utf-8")
    with ScriptedModel("Air scatters it.", "The path is longer.") as model:
        done = cli("run", "--content", "agent.py", env=model.env)
    assert done.returncode == 0, done.stderr
    exported = cli("export", "--format", "openai-chat", "--trace-id", "task-1").stdout
    said = [message["content"] for message in json.loads(exported)["messages"]]
    assert said[2:] == ["Air scatters it.", "And at sunset?", "The path is longer."]


def test_the_demo_shows_a_conversation_a_score_advice_and_a_replay(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    recipe = (ROOT / "Makefile").read_text("utf-8").partition("\ndemo:")[2].partition("\n\n")[0]
    lines = re.findall(r"^\t\$\(BIN\)/(graphagent .*)", recipe, re.MULTILINE)
    *_, shown, replayed = [check_command(line, tmp_path) for line in lines]
    assert "no difference.\nReturned: 'Sorry" in replayed
    for part in ("helpful=false", "My kettle arrived cracked", "(find_customer & find_articles)"):
        assert part in " ".join(shown.split())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_manual_lists_every_page():
    listed = re.findall(r"\]\(([^)#]+)", (DOCS / "README.md").read_text("utf-8"))
    pages = {page.relative_to(DOCS).as_posix() for page in DOCS.glob("**/*.md")}
    assert pages - set(listed) == {"README.md"}


def test_the_manual_stays_short():
    words = sum(len(page.read_text("utf-8").split()) for page in DOCS.glob("**/*.md"))
    assert words <= MOST_WORDS_IN_MANUAL


def test_the_references_signatures_and_flags_are_those_of_the_code():
    done = run_python(DOCS / "make_reference.py", "--check")
    assert done.returncode == 0, done.stderr


def test_commands_that_are_not_run_use_flags_that_exist():
    reference = (DOCS / "reference/commands.md").read_text("utf-8")
    sections = dict(re.findall(r"^## (.*)((?:\n(?!## ).*)*)", reference, re.MULTILINE))
    for page in PAGES:
        for line, _ in commands(page, left_out=True):
            program, name, *args = shlex.split(line.partition(" -m ")[0], comments=True)
            if program == "graphagent":
                known = re.findall(r"--[\w-]+", sections[name] + sections["Filters"])
                assert {arg for arg in args if arg.startswith("--")} <= set(known), line
