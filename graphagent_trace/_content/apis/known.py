"""The APIs that we read."""

from . import anthropic, bedrock, gemini, ollama, openai_chat, openai_responses
from .api import Api

# Where several share a path, the first whose body fits is taken.
APIS: tuple[Api, ...] = (
    anthropic.Messages(),
    bedrock.Converse(),
    bedrock.Embeddings(),
    openai_chat.Chat(),
    openai_chat.Completions(),
    openai_chat.Embeddings(),
    openai_responses.Responses(),
    gemini.GenerateContent(),
    gemini.EmbedContent(),
    ollama.Chat(),
    ollama.Generate(),
    ollama.Embed(),
)

API_NAMED = {api.name: api for api in APIS}
