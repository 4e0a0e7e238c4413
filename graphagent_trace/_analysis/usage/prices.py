"""Estimates what a model call cost, from the user's own prices or those of genai-prices."""

import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._schema import genai
from .list_prices import find_model

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, PriceCalculation

_KEYS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_US_ONLY_FACTOR = 1.1  # Anthropic's, for the tokens of a call that was kept to the United States
_MOST_MODELS = 10_000  # that are remembered; a reply may name any

# Each rate's name in genai-prices, and the rate that stands in where a model has none.
_LISTED = {
    "input": ("input_mtok", None),
    "output": ("output_mtok", None),
    "cache_read": ("cache_read_mtok", "input"),
    "cache_write": ("cache_write_mtok", "input"),
    "cache_write_1h": ("cache_write_1h_mtok", "cache_write"),
    "reasoning": ("output_reasoning_mtok", "output"),
    "audio_input": ("input_audio_mtok", "input"),
    "audio_output": ("output_audio_mtok", "output"),
    "image_output": ("output_image_mtok", "output"),
    "thousand_searches": ("web_searches_kcount", None),
    "thousand_calls": ("requests_kcount", None),
}


class _Rates(NamedTuple):
    """Dollars for a million tokens, in calls of more than ``above`` input tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    audio_input: float
    audio_output: float
    image_output: float
    thousand_searches: float
    thousand_calls: float
    above: int = -1

    @classmethod
    def of(cls, given: Mapping[str, float], above: int = -1) -> "_Rates":
        rates: dict[str | None, float] = {}
        for name, (_, other) in _LISTED.items():
            rates[name] = given.get(name, rates.get(other, 0.0))
        return cls._make((*rates.values(), above))

    def cost(
        self, amounts: Mapping[str, float], apart: Mapping[str, float], token_factor: float = 1
    ) -> float:
        """``apart`` has those of the tokens that are priced apart, and the searches."""
        read, written = amounts.get("cache_read_tokens", 0), amounts.get("cache_write_tokens", 0)
        reasoning = amounts.get("reasoning_tokens", 0)
        fresh = max(amounts.get("input_tokens", 0) - read - written, 0)
        said = max(amounts.get("output_tokens", 0) - reasoning, 0)
        millionths = (
            fresh * self.input
            + read * self.cache_read
            + written * self.cache_write
            + said * self.output
            + reasoning * self.reasoning
        )
        if apart:
            for name, among, rate, usual in (
                ("hour_cache_write_tokens", written, self.cache_write_1h, self.cache_write),
                ("audio_input_tokens", fresh, self.audio_input, self.input),
                ("audio_output_tokens", said, self.audio_output, self.output),
                ("image_output_tokens", said, self.image_output, self.output),
            ):
                millionths += min(apart.get(name, 0), among) * (rate - usual)
        thousandths = self.thousand_calls + apart.get("web_searches", 0) * self.thousand_searches
        return millionths * token_factor / 1e6 + thousandths / 1e3


class Prices:
    """The prices in a TOML file, if one is given, and then those that genai-prices came with.

    Raises OSError if the file cannot be read, and ValueError if it holds anything but prices.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._own = {} if path is None else _read(Path(path))
        self._models: dict[tuple[str, str | None, str | None], PriceCalculation | None] = {}
        # By the id of a price that genai-prices keeps alive, the service tier and the day.
        self._sizes: dict[tuple[int, str | None, int], list[_Rates]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_own": self._own, "_models": {}, "_sizes": {}}  # ids mean nothing elsewhere

    def cost(
        self, attributes: Mapping[str, Any], time_ns: int, amounts: Mapping[str, float]
    ) -> float | None:
        """Dollars for one call's tokens, or None if the model that answered has no price."""
        apart = genai.priced_apart(attributes)
        if not isinstance(advisor := attributes.get(genai.ADVISOR_MODEL), str):
            return self._cost(attributes, time_ns, amounts, apart)
        advice = {
            name: apart.get(f"advisor_{name}", 0) for name in ("input_tokens", "output_tokens")
        }
        rest = {name: amount - advice.get(name, 0) for name, amount in amounts.items()}
        asked = {**attributes, genai.REQUEST_MODEL: advisor, genai.RESPONSE_MODEL: advisor}
        own = self._cost(attributes, time_ns, rest, apart)
        advised = self._cost(asked, time_ns, advice, {})
        return None if own is None or advised is None else own + advised

    def _cost(
        self,
        attributes: Mapping[str, Any],
        time_ns: int,
        amounts: Mapping[str, float],
        apart: Mapping[str, float],
    ) -> float | None:
        names = [name.lower() for name in genai.models_of(attributes)]
        for name in names:
            if name in self._own:
                return self._own[name].cost(amounts, apart)
        if not (listed := self._listed(names, attributes)):
            return None
        # A compaction is a request of its own, and the price for a size goes by the request.
        compacted = apart.get("compaction_input_tokens", 0)
        size = max(amounts.get("input_tokens", 0) - compacted, compacted)
        for rates in self._by_size(listed, time_ns, genai.tier_of(attributes)):
            if size > rates.above:
                factor = _US_ONLY_FACTOR if attributes.get(genai.REGION) == "us" else 1
                return rates.cost(amounts, apart, factor)
        return None

    def _listed(self, names: list[str], attributes: Mapping[str, Any]) -> "PriceCalculation | None":
        provider, host = genai.provider_of(attributes), genai.host_of(attributes)
        if provider == "aws.bedrock":  # only the id that was asked for tells a regional price
            names = names[::-1]
        else:  # another name counts only if it is a spelling of the answering model's
            names = [name for name in names if name in names[0] or names[0] in name]
        for name in names:
            if (key := (name, provider, host)) not in self._models:
                if len(self._models) > _MOST_MODELS:
                    self._models = {}
                self._models[key] = find_model(*key)
            if found := self._models.get(key):
                return found
        return None

    def _by_size(self, listed: "PriceCalculation", time_ns: int, tier: str | None) -> list[_Rates]:
        when = datetime.fromtimestamp(time_ns // 10**9, UTC)
        price = listed.model.get_prices(when)
        key = (id(price), tier, when.toordinal() if tier else 0)
        if key not in self._sizes:
            if tier:
                context = dict.fromkeys(("service_tier", "speed", "processing"), tier)
                price = listed.model.get_prices(when, context)
            self._sizes[key] = _sizes(price)
        return self._sizes[key]


def _sizes(price: "ModelPrice") -> list[_Rates]:
    """The rates for each size of call, the largest first. Empty if tokens have no price."""
    if price.input_mtok is None and price.output_mtok is None:
        return []
    listed = {ours: getattr(price, theirs) for ours, (theirs, _) in _LISTED.items()}
    starts = {tier.start for each in listed.values() for tier in getattr(each, "tiers", ())}
    return [
        _Rates.of(
            {name: _rate(each, above) for name, each in listed.items() if each is not None}, above
        )
        for above in sorted({-1, *starts}, reverse=True)
    ]


def _rate(price: Any, above: int) -> float:
    """A plain or a tiered price, for a call that is just larger than ``above``."""
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= above]
    return float(reached[-1] if reached else getattr(price, "base", price) or 0)


def _read(path: Path) -> dict[str, _Rates]:
    data = path.read_bytes()
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        tables = tomllib.loads(data.decode(encoding))
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f'{path} is not TOML: {error}. A table starts with a name in quotes, as in ["gpt-4.1"]'
        ) from None
    if not tables:
        raise ValueError(f"{path} holds no prices; give each model a table of {', '.join(_KEYS)}")
    try:
        return {name.lower(): _own_rates(name, table) for name, table in _by_model(tables)}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _by_model(tables: Mapping[str, Any], prefix: str = "") -> Iterable[tuple[str, dict[str, Any]]]:
    """Each model's table. TOML reads ``[gpt-4.1]`` as a table ``1`` inside a table ``gpt-4``."""
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(f'{name!r} must stand under a model\'s name, such as ["my-model"]')
        inner = {key: value for key, value in table.items() if isinstance(value, dict)}
        if len(inner) < len(table) or not table:
            yield prefix + name, {key: table[key] for key in table if key not in inner}
        yield from _by_model(inner, f"{prefix}{name}.")


def _own_rates(model: str, table: Mapping[str, Any]) -> _Rates:
    for key, value in table.items():
        if key not in _KEYS:
            raise ValueError(f"{model!r} has {key!r}; the keys are {', '.join(_KEYS)}")
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise ValueError(
                f"{key} of {model!r} is {value!r}; it must be a number of dollars for a million "
                "tokens, 0 or more"
            )
    for key in ("input", "output"):
        if key not in table:
            raise ValueError(f"{model!r} has no {key}; write {key} = 0 if those tokens are free")
    return _Rates.of(table)
