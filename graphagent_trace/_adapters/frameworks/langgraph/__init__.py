"""Records LangGraph's graphs, and LangChain's models, tools and retrievers.

There is no callback handler. One would hear of every channel write and sequence, at a cost,
and still would not know which node's write started which.
"""

from ...support.setup import Setup
from .components import trace_chat_models
from .graphs import trace_graphs
from .tools import trace_retrievers, trace_tools


def install(setup: Setup) -> None:
    setup.when_imported("langchain_core.language_models.chat_models", trace_chat_models)
    setup.when_imported("langchain_core.tools.base", trace_tools)
    setup.when_imported("langchain_core.retrievers", trace_retrievers)
    setup.when_imported("langgraph.pregel", trace_graphs)
