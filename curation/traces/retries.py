"""Detection and parsing of retry prompts. Their wording depends on the Pydantic AI version and changed in 2.60."""

import re
from typing import Any

from curation.traces.messages import try_parse_json
from curation.traces.run import Retry, RetryCause, ToolCall

RETRY_SUFFIX = "\n\nFix the errors and try again."
VALIDATION_FAILURE_PREFIX = "Your previous response failed the application's validation"
OUTPUT_ACCEPTED_PREFIX = "Final result processed"
NON_RETRY_PREFIXES = (OUTPUT_ACCEPTED_PREFIX, "Output tool not used", "Output not used as", "Tool not executed")
UNKNOWN_TOOL_PREFIX = "Unknown tool name: "
NO_OUTPUT_PREFIXES = (
    "Please return text",
    "Please include your response",
    "Please call a tool",
    "Plain text responses",
)
LEGACY_NO_OUTPUT_PREFIX = "Responses without text or tool calls"
SCRUBBED_PREFIX = "[Scrubbed due to "

_TAG_PATTERN = re.compile(r"<(system|(?:pyai:)?(?:validation_errors|retry_feedback))>\n?(.*?)\n?</\1>\s*", re.DOTALL)
_VALIDATION_ERRORS_PATTERN = re.compile(r"\d+ validation errors?:\s*(?:```json)?(.*?)(?:```)?", re.DOTALL)


def is_retry_text(text: Any, *, has_tool_results: bool) -> bool:
    """Return whether `text`, sent during a run, is a retry prompt rather than tool or application content.

    Missing or scrubbed text counts as a retry prompt unless the request also `has_tool_results`.
    """
    if not isinstance(text, str) or text.startswith(SCRUBBED_PREFIX):
        return not has_tool_results
    return text.endswith(RETRY_SUFFIX) or text.removeprefix("<system>").startswith(
        (VALIDATION_FAILURE_PREFIX, *NO_OUTPUT_PREFIXES)
    )


def is_retry_result(result: Any, call: ToolCall) -> bool:
    """Return whether `result` is a retry prompt, for a `call` without a tool span.

    The missing span alone is not enough, because the export may have dropped it.
    """
    if isinstance(result, str):
        if result.startswith(NON_RETRY_PREFIXES):
            return False
        return (
            call.kind == "output"
            or result.endswith(RETRY_SUFFIX)
            or result.startswith((UNKNOWN_TOOL_PREFIX, SCRUBBED_PREFIX))
        )
    return result is None or call.kind == "output" or _get_validation_errors(result) is not None


def is_retry_exhaustion(tool_name: str, message: Any) -> bool:
    """Return whether `message`, the result of a `fatal` call, says that the tool `tool_name` ran out of retries.

    Otherwise the tool raised an ordinary exception, which can be a sub-agent's exhaustion of another tool's retries.
    """
    return isinstance(message, str) and message.startswith(f"Tool {tool_name!r} exceeded max retries")


def read_retry(content: Any, call: ToolCall | None, *, step: int, span_cause: RetryCause | None = None) -> Retry:
    """Parse a retry prompt and classify its cause.

    Args:
        content: The prompt's text or list of validation errors. None if it was not recorded.
        call: The rejected tool call, or None if a text response was rejected.
        step: Index of the rejected model response.
        span_cause: The cause on the tool span, used if `content` is missing or scrubbed.
    """
    tool = call.name if call else None
    is_output_retry = call is None or call.kind == "output"
    if isinstance(content, str):
        content = _unwrap_retry_text(content)
    if errors := _get_validation_errors(content):
        fields = [".".join(map(str, error.get("loc") or ())) for error in errors]
        message = "; ".join(f"{f}: {e['msg']}" if f else str(e["msg"]) for f, e in zip(fields, errors, strict=True))
        cause: RetryCause = "output_validation" if is_output_retry else "tool_validation"
        return Retry(cause, tool, message, step, fields[0] or None, str(errors[0]["type"]))
    if content is None or str(content).startswith(SCRUBBED_PREFIX):
        return Retry(span_cause or "unknown", tool, None, step)
    message = str(content)
    if call is None:
        cause = (
            "no_output" if message.startswith((*NO_OUTPUT_PREFIXES, LEGACY_NO_OUTPUT_PREFIX)) else "output_model_retry"
        )
    elif message.startswith(UNKNOWN_TOOL_PREFIX):
        cause = "unknown_tool"
    else:
        cause = "output_model_retry" if is_output_retry else "mcp_error" if call.kind == "mcp" else "tool_model_retry"
    return Retry(cause, tool, message, step)


def _unwrap_retry_text(text: str) -> Any:
    """Strip Pydantic AI's template from `text`. Return the validation errors if it has any, else the message."""
    text = text.removesuffix(RETRY_SUFFIX).removeprefix("Validation feedback:\n")
    if text.startswith(VALIDATION_FAILURE_PREFIX):
        text = text.partition("\n")[2]
    if tag_match := _TAG_PATTERN.fullmatch(text):
        text = tag_match[2]
    errors_match = _VALIDATION_ERRORS_PATTERN.fullmatch(text)
    errors = try_parse_json(errors_match[1] if errors_match else text)
    return errors if _get_validation_errors(errors) else text


def _get_validation_errors(content: Any) -> list[dict[str, Any]] | None:
    if isinstance(content, list) and content:
        return content if all(isinstance(e, dict) and "type" in e and "msg" in e for e in content) else None
    return None
