"""Serialize a trial as the evidence in a judge's prompt."""

import json
import re
from typing import Any

from pydantic_core import to_jsonable_python

from curation.evaluation.results import Call, Trajectory
from curation.sets.cases import CaseInputs

MAX_FIELD_CHARS = 24_000
MAX_RESULT_CHARS = 12_000
MAX_TOTAL_RESULT_CHARS = 120_000


def format_evidence(inputs: Any, trajectory: Trajectory, expected_output: Any = None) -> str:
    """Return a trial as one line of JSON between `<evidence>` tags, with long values truncated.

    "<" and line separators are escaped, so trace text can neither close the tag nor inject another key.

    Args:
        inputs: The case's inputs, of any type.
        trajectory: The run to judge.
        expected_output: The reference output, or None to omit it.
    """
    called_tools = {call.name for call in trajectory.calls}
    servers: dict[str, list[str]] = {}
    for tool in trajectory.tools:
        if tool.server:
            servers.setdefault(tool.server, []).append(tool.name)
    max_result_chars = min(MAX_RESULT_CHARS, MAX_TOTAL_RESULT_CHARS // max(len(trajectory.calls), 1))
    evidence = {
        "instructions": _truncate_value(trajectory.instructions),
        **_serialize_request(inputs),
        "tools": {
            tool.name: _truncate_value(
                _drop_empty_values({"description": tool.description, "parameters": tool.parameters})
            )
            for tool in trajectory.tools
            if tool.name in called_tools and tool.kind != "output"
        },
        "other_tools": [
            tool.name
            for tool in trajectory.tools
            if not (tool.name in called_tools or tool.server or tool.kind == "output")
        ],
        "servers": servers,
        "calls": [
            _serialize_call(call, max_result_chars)
            for call in trajectory.calls
            if not _is_duplicate_of_output(call, trajectory)
        ],
        "ending": None if trajectory.ending == "finished" else trajectory.ending,
        "error": _truncate_value(trajectory.error),
    }
    evidence = _drop_empty_values(evidence)
    # Added after filtering, because the judge must also see an empty output.
    if trajectory.ending == "finished":
        evidence["output"] = _truncate_value(trajectory.output)
    if expected_output is not None:
        evidence["expected_output"] = _truncate_value(_to_jsonable(expected_output))
    escaped_json = re.sub(
        "[<\x85\u2028\u2029\ud800-\udfff]", lambda char: f"\\u{ord(char[0]):04x}", _encode_json(evidence)
    )
    return f"<evidence>\n{escaped_json}\n</evidence>"


def is_generated(call: Call) -> bool:
    """Return whether replay made up the result of `call`. An approximate result is real, and has its own marker."""
    return call.answered_by in ("synthesized", "simulator")


def _serialize_request(inputs: Any) -> dict[str, Any]:
    if not isinstance(inputs, CaseInputs):
        return {"request": _truncate_value(inputs if isinstance(inputs, str) else _to_jsonable(inputs))}
    recorded_at = inputs.recorded_at
    return {
        "requested_at": recorded_at and f"{recorded_at:%A} {recorded_at.isoformat(timespec='minutes')}",
        "metadata": _truncate_value(inputs.metadata),
        "history": _truncate_value(inputs.history),
        "request": _truncate_value(inputs.prompt),
        "attachments_not_shown": len(inputs.attachments) or None,
    }


def _serialize_call(call: Call, max_result_chars: int) -> dict[str, Any]:
    details = {
        "kind": "output" if call.kind == "output" else None,
        "server": call.server,
        "status": None if call.status == "ok" else call.status,
        "approximate": call.answered_by == "approximate" or None,
        "generated": is_generated(call) or None,
    }
    result = {} if call.result is None else {"result": _truncate_value(call.result, max_result_chars)}
    return {"tool": call.name, "arguments": _truncate_value(call.arguments), **_drop_empty_values(details), **result}


def _is_duplicate_of_output(call: Call, trajectory: Trajectory) -> bool:
    if call.kind != "output" or call.status != "ok" or not isinstance(call.arguments, dict):
        return False
    output = trajectory.output
    return call.arguments == {"response": output} or (
        isinstance(output, dict) and call.arguments.items() <= output.items()
    )


def _drop_empty_values(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}


def _encode_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_to_jsonable)


def _to_jsonable(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=str)


def _truncate_value(value: Any, limit: int = MAX_FIELD_CHARS) -> Any:
    text = value if isinstance(value, str) else _encode_json(value)
    if len(text) <= limit:
        return value
    if isinstance(value, dict) and len(value) <= limit // 200:
        # Truncate each field separately, so that one long field does not displace the others.
        return {key: _truncate_value(item, limit // len(value)) for key, item in value.items()}
    return f"{text[: limit // 2]} [clipped] ({len(text) - limit} characters) {text[-(limit // 2) :]}"
