"""What a framework knows of a request becomes its run's tags, and what it asks is recorded."""

import asyncio

import pytest

from framework_runs import named, parents, recording

pytestmark = pytest.mark.real


def graph_of(node):
    graphs = pytest.importorskip("langgraph.graph")
    saver = pytest.importorskip("langgraph.checkpoint.memory").InMemorySaver()
    graph = graphs.StateGraph(graphs.MessagesState).add_node("node", node)
    return graph.add_edge(graphs.START, "node").compile(checkpointer=saver)


def test_a_graphs_user_tags_and_plain_metadata_are_tags():
    config = {
        "configurable": {"thread_id": "t1", "system_prompt": "Be brief."},
        "metadata": {"user_id": 17, "plan": "pro", "cart": ["kettle"], "essay": "word " * 100},
        "tags": ["canary"],
    }
    with recording() as recorded:
        graph_of(lambda state: {}).invoke({"messages": []}, config)
    assert recorded.run.tags == {"session.id": "t1", "user.id": "17", "plan": "pro", "canary": True}


@pytest.mark.parametrize("content", [True, False])
def test_an_interrupts_question_is_content(content):
    interrupt = pytest.importorskip("langgraph.types").interrupt
    with recording(content=content) as recorded:
        graph = graph_of(lambda state: interrupt("May I refund?"))
        graph.invoke({"messages": []}, {"configurable": {"thread_id": "t1"}})
    asked = named(recorded.run)["node"]
    assert asked.output == ({"interrupt": "May I refund?"} if content else None)


@pytest.mark.parametrize("is_off", [True, False])
def test_a_trace_of_the_agents_sdk_is_one_run_with_its_metadata(is_off):
    agents = pytest.importorskip("agents")
    agents.set_trace_processors([])  # the default one uploads
    agents.set_tracing_disabled(is_off)
    with recording() as recorded, agents.trace("refund", group_id="c7", metadata={"plan": "pro"}):
        for name in ("check", "pay"):
            with agents.custom_span(name):
                pass
    assert parents(recorded.run) == {"refund": None, "check": "refund", "pay": "refund"}
    assert recorded.run.tags == {"session.id": "c7", "plan": "pro"}


def test_newest_the_metadata_of_pydantic_ai_is_tags():
    agent = pytest.importorskip("pydantic_ai").Agent("test")
    with recording() as recorded:
        asyncio.run(agent.run("hi", metadata={"user_id": "u1", "plan": "pro"}))
    assert recorded.run.tags.items() >= {"user.id": "u1", "plan": "pro"}.items()
