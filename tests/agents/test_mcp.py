"""MCP's calls, with a real client and server in one process."""

import asyncio

import pytest

from agent_environments import trace_program
from framework_runs import recording
from graphagent import step
from graphagent_trace import load

pytestmark = pytest.mark.real


@pytest.fixture
def call_tool():
    """Calls a tool, and returns its result with the ``_meta`` that the server got."""
    mcp = pytest.importorskip("mcp")
    servers = pytest.importorskip("mcp.server.mcpserver")
    server, metas = servers.MCPServer("shop", log_level="CRITICAL"), []

    @server.tool()
    def find(order: str, context: servers.Context) -> str:
        metas.append(dict(context.request_context.meta or {}))
        if order == "B2":
            raise LookupError("no order of Ann's")
        return "shipped"

    async def call(order, **options):
        async with mcp.Client(server) as client:
            return await client.call_tool("find", {"order": order}, **options), metas[-1]

    return lambda *args, **options: asyncio.run(call(*args, **options))


def test_a_call_is_one_tool_step_and_the_handshake_is_none(call_tool):
    with recording(content=True) as recorded:
        result, meta = call_tool("A1")
    tool, served = recorded.run.steps
    assert (tool.node, tool.operation, tool.input) == ("find", "tool", {"order": "A1"})
    assert tool.output["content"][0]["text"] == result.content[0].text == "shipped"
    assert (served.node, served.operation, served.parent) == ("tools/call find", None, tool.id)
    assert recorded.run.trace_id in meta["traceparent"]


def test_is_error_fails_the_call_and_its_text_is_content(call_tool):
    with recording() as recorded, step("request"):
        result, _ = call_tool("B2")
    assert result.is_error
    assert [step.status for step in recorded.run.steps] == ["OK", "ERR", "ERR"]
    assert "Ann" not in repr(recorded.run.steps)


def test_the_programs_own_context_is_kept_and_none_is_sent_if_it_says_so(call_tool):
    own = f"00-{'a' * 32}-{'b' * 16}-01"
    with recording():
        assert call_tool("A1", meta={"traceparent": own})[1]["traceparent"] == own
    with recording(propagate=()):
        assert "traceparent" not in call_tool("A1")[1]


VERSION_1 = """
import asyncio, os, sys
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.server.fastmcp import FastMCP

server = FastMCP("shop", log_level="CRITICAL")

@server.tool()
def find(order: str) -> str:
    raise LookupError(order)

async def main():
    args = ["-m", "graphagent_cli", "run", __file__, "serve"]
    started = StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ))
    async with stdio_client(started) as streams, ClientSession(*streams) as session:
        await session.initialize()
        await session.call_tool("find", {"order": "A1"})

server.run() if "serve" in sys.argv else asyncio.run(main())
"""


def test_version_1_of_the_sdk(tools, tmp_path):
    (tmp_path / "app.py").write_text(VERSION_1)
    done = trace_program(tools, "crewai", tmp_path / "app.py", cwd=tmp_path)  # which needs it
    assert done.returncode == 0, done.stderr
    runs = {run.root.node: run for run in load(tmp_path / ".graphagent")}
    assert {name: run.root.status for name, run in runs.items()} == {
        "find": "ERR",
        "tools/call find": "ERR",
    }
    assert runs["tools/call find"].caller["run"] == runs["find"].id
