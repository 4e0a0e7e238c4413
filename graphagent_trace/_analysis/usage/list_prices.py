"""Finds a model in genai-prices' lists, for the host that served it."""

import ipaddress
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

# Ollama bills no tokens, and Hugging Face's price depends on whom it routed the call to.
_WITHOUT_A_LIST = ("ollama", "huggingface")
# Nobody can run these, so a local server that answers with one is a gateway.
_CLOSED_MODEL = re.compile(r"gpt-(?!oss)|claude|gemini|grok|text-embedding|nova-|(?:^|/)o\d")
_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?[a-z]+\.[a-z]")
_LOCAL_NAME = re.compile(r"[^.]+|.+\.(?:local|localhost|internal|lan|svc)")


def find_model(name: str, provider: str | None, host: str | None) -> "PriceCalculation | None":
    """The model and the provider whose list has it. ``provider`` may be only the client's maker."""
    from genai_prices import Usage, calc_price  # which takes longer than most commands do

    if provider in _WITHOUT_A_LIST:
        return None
    guesses = list(_guesses(name, provider))
    if host and (serving := _provider_at(host)):
        guesses = [(model, serving) for model, _ in guesses]
    elif host and _is_local(host) and not _CLOSED_MODEL.search(name):
        return None
    for model, provider_id in dict.fromkeys(guesses):
        try:
            return calc_price(Usage(), model, provider_id=provider_id)
        except LookupError:
            continue
    return None


def _guesses(name: str, provider: str | None) -> Iterator[tuple[str, str | None]]:
    """Gateways put a provider, or a name of their own, before the model's: once or more."""
    for _ in range(4):
        yield name, provider
        if _BEDROCK_ID.match(name):
            yield name, "aws"
        yield name, None
        provider, _separator, name = name.partition("/" if "/" in name else ":")
        if not name:
            return


def _provider_at(host: str) -> str | None:
    from genai_prices.data import providers

    return next(
        (each.id for each in providers if re.match(each.api_pattern, f"https://{host}/")), None
    )


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host.strip("[]")).is_global
    except ValueError:
        return _LOCAL_NAME.fullmatch(host) is not None
