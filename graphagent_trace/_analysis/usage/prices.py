"""Estimates what a model call cost, from the user's own prices or those of genai-prices."""

import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_KEYS = ("input", "output", "cache_read", "cache_write")


class _Rates(NamedTuple):
    """Dollars for a million tokens, in calls of more than ``above`` input tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    reasoning: float
    per_call: float = 0.0
    above: int = -1

    def cost(self, amounts: Mapping[str, float]) -> float:
        read, written = amounts.get("cache_read_tokens", 0), amounts.get("cache_write_tokens", 0)
        reasoning = amounts.get("reasoning_tokens", 0)
        millionths = (
            max(amounts.get("input_tokens", 0) - read - written, 0) * self.input
            + read * self.cache_read
            + written * self.cache_write
            + max(amounts.get("output_tokens", 0) - reasoning, 0) * self.output
            + reasoning * self.reasoning
        )
        return millionths / 1e6 + self.per_call


class Prices:
    """The prices in a TOML file, if one is given, and then those that genai-prices came with.

    Raises OSError if the file cannot be read, and ValueError if it holds anything but prices.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._own = {} if path is None else _read(Path(path))
        self._models: dict[tuple[str, str | None], ModelInfo | None] = {}
        self._tiers: dict[int, list[_Rates]] = {}  # by the id of a price that `_models` keeps alive

    def __getstate__(self) -> dict[str, Any]:
        return {"_own": self._own, "_models": {}, "_tiers": {}}  # ids mean nothing elsewhere

    def cost(
        self, names: Iterable[str], provider: str | None, time_ns: int, amounts: Mapping[str, float]
    ) -> float | None:
        """Dollars for one call's tokens, or None if none of its model's names has a price."""
        names = [name.lower() for name in names]
        for name in names:
            if name in self._own:
                return self._own[name].cost(amounts)
        for name in names:
            if (name, provider) not in self._models:
                self._models[name, provider] = _find_model(name, provider)
            if model := self._models[name, provider]:
                price = model.get_prices(datetime.fromtimestamp(time_ns // 10**9, UTC))
                if id(price) not in self._tiers:
                    self._tiers[id(price)] = _tiers(price)
                for rates in self._tiers[id(price)]:
                    if amounts.get("input_tokens", 0) > rates.above:
                        return rates.cost(amounts)
        return None


def _find_model(name: str, provider: str | None) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price  # which takes longer than most commands do

    # One provider's client often calls another's model, and routers write "provider/model".
    guesses = [(name, provider), (name, None)]
    for separator in "/:":
        prefix, _, rest = name.partition(separator)
        if rest:
            guesses.append((rest, prefix))
    for model, provider_id in dict.fromkeys(guesses):
        try:
            return calc_price(Usage(), model, provider_id=provider_id).model
        except LookupError:
            continue
    return None


def _tiers(price: "ModelPrice") -> list[_Rates]:
    """The rates for each size of call, the largest first. Empty if tokens have no price."""
    if price.input_mtok is None and price.output_mtok is None:
        return []
    listed = (
        price.input_mtok,
        price.output_mtok,
        price.input_mtok if price.cache_read_mtok is None else price.cache_read_mtok,
        price.input_mtok if price.cache_write_mtok is None else price.cache_write_mtok,
        price.output_mtok if price.output_reasoning_mtok is None else price.output_reasoning_mtok,
    )
    starts = {tier.start for each in listed for tier in getattr(each, "tiers", ())}
    per_call = _rate(price.requests_kcount, 0) / 1000
    return [
        _Rates._make((*(_rate(each, above) for each in listed), per_call, above))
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
    read, written = (table.get(key, table["input"]) for key in ("cache_read", "cache_write"))
    return _Rates(table["input"], table["output"], read, written, reasoning=table["output"])
