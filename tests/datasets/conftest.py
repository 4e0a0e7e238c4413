import asyncio

import pytest

from graphagent import Flow, State
from graphagent_exporters import Journal
from support import node


@pytest.fixture
def write_journal(tmp_path):
    """Each call is one more writer of real runs. Every fourth run fails."""

    def write(runs=20, **options):
        async def work(journal):
            nodes = [*map(node, "abcd"), node("no", False)]
            flow = Flow(nodes, observers=[journal])
            for number in range(runs):
                expr = "a >> (b & c) >> " + ("d" if number % 4 else "no")
                await flow.run(expr, State(tags={"arm": number % 2}))

        with Journal(tmp_path / ".graphagent", **options) as journal:
            asyncio.run(work(journal))
        return tmp_path / ".graphagent"

    return write
