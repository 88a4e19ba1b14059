"""Model wrapper for all paid requests: records usage, retries transient errors and enforces the cost cap."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import median_low
from typing import Any, cast

import anyio.to_thread
from pydantic_ai import RunContext
from pydantic_ai.exceptions import (
    FallbackExceptionGroup,
    ModelConnectionError,
    ModelRateLimitError,
    ModelServerError,
    ModelUnavailableError,
)
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from curation.evaluation.llm.members import is_fallback_chain, wrap_members
from curation.evaluation.llm.pricing import (
    compute_price,
    estimate_input_tokens,
    estimate_usd,
    is_free,
)

MAX_ATTEMPTS = 9
MAX_MEMBER_ATTEMPTS = 3
"""Attempts on a throttled member of a fallback chain. An evaluation's own load should not change which one answers."""
FIRST_WAIT_S = 1.0
MAX_WAIT_S = 30.0  # a request's total backoff then averages 60 s, the period of Bedrock's quotas
TRANSIENT_ERRORS = (ModelRateLimitError, ModelUnavailableError, ModelServerError, ModelConnectionError)

UNKNOWN_OUTPUT_LIMIT = 128_000
MIN_EXPECTED_OUTPUT_TOKENS = 256
RECENT_RESPONSE_COUNT = 16
INITIAL_MIN_RESERVED_TOKENS = 16_384
MIN_RESERVED_TOKENS = 4096
"""Replaces `INITIAL_MIN_RESERVED_TOKENS` once a model has returned `RECENT_RESPONSE_COUNT` responses."""
OUTPUT_TOKENS_PER_SECOND = 100
"""The assumed speed of a canceled request, whose usage is never reported."""
POLL_INTERVAL_S = 0.02
EXTRA_THREAD_COUNT = 40
CAP_REACHED_PREFIX = "The cost cap"
"""Prefix of the `BudgetExceededError` message. Saved score reasons are matched against it."""


class BudgetExceededError(Exception):
    """A request was not sent because its estimated cost would exceed the cost cap."""


class OutputHistory:
    """The output token counts of a model's recent responses. An outlier affects only the next few requests."""

    def __init__(self) -> None:
        """Start with no response."""
        self._token_counts: deque[int] = deque(maxlen=RECENT_RESPONSE_COUNT)

    def add_response(self, output_tokens: int) -> None:
        """Record a response of `output_tokens` tokens."""
        self._token_counts.append(output_tokens)

    def estimate_expected_tokens(self) -> int:
        """Return the typical output token count of a response."""
        # The added value keeps a single response from determining the median.
        return max(median_low([0, *self._token_counts.copy()]), MIN_EXPECTED_OUTPUT_TOKENS)

    def estimate_reserved_tokens(self, output_limit: int) -> int:
        """Return the output token count to reserve for a request that can generate `output_limit` tokens."""
        if not (token_counts := self._token_counts.copy()):
            return output_limit
        # Always reserving the limit, which is about $2 for Claude Sonnet, would leave little concurrency.
        minimum = MIN_RESERVED_TOKENS if len(token_counts) == RECENT_RESPONSE_COUNT else INITIAL_MIN_RESERVED_TOKENS
        return min(max(2 * max(token_counts), minimum), output_limit)


@dataclass
class Budget:
    """The cost cap and the amount spent, shared by all requests of an evaluation."""

    cap_usd: float
    spent_usd: float = 0.0
    reservations_usd: list[float] = field(default_factory=list, init=False)
    """USD reserved for each paid request in flight."""
    output_histories: dict[str, OutputHistory] = field(default_factory=lambda: defaultdict(OutputHistory), init=False)
    """The recent response lengths, by model name."""
    is_exhausted: bool = field(default=False, init=False)
    """Whether a request was rejected because of the cap."""


@dataclass
class Meter:
    """Accumulated token usage, cost and wait time of a group of requests, such as one trial's."""

    input_tokens: int = 0
    """Includes the tokens that were read from or written to a prompt cache."""
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    """None if the price of any request was unknown."""
    charged_usd: float = 0.0
    """Amount charged against the cap, including estimates for unpriced and canceled requests."""
    models: list[str] = field(default_factory=list)
    waited_s: float = 0.0
    """Seconds spent on failed requests, in backoff, and waiting for a budget reservation."""
    queued_s: float = 0.0
    """The part of `waited_s` spent waiting for a budget reservation."""
    caller: Meter | None = None
    """The meter of the trial that waits for these requests, if it is another one."""
    open_stream_count: int = field(default=0, init=False)
    _queued_until: float = field(default=0.0, init=False)
    _waiter_count: int = field(default=0, init=False)
    _counted_until: float = field(default=0.0, init=False)

    @property
    def is_waiting(self) -> bool:
        """Whether a request is in backoff or waiting for a budget reservation."""
        return self._waiter_count > 0

    @property
    def has_open_stream(self) -> bool:
        """Whether this meter or its caller holds a stream open."""
        return bool(self.open_stream_count or (self.caller and self.caller.has_open_stream))

    @contextmanager
    def track_wait(self, start_time: float) -> Iterator[None]:
        """Add the time from `start_time`, a `time.monotonic()` value, until the block exits to `waited_s`."""
        self._waiter_count += 1
        try:
            yield
        finally:
            self._waiter_count -= 1
            now = time.monotonic()
            self.waited_s += now - max(start_time, self._counted_until)  # overlapping waits count once
            self._counted_until = now

    async def wait_in_queue(self) -> None:
        """Sleep for `POLL_INTERVAL_S`, and add that time to `waited_s` and `queued_s`."""
        with self.track_wait(start_time := time.monotonic()):
            await asyncio.sleep(POLL_INTERVAL_S)
        now = time.monotonic()
        self.queued_s += now - max(start_time, self._queued_until)
        self._queued_until = now


def add_metering(model: Model, budget: Budget, meter: Meter) -> Model:
    """Wrap `model` so that its requests are retried, charged to `budget` and recorded in `meter`."""

    def meter_member(member: Model) -> Model:
        return _RetryingModel(_MeteredModel(member, budget, meter), meter, _is_throttling, MAX_MEMBER_ATTEMPTS)

    metered_model = (
        wrap_members(model, meter_member) if is_fallback_chain(model) else _MeteredModel(model, budget, meter)
    )
    return _RetryingModel(metered_model, meter, _is_transient, MAX_ATTEMPTS)


def is_daily_limit(error: BaseException) -> bool:
    """Return whether `error` is Bedrock's throttling for a daily quota, which no backoff outlasts."""
    return isinstance(error, ModelRateLimitError) and "per day" in str(error)


def _is_throttling(error: BaseException) -> bool:
    return isinstance(error, ModelRateLimitError) and not is_daily_limit(error)


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, FallbackExceptionGroup):
        return any(map(_is_transient, error.exceptions))
    return isinstance(error, TRANSIENT_ERRORS) and not is_daily_limit(error)


class _RetryingModel(WrapperModel):
    def __init__(
        self, wrapped: Model, meter: Meter, is_retryable: Callable[[BaseException], bool], max_attempts: int
    ) -> None:
        super().__init__(wrapped)
        self._meter, self._is_retryable, self._max_attempts = meter, is_retryable, max_attempts

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        return await self._send_with_retries(
            lambda: self.wrapped.request(messages, model_settings, model_request_parameters)
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        """Open a stream. Only opening it is retried, because delivered events cannot be retracted."""
        async with AsyncExitStack() as stack:
            yield await self._send_with_retries(
                lambda: stack.enter_async_context(
                    self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context)
                )
            )

    async def _send_with_retries[T](self, send_request: Callable[[], Awaitable[T]]) -> T:
        async def sleep_for_backoff(seconds: float) -> None:
            with self._meter.track_wait(sent_at):
                await asyncio.sleep(seconds)

        async for attempt in AsyncRetrying(
            retry=retry_if_exception(self._is_retryable),
            wait=wait_random_exponential(multiplier=FIRST_WAIT_S, max=MAX_WAIT_S),
            stop=stop_after_attempt(self._max_attempts),
            sleep=sleep_for_backoff,
            reraise=True,
        ):
            sent_at = time.monotonic()
            with attempt:
                result = await send_request()
        return result


class _MeteredModel(WrapperModel):
    def __init__(self, wrapped: Model, budget: Budget, meter: Meter) -> None:
        super().__init__(wrapped)
        self.budget, self.meter, self.is_free = budget, meter, is_free(wrapped)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self._reserve_budget(messages, model_settings, model_request_parameters):
            response = await self.wrapped.request(messages, model_settings, model_request_parameters)
            self._record_usage(response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with (
            self._reserve_budget(messages, model_settings, model_request_parameters),
            self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context) as stream,
        ):
            self.meter.open_stream_count += 1
            try:
                yield stream
            finally:
                self.meter.open_stream_count -= 1
                self._record_usage(stream.get())

    @asynccontextmanager
    async def _reserve_budget(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> AsyncGenerator[None]:
        """Wait until the request fits beside those in flight, and reserve the cost of a very long response.

        The request itself needs room only for its expected cost, so at most one reservation extends past the cap.

        Raises:
            BudgetExceededError: If its expected cost exceeds what is left of the cap.
        """
        if self.is_free:
            yield
            return
        budget, input_tokens = self.budget, estimate_input_tokens(messages, parameters)
        output_limit, history = self._get_output_limit(settings), budget.output_histories[self.model_name]

        def estimate_request_usd(output_tokens: float) -> float:
            return estimate_usd(self, input_tokens, min(output_tokens, output_limit))

        while True:
            expected_tokens = history.estimate_expected_tokens()
            remaining_usd = budget.cap_usd - budget.spent_usd - estimate_request_usd(expected_tokens)
            # In-flight requests usually cost less than their reservations, so reject only on actual spending.
            if remaining_usd < 0:
                budget.is_exhausted = True
                raise BudgetExceededError(f"{CAP_REACHED_PREFIX} of ${budget.cap_usd:g} was reached.")
            # A stream's consumer may be waiting for this request, in which case queueing would deadlock.
            if sum(budget.reservations_usd) <= remaining_usd or self.meter.has_open_stream:
                break
            await self.meter.wait_in_queue()
        reserved_tokens = history.estimate_reserved_tokens(output_limit)
        budget.reservations_usd.append(reservation_usd := estimate_request_usd(reserved_tokens))
        # boto3 blocks one worker thread per request, and anyio's default limit is 40.
        thread_limiter = anyio.to_thread.current_default_thread_limiter()
        thread_limiter.total_tokens = max(
            thread_limiter.total_tokens, len(budget.reservations_usd) + EXTRA_THREAD_COUNT
        )
        initial_charged_usd, start_time = self.meter.charged_usd, time.monotonic()
        try:
            yield
        except asyncio.CancelledError:
            if self.meter.charged_usd == initial_charged_usd:  # the provider also bills canceled requests
                generated_tokens = (time.monotonic() - start_time) * OUTPUT_TOKENS_PER_SECOND
                self._charge_budget(estimate_request_usd(max(expected_tokens, generated_tokens)))
            raise
        finally:
            budget.reservations_usd.remove(reservation_usd)

    def _get_output_limit(self, settings: ModelSettings | None) -> int:
        """Return the most output tokens that a request with `settings` can produce."""
        if max_tokens := {**(self.settings or {}), **(settings or {})}.get("max_tokens"):
            return cast("int", max_tokens)
        with suppress(NotImplementedError):  # a custom router has no profile
            return cast("int | None", self.profile.get("anthropic_max_output_tokens")) or UNKNOWN_OUTPUT_LIMIT
        return UNKNOWN_OUTPUT_LIMIT

    def _record_usage(self, response: ModelResponse) -> None:
        meter, usage = self.meter, response.usage
        meter.input_tokens += usage.input_tokens
        meter.output_tokens += usage.output_tokens
        if (name := response.model_name or self.model_name) not in meter.models:
            meter.models.append(name)
        # A test model may report a cost. It is recorded but not charged to the budget.
        price = float(usage.cost or 0) if self.is_free else compute_price(response)
        meter.cost_usd = None if price is None or meter.cost_usd is None else meter.cost_usd + price
        if not self.is_free:
            if usage.output_tokens:  # an abandoned stream reports none
                self.budget.output_histories[self.model_name].add_response(usage.output_tokens)
            self._charge_budget(estimate_usd(self, usage.input_tokens, usage.output_tokens) if price is None else price)

    def _charge_budget(self, amount_usd: float) -> None:
        self.meter.charged_usd += amount_usd
        self.budget.spent_usd += amount_usd
