"""Each real reply of a provider comes back equal through that provider's own client."""

from contextlib import ExitStack
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import pytest

from exchanges import filled, real_exchanges
from graphagent import step
from graphagent_exporters import Journal
from graphagent_trace import ReplayError, instrument, load, replay
from http_server import Canned, Server

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]


def through_openai(url, exits):
    client = pytest.importorskip("openai").OpenAI(base_url=url, api_key="none", max_retries=0)

    def ask(exchange):
        body = dict(exchange["request"])
        is_stream, asked = body.pop("stream", False), {"model": "m", "extra_body": body}
        if exchange["api"] == "responses":
            reply = client.responses.create(stream=is_stream, **asked)
            return (list(reply)[-1].response if is_stream else reply).to_dict(warnings=False)
        if not is_stream:
            return client.chat.completions.create(messages=[], **asked).to_dict(warnings=False)
        with client.chat.completions.stream(messages=[], **asked) as events:
            whole = events.until_done().current_completion_snapshot.to_dict(warnings=False)
        # The client also joins what each chunk repeats, such as the role, so that is left out.
        [choice] = whole["choices"]
        said = ("content", "tool_calls", "reasoning", "reasoning_content")
        return [*map(choice["message"].get, said), choice.get("finish_reason"), whole.get("usage")]

    exits.enter_context(client)
    return ask


def through_anthropic(url, exits):
    client = pytest.importorskip("anthropic").Anthropic(base_url=url, api_key="none", max_retries=0)

    def ask(exchange):
        body = dict(exchange["request"])
        asked = {"model": "m", "max_tokens": 1, "messages": [], "extra_body": body}
        if not body.pop("stream", False):
            return client.beta.messages.create(**asked)
        with client.beta.messages.stream(**asked) as events:
            return events.get_final_message()

    exits.enter_context(client)
    return lambda exchange: ask(exchange).to_dict(mode="json", warnings=False)


def through_genai(url, exits):
    client = pytest.importorskip("google.genai").Client(
        api_key="none", http_options={"base_url": url}
    )

    def ask(exchange):
        config = {"http_options": {"extra_body": exchange["request"]}}
        asked = {"model": "m", "contents": "q", "config": config}
        if ":stream" not in exchange["url"]:
            reply = client.models.generate_content(**asked)
            return reply.model_dump(mode="json", exclude={"sdk_http_response"})
        chunks = list(client.models.generate_content_stream(**asked))
        calls = [call for chunk in chunks for call in chunk.function_calls or ()]
        return "".join(chunk.text or "" for chunk in chunks), calls, chunks[-1].usage_metadata

    exits.callback(client.close)
    return ask


def through_boto3(url, exits):
    config = pytest.importorskip("botocore.config").Config(retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = pytest.importorskip("boto3").client(
        "bedrock-runtime", "us-east-1", endpoint_url=url, config=config, **keys
    )

    def ask(exchange):
        model, action = urlsplit(exchange["url"]).path.split("/")[-2:]
        asked = {"modelId": unquote(model), **exchange["request"]}
        if action == "converse":
            return client.converse(**asked) | {"ResponseMetadata": None}
        events = list(client.converse_stream(**asked)["stream"])
        deltas = [
            each["contentBlockDelta"]["delta"] for each in events if "contentBlockDelta" in each
        ]
        arguments = "".join(each.get("toolUse", {}).get("input", "") for each in deltas)
        text = "".join(each.get("text", "") for each in deltas)
        return text, "".join(arguments.split()), events[-2:]

    exits.callback(client.close)
    return ask


CLIENTS = {
    "chat": through_openai,
    "responses": through_openai,
    "anthropic": through_anthropic,
    "gemini": through_genai,
    "converse": through_boto3,
}


class Failure(NamedTuple):
    kind: type
    text: str


def outcome(ask, exchange):
    with step("exchange"):
        try:
            return filled(ask(exchange))
        except Exception as error:
            return Failure(type(error), str(error))


def test_each_reply_comes_back_equal(public_traces, tmp_path):
    exchanges, first, differing = real_exchanges(public_traces), [], []
    with ExitStack() as exits:
        server = exits.enter_context(Server())
        asks = {api: client(server.url, exits) for api, client in CLIENTS.items()}
        with Journal(tmp_path) as journal, instrument(observers=[journal], content=True):
            for exchange, _, data in exchanges:
                headers = {"content-type": exchange["content_type"]}
                server.replies = [Canned(data, exchange["status"], headers)]
                first.append(outcome(asks[exchange["api"]], exchange))
        runs = sorted(load(tmp_path), key=lambda run: run.root.start_ns)
        with instrument():  # so that the libraries are patched only once
            for (exchange, *_), run, expected in zip(exchanges, runs, first, strict=True):
                try:
                    with replay(run):
                        again = outcome(asks[exchange["api"]], exchange)
                except ReplayError as error:
                    again = str(error)
                if again != expected:
                    differing.append((exchange["source"], expected, again))
    assert differing == []
    assert len(server.received) == len(exchanges) == 442
    # Ten are refusals, and one stream reports an error.
    assert sum(isinstance(each, Failure) for each in first) == 11
