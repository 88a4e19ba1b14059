"""The last source of answers: a model that imitates a tool."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

from pydantic_ai.models import Model

from curation._internal.text import format_single_line
from curation.evaluation.llm.metering import Budget, Meter, add_metering
from curation.evaluation.llm.pricing import CHARS_PER_TOKEN, estimate_usd
from curation.evaluation.matching.calls import NormalizedCall
from curation.evaluation.matching.resolver import CallResolver, Match
from curation.evaluation.matching.synthesis import substitute_arguments
from curation.evaluation.replay.error_classification import classify_exception, describe_exception
from curation.evaluation.simulation.cache import AnswerCache
from curation.evaluation.simulation.prompt import INSTRUCTIONS, add_rejected_answer, format_prompt
from curation.evaluation.simulation.request import extract_answer, send_request
from curation.evaluation.simulation.task import SimulationTask
from curation.sets.cases import RecordedCall, RecordedTool

PROMPT_VERSION = 1
"""Part of the cache key, with the instructions. Increase it when the evidence or the validation changes."""
MAX_ATTEMPTS = 2
BASE_MAX_TOKENS = 1500
MAX_TOKENS = 4096  # the lowest output limit among Bedrock's current models
JSON_CHARS_PER_TOKEN = 2
DEFAULT_RESULT_CHARS = 400

logger = logging.getLogger("curation")


class Simulator:
    """Shared by the trials of one evaluation."""

    def __init__(self, model: Model, budget: Budget) -> None:
        """Simulate tools with `model`, and charge its requests to `budget`."""
        self._model, self._budget = model, budget
        self._cache = AnswerCache()
        self._reported_tools: set[str] = set()

    async def simulate(self, meter: Meter, resolver: CallResolver, tool: RecordedTool, arguments: Any) -> Match | None:
        """Return a simulated result of calling `tool` with `arguments`, or None if there is no valid one.

        Args:
            meter: Records the requests, and all time spent here as waiting time.
            resolver: The trial's recordings and its writes so far.
            tool: The tool, as it is defined now.
            arguments: The call's arguments.

        Raises:
            BudgetExceededError: If a request would exceed the cost cap.
            Exception: The provider's error, if `classify_exception` calls it an outage.
        """
        start_time = time.monotonic()

        def record_wait() -> None:
            with meter.track_wait(start_time):
                pass

        with meter.track_wait(start_time):
            try:
                call = resolver.normalize_call(tool, RecordedCall(name=tool.name, arguments=arguments))
                answer = await self._cache.get_or_compute(
                    self._compute_key(resolver, call), lambda: self._request_answer(meter, resolver, call, record_wait)
                )
            except Exception as error:
                if classify_exception(error)[0] in ("not_run", "outage"):
                    raise
                self._report_failure(tool.name, describe_exception(error))
                return None
        if answer is None:
            return None
        # The cached call may have had other wording, which the result of a write repeats.
        result = substitute_arguments(replace(call, call=answer), call) if call.is_write else answer.result
        return Match("simulator", call.call.model_copy(update={"status": answer.status, "result": result}))

    def estimate_usd(self, resolver: CallResolver, tool: RecordedTool, arguments: Any) -> float:
        """Estimate the cost in USD of `simulate` with the same `resolver`, `tool` and `arguments`, without a retry."""
        call = resolver.normalize_call(tool, RecordedCall(name=tool.name, arguments=arguments))
        if self._cache.read_answer(self._compute_key(resolver, call)):
            return 0.0
        task = SimulationTask(resolver, call)
        input_chars = len(INSTRUCTIONS) + len(format_prompt(task.evidence)) + len(json.dumps(task.schema))
        output_tokens = median(task.result_sizes or [DEFAULT_RESULT_CHARS]) / JSON_CHARS_PER_TOKEN
        return estimate_usd(self._model, input_chars / CHARS_PER_TOKEN, min(output_tokens, MAX_TOKENS))

    async def _request_answer(
        self, meter: Meter, resolver: CallResolver, call: NormalizedCall, record_wait: Callable[[], None]
    ) -> RecordedCall | None:
        task = SimulationTask(resolver, call)
        if task.returns_media:
            self._report_failure(call.call.name, "The tool returns media.")
            return None
        model, evidence, error_message = add_metering(self._model, self._budget, meter), task.evidence, ""
        max_tokens = min(BASE_MAX_TOKENS + max(task.result_sizes, default=0) // JSON_CHARS_PER_TOKEN, MAX_TOKENS)
        for _ in range(MAX_ATTEMPTS):
            record_wait()  # after a backoff inside the request, the meter would not count the time before it
            response = await send_request(model, format_prompt(evidence), task.schema, max_tokens)
            answer = None
            try:
                answer = extract_answer(response)
                return task.parse_answer(answer)
            except ValueError as error:
                error_message = str(error)
                evidence, max_tokens = add_rejected_answer(task.evidence, answer, error_message), MAX_TOKENS
        self._report_failure(call.call.name, error_message)
        return None

    def _compute_key(self, resolver: CallResolver, call: NormalizedCall) -> str:
        parts = [
            [self._model.system, self._model.model_name, PROMPT_VERSION, INSTRUCTIONS],
            resolver.recording.model_dump(exclude_defaults=True),
            [call.tool.name, call.tool.description, call.tool.parameters],
            [call.values, call.text if call.is_search else None],
            [[write.call.name, write.values] for write in resolver.writes],
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]

    def _report_failure(self, tool_name: str, reason: str) -> None:
        if tool_name not in self._reported_tools:
            self._reported_tools.add(tool_name)
            logger.warning(
                "The simulator gave no valid result for a call of %s (%s). Give the tool a stub, or list it in `live`.",
                format_single_line(tool_name),
                format_single_line(reason, 200).removesuffix("."),
            )
