import genai_prices
import pytest
from msgspec.structs import replace

from exchanges import (
    ANTHROPIC,
    BEDROCK,
    GEMINI,
    OPENAI,
    RESPONSES,
    call,
    claude_says,
    completion,
    events,
    response,
)
from graphagent_trace import stats, to_otlp_json
from said_runs import CHAT, model, recorded, user

ASK = {"model": "gpt-4o", "messages": [user("q")]}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
LOOPBACK = "http://127.0.0.1:8000/v1/chat/completions"


def answered(name="gpt-4o", url=OPENAI, usage=USAGE, asked_for=None, **more):
    reply = completion(model("a"), model=name, usage=usage, **more)
    return call(url, ASK | {"model": asked_for or name}, reply)


def claude(**usage):
    return call(ANTHROPIC, ASK | {"model": "claude-sonnet-4-5"}, claude_says("a", **usage))


def listed(name, provider, context=None, **used):
    usage = genai_prices.Usage(**used or {"input_tokens": 1000, "output_tokens": 100})
    price = genai_prices.calc_price(usage, name, provider_id=provider, price_context=context)
    return float(price.total_price)


SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
SOUND = {"promptTokenCount": 900, "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 800}]}
COSTS = {
    "the model that answered": (
        answered("gpt-4o-mini-2024-07-18", asked_for="gpt-4o"),
        listed("gpt-4o-mini", "openai"),
    ),
    "the host": (
        answered("openai/gpt-oss-120b", "https://api.groq.com/openai/v1/chat/completions"),
        listed("openai/gpt-oss-120b", "groq"),
    ),
    "the tier": (
        answered("gpt-5", service_tier="flex"),
        listed("gpt-5", "openai", {"service_tier": "flex"}),
    ),
    "a gateway's prefixes": (
        answered("team/openai/gpt-4.1", LOOPBACK),
        listed("gpt-4.1", "openai"),
    ),
    "Bedrock's id at a gateway": (
        answered(f"us.{SONNET}", LOOPBACK),
        listed(f"us.{SONNET}", "aws"),
    ),
    "Bedrock's region": (
        call(
            f"{BEDROCK}/global.{SONNET}/invoke",
            {"anthropic_version": "v", "messages": [user("q")]},
            claude_says("a", input_tokens=1000, output_tokens=100),
        ),
        listed(f"global.{SONNET}", "aws"),
    ),
    "a cache that lasts an hour": (
        claude(
            cache_creation_input_tokens=3000, cache_creation={"ephemeral_1h_input_tokens": 1000}
        ),
        (1000 * 6 + 2000 * 3.75) / 1e6,
    ),
    "a compaction, which is a request of its own": (
        claude(input_tokens=30_000, iterations=[{"type": "compaction", "input_tokens": 180_000}]),
        210_000 * 3 / 1e6,
    ),
    "an advisor, at its own price": (
        claude(
            input_tokens=1000,
            iterations=[
                {"type": "advisor_message", "model": "claude-opus-4-1", "output_tokens": 100}
            ],
        ),
        (1000 * 3 + 100 * 75) / 1e6,
    ),
    "searches": (claude(input_tokens=1000, server_tool_use={"web_search_requests": 2}), 0.023),
    "the United States only, where searches cost no more": (
        claude(input_tokens=1000, inference_geo="us", server_tool_use={"web_search_requests": 2}),
        0.0033 + 0.02,
    ),
    "sound": (
        call(f"{GEMINI}:generateContent", {"contents": []}, {"usageMetadata": SOUND}),
        listed("gemini-2.5-flash", "google", input_tokens=900, input_audio_tokens=800),
    ),
    "thinking that only the total has": (
        answered(usage=USAGE | {"total_tokens": 1500}),
        listed("gpt-4o", "openai", input_tokens=1000, output_tokens=500),
    ),
    "a router's bill": (answered("unknown", usage=USAGE | {"cost": 0.5}), 0.5),
    "xAI's bill": (answered(usage=USAGE | {"cost_in_usd_ticks": 5 * 10**9}), 0.5),
    "a router's fee beside the provider's bill": (
        answered(
            usage=USAGE
            | {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}
        ),
        2.1,
    ),
}


@pytest.mark.parametrize("case", COSTS)
def test_cost_follows_the_providers_rules(case):
    step, right = COSTS[case]
    total = stats([recorded(step)])
    assert total.cost_usd == pytest.approx(right)
    assert not total.unpriced_models


@pytest.mark.parametrize(
    "step",
    [
        answered("deepseek-r1", LOOPBACK),
        answered("openai/gpt-oss-120b", "http://10.0.0.7/v1/chat/completions"),
        answered("gpt-4o", "http://localhost:11434/v1/chat/completions"),
        answered("our-own-model", asked_for="gpt-4o"),
    ],
)
def test_a_local_or_unknown_model_has_no_list_price(step):
    total = stats([recorded(step)])
    assert (total.cost_usd, len(total.unpriced_models), total.unreported_models) == (0, 1, ())


def test_a_replayed_call_costs_nothing():
    attributes, *content = answered(usage=USAGE | {"cost": 0.5})
    assert stats([recorded((attributes | {"replay.answered": True}, *content))]).whole_cost == 0


def test_the_wire_is_right_where_a_wrapper_disagrees():
    wrapper = CHAT | {"gen_ai.usage.input_tokens": 5000}
    run = recorded((wrapper, None, None), answered())
    steps = (*run.steps[:2], replace(run.steps[2], parent=1))
    assert stats([replace(run, steps=steps)]).input_tokens == 1000


SILENT = answered(usage=None)
BEGUN = {"type": "message_start", "message": claude_says(reason=None, input_tokens=9)}


@pytest.mark.parametrize(
    "step", [SILENT, (CHAT, None, None), call(ANTHROPIC, ASK | {"stream": True}, events(BEGUN))]
)
def test_a_call_with_no_usage_makes_the_totals_lower_bounds(step):
    total = stats([recorded(answered(), step)])
    assert total.cost_usd >= listed("gpt-4o", "openai") - 1e-12
    assert total.whole_cost is None
    assert "reported no usage" in " ".join(total.notes)
    assert "No price" not in " ".join(total.notes)


def test_a_refusal_and_a_background_call_that_was_fetched_leave_the_totals_whole():
    refused = (SILENT[0] | {"http.response.status_code": 429}, None, None)
    ask, usage = {"model": "gpt-5", "input": "q"}, {"input_tokens": 5, "output_tokens": 1}
    queued = call(RESPONSES, ask, response(status="queued"))
    assert stats(
        [recorded(refused, queued, call(RESPONSES, ask, response(usage=usage)))]
    ).whole_cost
    assert stats([recorded(queued)]).unreported_models == ("gpt-5",)


def test_no_gate_or_filter_takes_a_lower_bound_for_a_total(cli, tmp_path):
    for name, steps in (("old", [answered()]), ("new", [answered(), SILENT])):
        lines = (to_otlp_json(recorded(*steps)) for _ in range(10))
        (tmp_path / f"{name}.json").write_text("\n".join(lines))
    gated = cli("diff", "old.json", "new.json", "--fail-on", "tokens")
    assert gated.returncode
    assert "reported no usage" in gated.stderr
    small = (
        cli("list", name, "--json", "--where", "tokens<5000") for name in ("old.json", "new.json")
    )
    assert [done.stdout.count("trace_id") for done in small] == [10, 0]
