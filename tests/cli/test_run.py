import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from collectors import Receiver
from graphagent_trace import load
from support import ROOT, run_python

PRELUDE = """\
import asyncio, os, sys
from graphagent import Flow, Node, State

async def work(state):
    state["key"] = 1
    return 1 / state["divisor"]

def go(divisor=1, name="job"):
    flow = Flow([Node("work", work)], name=name)
    return asyncio.run(flow.run("work", State({"divisor": divisor})))
"""

LIKE_PYTHON = {
    "surroundings": """
go()
print(sys.argv, sys.orig_argv[1:], sys.path, __name__, __file__, __spec__, sorted(globals()))
print(sorted(os.environ.items()), input(), sys._getframe().f_back)
import sibling
""",
    "exception": "go()\nraise KeyError('mine')",
    "os_error": "open('missing')",
    "syntax_error": "def",
    "exit_code": "go()\nsys.exit(7)",
    "exit_message": "sys.exit('goodbye')",
    "warning": "import warnings\nwarnings.warn('old', DeprecationWarning)",
    "interrupt": "import signal\ngo()\nsignal.raise_signal(signal.SIGINT)",
    "closed_streams": "go()\nprint('last')\nsys.stdout.close()",
    "multiprocessing": """
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(go, [1, 2]))
""",
}

POCKETFLOW_APP = """
class Ask(pocketflow.Node):
    def post(self, shared, prepared, result):
        return "serch"

ask = Ask()
ask - "search" >> pocketflow.Node()
pocketflow.Flow(ask).run({})
print(pocketflow.__file__)
"""


@pytest.fixture
def script(tmp_path):
    def write(body):
        (tmp_path / "app").mkdir(exist_ok=True)
        (tmp_path / "app/main.py").write_text(PRELUDE + body)
        return "app/main.py"

    return write


def recorded(tmp_path):
    return sorted(run.name for run in load(tmp_path / ".graphagent"))


@pytest.mark.posix
@pytest.mark.parametrize("body", LIKE_PYTHON.values(), ids=LIKE_PYTHON)
def test_it_behaves_like_python(cli, script, tmp_path, body):
    argv = [script(body), "--journal", "x", "-h", "--", "é"]
    (tmp_path / "app/sibling.py").write_text("print('sibling')")
    plain = run_python(*argv, cwd=tmp_path, input="typed\n")
    traced = cli("run", *argv, input="typed\n")
    own_stderr, marker, _ = traced.stderr.partition("graphagent: ")
    assert marker
    assert (traced.returncode, traced.stdout) == (plain.returncode, plain.stdout)
    assert own_stderr == plain.stderr


def test_another_sitecustomize_still_runs(cli, script, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("OWNER = 'user'")
    path = script(
        "import sitecustomize\nprint(sitecustomize.OWNER, os.environ['PYTHONPATH'])\ngo()"
    )
    assert cli("run", path, env={"PYTHONPATH": "site"}).stdout == "user site\n"
    assert recorded(tmp_path) == ["job"]


@pytest.mark.posix
def test_late_and_forked_runs_are_recorded(cli, script, tmp_path):
    body = """
import atexit, multiprocessing, threading
os.chdir("app")
worker = multiprocessing.get_context("fork").Process(target=go, args=(1, "forked"))
worker.start()
worker.join()
go()
atexit.register(go, 1, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), go(1, "thread"))).start()
"""
    done = cli("run", script(body))
    assert recorded(tmp_path) == ["at exit", "forked", "job", "thread"]
    assert done.stderr.count("graphagent: ") == 1


@pytest.mark.posix
def test_ctrl_c_in_a_step(script, tmp_path):
    body = """
async def wait(state):
    print("waiting", flush=True)
    await asyncio.sleep(100)

asyncio.run(Node("wait", wait).execute(State()))
"""
    argv = [sys.executable, "-m", "graphagent_cli", "run", script(body)]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    (run,) = load(tmp_path / ".graphagent")
    assert [step.status for step in run.steps] == ["CANCELLED", "CANCELLED"]


def test_the_summary(cli, script, tmp_path):
    done = cli("run", "--journal", "my traces", "--track-keys", script("go(0); go(0); go()"))
    assert done.stderr.splitlines()[-3:] == [
        "graphagent: 3 runs (2 failed), 6 steps",
        "  work failed with ZeroDivisionError (2 times)",
        "  next: graphagent show 'my traces', graphagent races 'my traces'",
    ]
    assert {run.steps[1].writes for run in load(tmp_path / "my traces")} == {("key",)}


def test_tags_reach_every_run_unless_its_state_has_its_own(cli, script, tmp_path):
    body = "go()\nState(tags={'v': 3}).start_step('own').end()"
    cli("run", "--tag", "v=2", "--tag", "query=a=b", script(body))
    assert {run.name: run.tags for run in load(tmp_path / ".graphagent")} == {
        "job": {"v": "2", "query": "a=b"},
        "own": {"v": 3, "query": "a=b"},
    }


PYTHON_CHILDREN = """
import multiprocessing, subprocess
if sys.argv[1:]:
    go(1, sys.argv[1])
elif __name__ == "__main__":
    me = [sys.executable, os.path.abspath(__file__)]
    subprocess.run([*me, "inherits"], cwd="app", check=True)
    subprocess.run([*me, "own environment"], env={}, check=True)
    subprocess.run([sys.executable, "-I", "-c", "pass", "a secret"], check=True)
    child = multiprocessing.get_context("spawn").Process(target=go, args=(1, "spawned"))
    child.start()
    child.join()
"""


@pytest.mark.real
def test_python_children_are_traced_on_request_and_else_named(cli, script, tmp_path):
    path = script(PYTHON_CHILDREN)
    said = cli("run", "--journal", "plain", path).stderr
    assert "the Python child main.py was not traced: pass --subprocesses" in said
    said = cli("run", "--subprocesses", "--tag", "v=2", path).stderr
    assert recorded(tmp_path) == ["inherits", "own environment", "spawned"]
    assert {run.tags["v"] for run in load(tmp_path / ".graphagent")} == {"2"}
    assert said.count("graphagent: ") == 1 and "or without -I" in said
    assert "secret" not in said and "--subprocesses" not in said


def test_the_summary_names_inferred_tools(cli, script):
    body = "with State().step('get_order') as tool: tool.annotate({'tool.inferred': True})"
    said = cli("run", "--content", script(body)).stderr
    assert "inferred from the conversation: get_order; to measure them, put @step" in said
    assert "--content" not in said


def test_a_subinterpreter_starts_quietly(cli, script):
    body = """
import importlib
name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
interpreters = importlib.import_module(name)
interpreters.destroy(interpreters.create())
go()
"""
    assert cli("run", "--subprocesses", script(body)).stderr.startswith("graphagent: 1 run")


@pytest.mark.posix
def test_on_windows_the_launcher_leaves_ctrl_c_to_the_program(script, tmp_path):
    """It takes the branch for Windows on this system."""
    launcher = (
        "import os, signal, sys, types; from graphagent_cli import _main;"
        "from graphagent_cli._launch import handover;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "handover.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'});"
        "_main.main(['run', sys.argv[1]])"
    )
    path = script("import signal\nos.kill(os.getppid(), signal.SIGINT)\ngo()\nsys.exit(7)")
    assert run_python("-c", launcher, path, cwd=tmp_path).returncode == 7
    assert recorded(tmp_path) == ["job"]


def test_the_summary_stays_short(cli, script):
    body = "for i in range(50): asyncio.run(Node(f'n{i}', work).execute(State()))"
    summary = cli("run", script(body)).stderr.partition("graphagent: ")[2].splitlines()
    assert len(summary) == 8
    assert summary[-2] == "  and 45 more"


def test_a_journal_that_cannot_be_written_is_reported(cli, script):
    done = cli("run", "--journal", "app/main.py/traces", script("print(go())"))
    assert (done.returncode, done.stdout) == (0, "True\n")
    assert "2 of 2 steps did not reach the journal" in done.stderr


def test_spans_reach_a_collector(cli, script):
    with Receiver() as receiver:
        done = cli("run", "--otlp", receiver.url, script("go()"))
    assert {span.name for span in receiver.spans} == {"invoke_workflow job", "work"}
    assert "2 steps sent to the collector" in done.stderr


@pytest.mark.parametrize("vendored", [False, True])
def test_pocketflow_is_traced(cli, script, tmp_path, vendored):
    pocketflow = pytest.importorskip("pocketflow")
    (tmp_path / "lib").mkdir()
    if vendored:
        shutil.copy(pocketflow.__file__, tmp_path / "lib/pocketflow.py")
    done = cli("run", script("sys.path.insert(0, 'lib')\nimport pocketflow" + POCKETFLOW_APP))
    assert done.stdout.endswith(f"lib{os.sep}pocketflow.py\n") == vendored
    assert "ended on the unwired action 'serch'" in done.stderr
    assert "ended on the unwired action 'serch'" in cli("show").stdout


def test_a_module_that_is_only_named_pocketflow_is_left_alone(cli, script, tmp_path):
    path = script("import pocketflow\nprint(pocketflow.ANSWER)")
    (tmp_path / "app/pocketflow.py").write_text("ANSWER = 42")
    done = cli("run", path)
    assert (done.returncode, done.stdout) == (0, "42\n")
    assert "Cannot trace" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "missing.py"),
        (["--journal", "app/main.py", "app/main.py"], "is a file"),
        (["--tag", "version", "app/main.py"], "KEY=VALUE"),
        (["--otlp", "not a url", "app/main.py"], "not a url"),
    ],
)
def test_bad_usage_stops_before_the_script(cli, script, arguments, cause):
    script("print('ran')")
    done = cli("run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_the_demo_answers_from_the_docs(cli):
    done = cli("run", ROOT / "examples/rag.py")
    assert "[views.md]" in done.stdout
    steps = json.loads(cli("show", "--json").stdout)["steps"]
    assert [step["via"] for step in steps if step["node"] == "draft"][:2] == ["success", "loop"]


def test_the_demo_answers_from_any_folder(tmp_path):
    def ask(question):
        return run_python(ROOT / "examples/rag.py", question, "--folder", tmp_path)

    assert "not a folder with" in ask("Anything?").stderr
    (tmp_path / "tea.txt").write_text("Tea grows on hills. Oolong is partly oxidised.\n\nCats nap.")
    assert ask("What is oolong?").stdout.endswith("\n\nOolong is partly oxidised. [tea.txt]\n")
    assert "say nothing" in ask("Zebras?").stdout
    (tmp_path / "list.md").write_text("- Owls hunt at night\n- A wren sings at dawn\n")
    assert ask("When do wrens sing?").stdout.endswith("\n\nA wren sings at dawn [list.md]\n")
