"""Order the requests of an agent that uses prompt caching, so that its cache is as warm as in production."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.messages import CachePoint, ModelMessage, ModelResponse, SystemPromptPart, UserPromptPart
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from curation.evaluation.llm.members import list_members
from curation.evaluation.llm.metering import POLL_INTERVAL_S, Meter
from curation.evaluation.llm.pricing import CHARS_PER_TOKEN

MIN_CACHED_TOKENS = 512
"""No model caches a shorter prefix."""
MAX_WAIT_S = 10.0


class PromptCache:
    """Tracks the prefixes that an evaluation has sent. Trials may use it from several threads and event loops."""

    def __init__(self) -> None:
        """Start with no prefix."""
        self._first_requests: dict[int, threading.Event] = {}

    def wrap_model(self, model: Model, meter: Meter) -> Model:
        """Wrap `model`, whose requests are sent unchanged. Waiting for the cache is recorded in `meter`."""
        return _CachingModel(model, self, meter)

    @asynccontextmanager
    async def wait_for_first_request(self, prefix: bytes, meter: Meter) -> AsyncGenerator[None]:
        """Enter at once for the first request with `prefix`. Others wait until it exits, which `meter` records.

        A cache entry is readable only once a response has begun, so concurrent requests would each pay to write it.
        """
        own_request = threading.Event()
        if len(prefix) >= MIN_CACHED_TOKENS * CHARS_PER_TOKEN:
            first_request = self._first_requests.setdefault(hash(prefix), own_request)
            if first_request is not own_request and not first_request.is_set():
                with meter.track_wait(start_time := time.monotonic()):
                    while not first_request.is_set() and time.monotonic() - start_time < MAX_WAIT_S:
                        await asyncio.sleep(POLL_INTERVAL_S)
        try:
            yield
        finally:
            own_request.set()


class _CachingModel(WrapperModel):
    def __init__(self, wrapped: Model, cache: PromptCache, meter: Meter) -> None:
        super().__init__(wrapped)
        self._cache, self._meter = cache, meter

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        async with self._wait_for_cache(messages, model_settings, model_request_parameters):
            return await self.wrapped.request(messages, model_settings, model_request_parameters)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        async with AsyncExitStack() as stack:
            async with self._wait_for_cache(messages, model_settings, model_request_parameters):
                stream = await stack.enter_async_context(
                    self.wrapped.request_stream(messages, model_settings, model_request_parameters, run_context)
                )
            yield stream

    @asynccontextmanager
    async def _wait_for_cache(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> AsyncGenerator[None]:
        """Wait for the first request with the same prefix, if this request uses prompt caching."""
        parts = [part for message in messages for part in message.parts]
        contents = (item for part in parts if isinstance(part, UserPromptPart) for item in _list_content(part))
        has_cache_point = any(isinstance(item, CachePoint) for item in contents)
        merged_settings: ModelSettings = {**(list_members(self)[0].settings or {}), **(settings or {})}
        if not (has_cache_point or parameters.cache or _has_cache_setting(merged_settings)):
            yield
            return
        prefix = [
            self.model_name,
            [(tool.name, tool.description, tool.parameters_json_schema) for tool in parameters.tool_defs.values()],
            [part.content for part in parts if isinstance(part, SystemPromptPart)],
            [part.content for part in parameters.instruction_parts or () if not part.dynamic],
        ]
        async with self._cache.wait_for_first_request(ascii(prefix).encode(), self._meter):
            yield


def _list_content(part: UserPromptPart) -> list[Any]:
    return [] if isinstance(part.content, str) else list(part.content)


def _has_cache_setting(settings: ModelSettings) -> bool:
    return any(value and "cache" in key.split("_") for key, value in settings.items())
