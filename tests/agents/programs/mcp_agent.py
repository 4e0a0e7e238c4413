"""An OpenAI Agents SDK agent whose tools are on a Python MCP server.

Packages: openai-agents, mcp>=2.

Usage: mcp_agent.py [stdio|http] [traced]. With `traced`, the server starts under `graphagent run
--content`. Truth: 2 tasks, 4 model calls, 4,010 input tokens, 200 output tokens, 4 tool calls;
the two of a task run in parallel (0.2 s and 0.1 s). The server raises for order B2077, so 1 tool
call fails.
"""

import asyncio
import socket
import subprocess
import sys
import time

import model_server  # first, since it turns telemetry off


def serve():
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool()
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        await asyncio.sleep(0.2)
        if order_id == "B2077":
            raise ValueError("the database is down")
        return f"{order_id}: shipped"

    @server.tool()
    async def get_weather(city: str) -> str:
        """Look up the weather."""
        await asyncio.sleep(0.1)
        return f"{city}: sunny"

    if sys.argv[2] == "stdio":
        server.run()
    else:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))


async def ask(tools):
    from openai import AsyncOpenAI

    from agents import Agent, OpenAIResponsesModel, Runner

    model = OpenAIResponsesModel(
        "gpt-4o-mini", AsyncOpenAI(base_url=f"{model_server.start()}/v1", api_key="none")
    )
    async with tools:
        agent = Agent(
            name="support", instructions=model_server.SYSTEM, model=model, mcp_servers=[tools]
        )
        for task in model_server.TASKS:
            print((await Runner.run(agent, task)).final_output)


def main():
    from agents.mcp import MCPServerStdio, MCPServerStreamableHttp

    command = [
        *(["graphagent", "run", "--content"] if "traced" in sys.argv else [sys.executable]),
        __file__,
        "serve",
    ]
    if "http" not in sys.argv:
        return asyncio.run(
            ask(
                MCPServerStdio(
                    {"command": command[0], "args": [*command[1:], "stdio"]},
                    client_session_timeout_seconds=90,
                )
            )
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    child = subprocess.Popen([*command, str(address[1])])
    try:
        while child.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(address):
                    break
            time.sleep(0.2)
        asyncio.run(
            ask(
                MCPServerStreamableHttp(
                    {"url": f"http://127.0.0.1:{address[1]}/mcp"}, client_session_timeout_seconds=90
                )
            )
        )
    finally:
        child.terminate()
        child.wait()


serve() if "serve" in sys.argv else main()
