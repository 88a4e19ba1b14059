"""Read the prompt cache counts of a model request, and estimate the request's cost at list prices."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import Struct
lazy from genai_prices import Usage, calc_price

CACHE_READ_ATTRIBUTES = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.details.cache_read_input_tokens",
    "gen_ai.usage.details.cached_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.input_tokens.cached",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
    "ai.usage.inputTokenDetails.cacheReadTokens",
)
CACHE_WRITE_ATTRIBUTES = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "gen_ai.usage.details.cache_creation_input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
# Anthropic and Bedrock report these beside an input count that excludes them.
SEPARATE_READ_KEYS = "cache_read_input_tokens", "cacheReadInputTokens"
SEPARATE_WRITE_KEYS = "cache_creation_input_tokens", "cacheWriteInputTokens"
INCLUDED_READ_KEYS = "cached_tokens", "cache_read", "cache_read_tokens", "prompt_cache_hit_tokens"
INCLUDED_WRITE_KEYS = "cache_creation", "cache_write_tokens"
DETAILS_KEYS = "prompt_tokens_details", "input_tokens_details", "input_token_details"
PRICED_TOKEN_COUNT = 1000  # small, because long contexts fall in a more expensive tier


class CachedTokens(Struct, frozen=True, gc=False):
    """The input tokens that were read from, and written to, a prompt cache."""

    read: int = 0
    written: int = 0

    def __add__(self, other: CachedTokens) -> CachedTokens:
        """Return the sums of the counts in `self` and `other`."""
        return CachedTokens(self.read + other.read, self.written + other.written)

    @property
    def total(self) -> int:
        """The tokens that are not billed at the input price."""
        return self.read + self.written


NO_CACHED_TOKENS = CachedTokens()


def read_cache_attributes(get_attribute: Callable[[str], Any]) -> CachedTokens:
    """Return the cache counts of a request span, whose attribute values `get_attribute` returns by key."""
    return CachedTokens(
        _find_count(get_attribute, CACHE_READ_ATTRIBUTES), _find_count(get_attribute, CACHE_WRITE_ATTRIBUTES)
    )


def read_separate_cached_tokens(usage: Mapping[str, Any]) -> CachedTokens:
    """Return the cache counts of `usage` in Anthropic's or Bedrock's format."""
    return CachedTokens(_find_count(usage.get, SEPARATE_READ_KEYS), _find_count(usage.get, SEPARATE_WRITE_KEYS))


def read_cached_tokens(usage: Mapping[str, Any], input_tokens: int | None) -> tuple[int | None, CachedTokens]:
    """Return `input_tokens`, plus any cached tokens that it excludes, and the cache counts of a provider's `usage`."""
    if (cached_tokens := read_separate_cached_tokens(usage)).total:
        is_included = input_tokens is None or "prompt_tokens" in usage  # a gateway's `prompt_tokens` includes them
        return input_tokens if is_included else (input_tokens or 0) + cached_tokens.total, cached_tokens
    counts = {**usage, **next((usage[key] for key in DETAILS_KEYS if isinstance(usage.get(key), dict)), {})}
    read_count, write_count = _find_count(counts.get, INCLUDED_READ_KEYS), _find_count(counts.get, INCLUDED_WRITE_KEYS)
    return input_tokens, CachedTokens(read_count, write_count)


def _find_count(get_value: Callable[[str], Any], keys: Sequence[str]) -> int:
    """Return the first positive count among `keys`, or 0. An invalid count does not invalidate its record."""
    for key in keys:
        if value := get_value(key):
            with suppress(TypeError, ValueError, OverflowError):
                return max(int(value), 0)
    return 0


def estimate_cost(
    model: str | None, input_tokens: int, output_tokens: int, cached_tokens: CachedTokens
) -> float | None:
    """Return the USD cost of one request, or None if `model` has no price. `input_tokens` includes `cached_tokens`."""
    if not (model and (prices := _get_token_prices(model))):
        return None
    counts = input_tokens - cached_tokens.total, output_tokens, cached_tokens.read, cached_tokens.written
    return sum(count * price for count, price in zip(counts, prices, strict=True))


@lru_cache(maxsize=256)
def _get_token_prices(model: str) -> tuple[float, ...] | None:
    """Return the USD prices of an input, output, cache read and cache write token, or None if `model` is unknown."""
    count = PRICED_TOKEN_COUNT
    usages = (
        Usage(input_tokens=count),
        Usage(output_tokens=count),
        Usage(input_tokens=count, cache_read_tokens=count),
        Usage(input_tokens=count, cache_write_tokens=count),
    )
    for provider in (None, "aws"):  # the provider cannot be inferred from a Bedrock model ID
        with suppress(LookupError):
            prices = [calc_price(usage, model, provider_id=provider) for usage in usages]
            return tuple(float(price.input_price + price.output_price) / count for price in prices)
    return None
