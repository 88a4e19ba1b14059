"""Translate a LangSmith run, which is one span of a trace, into standard span attributes."""

from typing import Any

from msgspec import Struct

from curation.traces.conventions import payloads
from curation.traces.conventions.payloads import Json, coerce_to_dict, drop_none_values
from curation.traces.conventions.pydantic_ai import CALL_ID_ATTRIBUTE

CONVERSATION_KEYS = "thread_id", "session_id", "conversation_id"
UNFINISHED_STATUSES = "pending", "interrupted"


class FeedbackStatistics(Struct, gc=False):
    """The aggregate of a run's feedback with one key."""

    avg: float | None = None
    values: dict[str, int] | None = None


class RunEvent(Struct, gc=False):
    """An event of a run."""

    name: str | None = None
    kwargs: Any = None


class Run(Struct, gc=False):
    """A LangSmith run. The query API returns `parent_run_ids` and `metadata`; the SDK's `Run` has the alternatives."""

    id: str
    trace_id: str
    run_type: str
    start_time: Any
    end_time: Any = None
    name: str | None = None
    status: str | None = None
    error: str | None = None
    parent_run_ids: list[str] | None = None
    parent_run_id: str | None = None
    inputs: Any = None
    outputs: Any = None
    extra: Json | None = None
    metadata: Json | None = None
    events: list[RunEvent] | None = None
    thread_id: str | None = None
    reference_example_id: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_cost: float | None = None
    feedback_stats: dict[str, FeedbackStatistics] | None = None

    def get_parent_id(self) -> str | None:
        """Return the ID of the direct parent, or None for a trace's root."""
        return self.parent_run_id or (self.parent_run_ids[-1] if self.parent_run_ids else None)

    def get_metadata(self) -> Json:
        """Return the metadata from both of its locations."""
        return coerce_to_dict((self.extra or {}).get("metadata")) | (self.metadata or {})


def build_attributes(run: Run) -> Json:
    """Return the span attributes of `run`."""
    metadata = run.get_metadata()
    conversation_id = next((metadata[key] for key in CONVERSATION_KEYS if metadata.get(key)), run.thread_id)
    trace_attributes = drop_none_values({"session.id": conversation_id, "user.id": metadata.get("user_id")})
    if "mcp.method.name" in metadata:
        return metadata
    if "logfire.json_schema" in metadata or metadata.keys() >= {"agent_name", "model_name"}:
        return trace_attributes | _restore_otlp_attributes(run, metadata) | metadata
    return trace_attributes | _translate_payloads(run, metadata)


def _restore_otlp_attributes(run: Run, metadata: Json) -> Json:
    """Return the attributes of a Pydantic AI span that LangSmith moved from `metadata` into other fields of `run`."""
    inputs, outputs = coerce_to_dict(run.inputs), coerce_to_dict(run.outputs)
    if CALL_ID_ATTRIBUTE in metadata:
        attributes = {"gen_ai.tool.name": run.name, "gen_ai.tool.call.result": _unwrap_output(run.outputs)}
    elif run.run_type.lower() == "llm":
        attributes = _translate_payloads(run, metadata)
        # The generic parser would drop the parts that only Pydantic AI's parser knows.
        for key, payload in (("gen_ai.input.messages", inputs), ("gen_ai.output.messages", outputs)):
            if (messages := payload.get("messages")) and all("parts" in message for message in messages):
                attributes[key] = messages
    else:
        attributes = {}
    return drop_none_values(attributes)


def _translate_payloads(run: Run, metadata: Json) -> Json:
    extra, name, run_type = run.extra or {}, run.name or "", run.run_type.lower()
    if run_type == "llm":
        parameters = coerce_to_dict(extra.get("invocation_params"))
        usage = drop_none_values({"input_tokens": run.prompt_tokens, "output_tokens": run.completion_tokens})
        return payloads.build_request_attributes(
            run.inputs,
            run.outputs,
            model=metadata.get("ls_model_name") or parameters.get("model"),
            tools=parameters.get("tools"),
            usage=coerce_to_dict(metadata.get("usage_metadata")) | (usage if any(usage.values()) else {}),
            cost_usd=run.total_cost or None,
        ) | drop_none_values({"gen_ai.agent.name": metadata.get("lc_agent_name")})
    if (run.status or "").lower() in UNFINISHED_STATUSES:  # An agent or tool span would read as successful.
        return {}
    if run_type == "tool":
        return payloads.build_tool_attributes(name, run.inputs, _unwrap_output(run.outputs), extra.get("tool_call_id"))
    if run_type == "chain" and not run.get_parent_id():
        return payloads.build_agent_attributes(name, run.inputs, run.outputs)
    return {}


def _unwrap_output(outputs: Any) -> Any:
    """Return a function's return value. LangSmith wraps one that is not an object in `{"output": value}`."""
    return outputs["output"] if isinstance(outputs, dict) and outputs.keys() == {"output"} else outputs or None
