"""Translate the attributes that MLflow's tracing SDK writes into the standard ones."""

from collections.abc import Sequence
from typing import Any

from curation.traces.conventions import frameworks, payloads, pydantic_ai
from curation.traces.conventions.payloads import coerce_to_dict
from curation.traces.messages import try_parse_json
from curation.traces.spans import Span

TYPE_ATTRIBUTE = "mlflow.spanType"
INPUTS_ATTRIBUTE = "mlflow.spanInputs"
OUTPUTS_ATTRIBUTE = "mlflow.spanOutputs"
USAGE_ATTRIBUTE = "mlflow.chat.tokenUsage"
MODEL_ATTRIBUTE = "mlflow.llm.model"
REQUEST_TYPES = "LLM", "CHAT_MODEL"


def get_json_attribute(span: Span, key: str) -> Any:
    """Return the attribute `key` of `span`, parsed if it contains a JSON object or array."""
    return try_parse_json(span.get(key))


def get_cost_usd(span: Span) -> Any:
    """Return the cost that MLflow computed for the request `span`, or None."""
    return coerce_to_dict(get_json_attribute(span, "mlflow.llm.cost")).get("total_cost")


def translate_spans(spans: Sequence[Span]) -> None:
    """Add standard attributes to the agent, request and tool spans in `spans`, which belong to one trace.

    MLflow also assigns its types to the spans that it receives over OTLP. Those already have a convention.
    """
    kinds = [pydantic_ai.classify_span(span) or frameworks.classify_span(span) for span in spans]
    span_types = [span.get(TYPE_ATTRIBUTE) for span in spans]
    has_agentless_requests = "AGENT" not in span_types and any(
        span_type in REQUEST_TYPES and not kind for span_type, kind in zip(span_types, kinds, strict=True)
    )
    for span, span_type, kind in zip(spans, span_types, kinds, strict=True):
        if kind or not span_type or not span.attributes.keys().isdisjoint(frameworks.CONVENTION_KEYS):
            continue
        inputs, outputs = get_json_attribute(span, INPUTS_ATTRIBUTE), get_json_attribute(span, OUTPUTS_ATTRIBUTE)
        metadata = coerce_to_dict(get_json_attribute(span, "metadata"))
        if span_type in REQUEST_TYPES:
            span.attributes |= payloads.build_request_attributes(
                get_json_attribute(span, "mlflow.chat.messages") if inputs is None else inputs,
                outputs,
                model=span.get(MODEL_ATTRIBUTE),
                tools=get_json_attribute(span, "mlflow.chat.tools"),
                usage=get_json_attribute(span, USAGE_ATTRIBUTE),
                cost_usd=get_cost_usd(span),
            ) | payloads.drop_none_values({"gen_ai.agent.name": metadata.get("lc_agent_name")})
        elif span_type == "TOOL":
            span.attributes |= payloads.build_tool_attributes(span.name, inputs, outputs, span.get("tool_call_id"))
        elif span_type == "AGENT" or (has_agentless_requests and not span.parent_id):
            span.attributes |= payloads.build_agent_attributes(span.name, inputs, outputs)
