"""Adapt requests for a structured answer to what each model accepts. The agent under test never uses this."""

import json
import re
import weakref
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import exceptions as ai
from pydantic_ai.direct import model_request
from pydantic_ai.messages import (
    InstructionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from curation.evaluation.llm.members import unwrap_model, wrap_members

MAX_ANSWER_TOKENS = 4096  # the output limit of several Bedrock models
THINKING_TOKENS = 16_000
"""Added to `max_tokens` for a model that thinks, because its thinking counts toward that limit."""
THINKING_PROFILE_FLAGS = "thinking_always_enabled", "thinking_enabled_by_default"
NO_TEMPERATURE_PROFILE_FLAGS = "anthropic_disallows_sampling_settings", "bedrock_disallows_sampling_settings"
OUTPUT_MODE_ERROR = re.compile(r"schema|grammar|tool|output.?(config|format)|structured|response.format", re.IGNORECASE)
OUTPUT_LIMIT_ERROR = re.compile(r"exceeds the model limit of (\d+)")
JSON_START = re.compile(r"^(?:```(?:json)?[ \t]*)?(?=[{\[])", re.MULTILINE | re.IGNORECASE)
UNRELATED_ERRORS = ai.ModelAuthenticationError, ai.ModelNotFoundError, ai.ModelContextWindowExceededError


def adapt_judge_model(model: Model, answer_tokens: int = MAX_ANSWER_TOKENS) -> Model:
    """Wrap `model`, which may be metered, for requests whose answer takes at most `answer_tokens` tokens."""
    return wrap_members(
        model, lambda member: _JudgeModel(member.wrapped if isinstance(member, _JudgeModel) else member, answer_tokens)
    )


async def request_structured_answer(
    model: Model, instructions: str, prompt: str, output: OutputObjectDefinition, answer_tokens: int
) -> ModelResponse:
    """Ask `model` to answer `prompt` with the JSON value `output`, in at most `answer_tokens` tokens."""
    parameters = ModelRequestParameters(
        instruction_parts=[InstructionPart(content=instructions)], output_mode="native", output_object=output
    )
    return await model_request(
        adapt_judge_model(model, answer_tokens),
        [ModelRequest.user_text_prompt(prompt)],
        model_request_parameters=parameters,
        instrument=False,  # keep these requests out of the agent's trace
    )


def get_answer_json(response: ModelResponse) -> str:
    """Return the JSON text in `response`: a tool call's arguments, or its text without a code fence or prose."""
    if calls := response.tool_calls:
        return calls[0].args_as_json_str()
    text = (response.text or "").strip()
    blocks = _find_json_blocks(text)
    # With several blocks, one could be quoted from the evidence, so the answer stays malformed.
    return blocks[0] if len(blocks) == 1 else text.removeprefix("```json").strip("`")


def _find_json_blocks(text: str) -> list[str]:
    """Return the outermost JSON objects and arrays that start a line of `text`. An invalid one ends the search."""
    blocks, offset = [], 0
    with suppress(ValueError, RecursionError):
        while start_match := JSON_START.search(text, offset):
            offset = json.JSONDecoder().raw_decode(text, start_match.end())[1]
            blocks.append(text[start_match.end() : offset])
        return blocks
    return []


def has_thinking_setting(settings: ModelSettings | None) -> bool:
    """Return whether `settings` turn thinking on, with the unified setting or a provider's own."""
    values: dict[str, Any] = {**(settings or {})}
    values |= values.get("bedrock_additional_model_requests_fields") or {}
    return any(
        value and value != "none" and not (isinstance(value, dict) and value.get("type") == "disabled")
        for key, value in values.items()
        if re.search("(thinking|reasoning)(_?(config|effort))?$", key, re.IGNORECASE)
    )


@dataclass
class _ObservedLimits:
    """What a model's responses have shown beyond its profile, so that later requests avoid the same failure."""

    is_thinking: bool = False
    rejects_temperature: bool = False
    max_output_tokens: int | None = None
    first_mode_indexes: dict[int, int] = field(default_factory=dict)
    """The index of the output mode that was accepted, by a hash of the requested output."""


_limits_by_model_id: dict[int, _ObservedLimits] = {}  # models are unhashable


def _get_observed_limits(model: Model) -> _ObservedLimits:
    if id(model) not in _limits_by_model_id:
        weakref.finalize(model, _limits_by_model_id.pop, id(model), None)
    return _limits_by_model_id.setdefault(id(model), _ObservedLimits())


class _JudgeModel(WrapperModel):
    def __init__(self, wrapped: Model, answer_tokens: int) -> None:
        super().__init__(wrapped)
        self._answer_tokens, self._limits = answer_tokens, _get_observed_limits(unwrap_model(wrapped))

    def prepare_request(
        self, model_settings: ModelSettings | None, model_request_parameters: ModelRequestParameters
    ) -> tuple[ModelSettings | None, ModelRequestParameters]:
        """Defer preparation to `request`. A fallback chain calls this first, and would fail on an unsupported mode."""
        return model_settings, model_request_parameters

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        """Send the request, and repeat it with another output mode or other settings while that can fix it."""
        candidates = self._list_output_modes(model_request_parameters)
        output_key = hash(repr((candidates[0].output_mode, candidates[-1].output_object)))
        mode_index = self._limits.first_mode_indexes.get(output_key, 0)
        while True:
            settings = self._build_settings(model_settings)
            is_tool_replaced = model_request_parameters.output_tools and not candidates[mode_index].output_tools
            history = list(map(_convert_to_text, messages)) if is_tool_replaced else messages
            try:
                response = await self.wrapped.request(history, settings, candidates[mode_index])
            except (ai.ModelRequestRejectedError, ai.UserError) as error:
                if isinstance(error, UNRELATED_ERRORS):
                    raise
                message = _get_error_message(error)
                self._record_rejected_settings(message)
                if self._build_settings(model_settings) != settings:
                    continue
                is_mode_error = isinstance(error, ai.ModelSchemaTooComplexError) or OUTPUT_MODE_ERROR.search(message)
                if not is_mode_error or (mode_index := mode_index + 1) == len(candidates):
                    raise
                continue
            if mode_index:
                self._limits.first_mode_indexes[output_key] = mode_index
            if response.finish_reason == "length" and (response.thinking is not None or not response.parts):
                self._limits.is_thinking = True
                if self._build_settings(model_settings) != settings:
                    continue
            return _convert_response(response, model_request_parameters, candidates[mode_index])

    def _build_settings(self, request_settings: ModelSettings | None) -> ModelSettings:
        """Add `max_tokens` and a temperature of 0. The model's settings and `request_settings` take precedence."""
        settings: ModelSettings = {**(self.settings or {}), **(request_settings or {})}
        if has_thinking_setting(settings):
            return settings  # Claude's thinking budget must fit in `max_tokens`, and Nova 2 can reject both settings
        limits, profile = self._limits, self.profile
        is_thinking = limits.is_thinking or any(map(profile.get, THINKING_PROFILE_FLAGS))
        max_tokens = self._answer_tokens + THINKING_TOKENS * is_thinking
        defaults = ModelSettings(max_tokens=min(max_tokens, limits.max_output_tokens or max_tokens))
        if not (limits.rejects_temperature or any(map(profile.get, NO_TEMPERATURE_PROFILE_FLAGS))):
            defaults["temperature"] = 0
        return {**defaults, **settings}

    def _record_rejected_settings(self, error_message: str) -> None:
        if limit_match := OUTPUT_LIMIT_ERROR.search(error_message):
            self._limits.max_output_tokens = int(limit_match[1])
        self._limits.rejects_temperature |= "temperature" in error_message

    def _list_output_modes(self, parameters: ModelRequestParameters) -> list[ModelRequestParameters]:
        """Return `parameters` and its less strict forms: a non-strict tool, then the schema in the instructions."""
        output, tools = parameters.output_object, parameters.output_tools
        if len(tools) == 1:
            tool = replace(tools[0], strict=False)
            output = output or OutputObjectDefinition(tool.parameters_json_schema, tool.name, tool.description)
        elif output and not tools:
            tool = ToolDefinition(
                name=output.name or "final_result",
                description="Always answer by calling this.",
                parameters_json_schema=output.json_schema,
                kind="output",
                strict=False,
            )
        else:
            return [parameters]
        fallbacks = [
            replace(parameters, output_mode="tool", output_object=None, output_tools=[tool], allow_text_output=False),
            replace(
                parameters,
                output_mode="prompted",
                output_object=replace(output, strict=False),
                output_tools=[],
                allow_text_output=True,
            ),
        ]
        is_supported = parameters.output_mode != "native" or self.profile.get("supports_json_schema_output")
        return [parameters, *fallbacks] if is_supported else fallbacks


def _get_error_message(error: Exception) -> str:
    """Return the provider's message in `error`, without botocore's response headers."""
    match getattr(error, "body", None):
        case {"Error": {"Message": str(message)}}:
            return message
    return str(error)


def _convert_to_text(message: ModelMessage) -> ModelMessage:
    """Rewrite an invalid answer or its retry prompt, because a tool call in the history needs tool support."""
    if isinstance(message, ModelResponse):
        return replace(message, parts=[TextPart(get_answer_json(message))]) if message.tool_calls else message
    parts = [
        UserPromptPart(part.model_response()) if isinstance(part, RetryPromptPart) else part for part in message.parts
    ]
    return replace(message, parts=parts)


def _convert_response(
    response: ModelResponse, requested: ModelRequestParameters, sent: ModelRequestParameters
) -> ModelResponse:
    """Return `response`, which answers the parameters `sent`, in the form that `requested` specifies."""
    if sent is requested or bool(response.tool_calls) == bool(requested.output_tools):
        return response
    answer_json = get_answer_json(response)
    if requested.output_tools:
        return replace(response, parts=[ToolCallPart(requested.output_tools[0].name, answer_json)])
    return replace(response, parts=[TextPart(answer_json)])
