"""What a model's tokens cost, from the prices that `genai-prices` bundles or the user's own.

Nothing here uses the network. A price that is not known is `None`, never 0.
"""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from turnlog.errors import InvalidOptions, shown
from turnlog.log.events import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MILLION = 1_000_000


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Reading or writing the cache costs `input` unless it has a price.

    >>> Price(input=2, output=8).cost(Usage(input_tokens=500_000, output_tokens=250_000))
    3.0
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None
    call: float = 0.0  # dollars for each call, whatever its size

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            value = getattr(self, name)
            if value is None and name in ("cached", "cache_write"):
                continue
            if type(value) not in (int, float) or not 0 <= value < math.inf:
                raise InvalidOptions(f"the price {name} is {shown(value)}, and must be a number, 0 or more")

    def cost(self, usage: Usage, calls: int = 1) -> float:
        """Dollars for `usage`, which is the sum over this many calls."""
        read, written = usage.cached_tokens, usage.cache_write_tokens
        per_million = (
            max(0, usage.input_tokens - read - written) * self.input
            + read * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        )
        return per_million / _MILLION + calls * self.call


Prices = Mapping[str, Price]


def checked(prices: object) -> Prices:
    """The user's own prices, by the name of the model."""
    if prices is None:
        return {}
    if not isinstance(prices, Mapping) or not all(isinstance(each, Price) for each in prices.values()):
        raise InvalidOptions(f"prices is {shown(prices)}, and must map each model's name to a Price")
    return prices


def cost(
    model: str | None, usage: Usage, *, prices: Prices | None = None, time: datetime | None = None
) -> float | None:
    """Dollars for one call, made at `time` or else now."""
    price = price_of(model, prices=prices, input_tokens=usage.input_tokens, time=time)
    return None if price is None else price.cost(usage)


def price_of(
    model: str | None, *, prices: Prices | None = None, input_tokens: int = 0, time: datetime | None = None
) -> Price | None:
    """The price for a prompt of this size at this time. The user's own `prices` come first."""
    if not model:
        return None
    if prices and (own := prices.get(model) or prices.get(_undated(model))):
        return own
    if (listed := _listed(model)) is None:
        return None
    rates = listed.get_prices(time or datetime.now(UTC))

    def rate(name: str) -> float | None:
        value = getattr(rates, name)
        if hasattr(value, "tiers"):  # a long prompt raises the price of the whole call
            reached = [tier.price for tier in value.tiers if input_tokens > tier.start]
            value = reached[-1] if reached else value.base
        return None if value is None else float(value)

    if (input := rate("input_mtok")) is None:
        return None
    call = (rate("requests_kcount") or 0.0) / 1000
    return Price(input, rate("output_mtok") or 0.0, rate("cache_read_mtok"), rate("cache_write_mtok"), call)


def context_window(model: str | None) -> int | None:
    """The most tokens that a model takes, its reply included, if the bundled data says."""
    listed = _listed(model) if model else None
    return listed.context_window if listed else None


@cache
def tiers() -> tuple[int, ...]:
    """The sizes of prompt, rising, past which some model's price changes."""
    from genai_prices.data_snapshot import get_snapshot

    models = [model for provider in get_snapshot().providers for model in provider.models]
    rates = [getattr(each, "prices", each) for model in models for each in _periods(model)]
    prices = [price for each in rates for price in vars(each).values()]
    return tuple(sorted({tier.start for price in prices for tier in getattr(price, "tiers", ())}))


def varies_by_hour(model: str) -> bool:
    """Whether a model is cheaper at some times of the day. Other prices change only at midnight, UTC."""
    periods = _periods(listed) if (listed := _listed(model)) else []
    return any(hasattr(getattr(period, "constraint", None), "start_time") for period in periods)


def _periods(model: "ModelInfo") -> Sequence[object]:
    return model.prices if isinstance(model.prices, list) else [model.prices]


def _undated(model: str) -> str:
    """The name that a caller asks for, of a model that the provider names with its date."""
    return re.sub(r"[-@]\d{4}-?\d\d-?\d\d$", "", model)


@lru_cache(256)
def _listed(model: str) -> "ModelInfo | None":
    """The bundled entry for a name such as `gpt-4o`, `openai:gpt-4o` or `models/gemini-2.5-pro`."""
    from genai_prices.data_snapshot import get_snapshot

    name = model.removeprefix("models/")
    readings: list[tuple[str | None, str]] = [(None, name), ("aws", name)]
    if prefixed := re.fullmatch(r"([\w-]+)[:/](.+)", name):
        readings.insert(0, (prefixed[1], prefixed[2]))
    for provider, reference in readings:
        try:
            return get_snapshot().find_provider_model(reference, None, provider, None)[1]
        except LookupError:
            continue
    return None
