"""Parsers for provider- and framework-specific messages and content blocks, which logs and spans record verbatim."""

from typing import Any

from curation.traces.messages import MEDIA_TYPES, WireMessage, WirePart, parse_json, try_parse_json
from curation.traces.run import CallStatus
from curation.traces.spans import to_optional_string

ROLE_ALIASES = {"model": "assistant", "ai": "assistant", "human": "user", "developer": "system", "function": "tool"}
ROLE_ALIASES |= {"bot": "assistant", "gpt": "assistant", "agent": "assistant", "customer": "user", "ipython": "tool"}
TOOL_CALL_TYPES = ("tool_call", "tool-call", "tool_use", "toolUse", "function_call", "functionCall")
TOOL_RESULT_TYPES = (
    "tool_call_response",
    "tool-result",
    "tool_result",
    "toolResult",
    "function_response",
    "functionResponse",
)
TEXT_TYPES = ("text", "input_text", "output_text", "guardContent", "citationsContent")
MEDIA_BLOCK_TYPES = ("image", "image_url", "input_image", "document", "video", "audio", "inline_data", "file_data")
REASONING_TYPES = ("reasoning", "thinking", "reasoningContent")
BLOCK_TYPES = (
    *TOOL_CALL_TYPES,
    *TOOL_RESULT_TYPES,
    *TEXT_TYPES,
    *MEDIA_BLOCK_TYPES,
    *REASONING_TYPES,
    *sorted(MEDIA_TYPES),
)


def parse_json_attribute(value: Any) -> Any:
    """Parse `value` as JSON if it is a string, else return it unchanged. Raise ValueError if it is truncated."""
    return parse_json(value) if isinstance(value, str) else value


def read_messages(messages: Any, role: str = "user") -> list[WireMessage]:
    """Parse `messages`, a list or its JSON text, with `role` as the default role. Raise ValueError if truncated."""
    return [read_message(message, role) for message in parse_json_attribute(messages) or ()]


def read_message(message: dict[str, Any], role: str = "user") -> WireMessage:
    """Parse `message` in any provider's format, with `role` as the default role."""
    role = str(message.get("role") or role).lower()
    role = ROLE_ALIASES.get(role, role)
    parts = read_parts(_get_first_value(message, "parts", "contents", "content", "refusal"))
    if role == "tool" and not any(part.type == "tool_call_response" for part in parts):
        id, name = (
            to_optional_string(_get_first_value(message, "tool_call_id", "id")),
            to_optional_string(message.get("name")),
        )
        result_part = WirePart("tool_call_response", id=id, name=name, status=_get_result_status(message))
        result_part.result = read_result(
            message.get("content") or "\n".join(p.content for p in parts if p.type == "text")
        )
        parts = [result_part]
    call_ids = {part.id for part in parts if part.type == "tool_call"}
    calls = try_parse_json(message.get("tool_calls")) or filter(None, [try_parse_json(message.get("function_call"))])
    parts += [call for call in map(read_call, calls) if call.id not in call_ids]
    return WireMessage(role, parts, message.get("finish_reason"))


def read_parts(content: Any) -> list[WirePart]:
    """Parse `content`, which is text, a block or a list of blocks. Reasoning and unknown blocks are dropped."""
    blocks = try_parse_json(content)
    if isinstance(content, str) and not (isinstance(blocks, list) and blocks and all(map(_get_block_type, blocks))):
        return [WirePart("text", content)] if content else []
    return [part for block in (blocks if isinstance(blocks, list) else [blocks]) if (part := _parse_block(block))]


def read_call(call: dict[str, Any]) -> WirePart:
    """Parse the tool `call` in any provider's format."""
    call = call.get("tool_call") or call
    function = call.get("function") or call
    arguments = _get_first_value(function, "arguments", "input", "args")
    name = to_optional_string(_get_first_value(function, "name", "toolName"))
    return WirePart("tool_call", id=_get_call_id(call), name=name, arguments=arguments)


def _get_block_type(block: Any) -> str | None:
    """Return the type of `block`, from its `type` field or from the key that contains its body. None if unknown."""
    if not isinstance(block, dict):
        return None
    if "type" in block:
        return block["type"] if block["type"] in BLOCK_TYPES else None
    return next((kind for kind in BLOCK_TYPES if block.get(kind) is not None), None)


def _parse_block(block: Any) -> WirePart | None:
    if isinstance(block, str):
        return WirePart("text", block)
    if isinstance(block, dict):
        block = block.get("message_content", block)
    if (kind := _get_block_type(block)) is None or kind in REASONING_TYPES or block.get("thought"):
        return None
    body = block[kind] if isinstance(block.get(kind), dict) else block
    if kind in TEXT_TYPES:
        return WirePart("text", _extract_text(body))
    if kind in TOOL_CALL_TYPES:
        return None if body.get("type") == "server_tool_use" else read_call(body)
    if kind in TOOL_RESULT_TYPES:
        result, status = _get_first_value(body, "response", "result", "output", "content"), _get_result_status(body)
        if kind == "tool-result" and isinstance(result, dict) and result.keys() >= {"type", "value"}:
            status, result = "failed" if str(result["type"]).startswith("error") else status, result["value"]
        name = _get_first_value(body, "name", "toolName")
        return WirePart(
            "tool_call_response", id=_get_call_id(body), name=name, result=read_result(result), status=status
        )
    return _parse_media(kind, body)


def _extract_text(value: Any) -> Any:
    """Extract the text of `value`. Converse nests guarded text and splits cited text into a list."""
    if isinstance(value, list):
        return "".join(_extract_text(chunk) or "" for chunk in value)
    return _extract_text(_get_first_value(value, "text", "content", "value")) if isinstance(value, dict) else value


def _get_result_status(result: dict[str, Any]) -> CallStatus | None:
    return "failed" if result.get("status") == "error" or result.get("is_error") or result.get("isError") else None


def _parse_media(kind: str, body: dict[str, Any]) -> WirePart:
    nested_source = _get_first_value(body, "source", "image", "image_url")
    body = body | nested_source if isinstance(nested_source, dict) else body
    uri = _get_first_value(body.get("s3Location") or body, "uri", "url", "file_uri", "s3Uri", "image_url")
    content, mime_type = (
        _get_first_value(body, "content", "data", "bytes"),
        _get_first_value(body, "mime_type", "media_type", "mediaType"),
    )
    if not mime_type and "format" in body:
        mime_type = f"{kind.replace('document', 'application')}/{body['format']}"
    if isinstance(uri, str) and uri.startswith("data:"):  # a data URI is inline media, not a link
        header, _, content = uri.partition(",")
        uri, mime_type = None, header.removeprefix("data:").partition(";")[0]
    return WirePart("blob", content, mime_type=to_optional_string(mime_type), uri=to_optional_string(uri))


def read_result(result: Any) -> Any:
    """Unwrap a tool `result` that is a list of text blocks or one JSON block, and convert media blocks to blobs."""
    blocks = try_parse_json(result)
    if isinstance(blocks, list) and blocks and all(isinstance(block, dict) for block in blocks):
        if all(block.keys() - {"type", "cache_control"} == {"text"} for block in blocks):
            return "\n".join(str(block["text"]) for block in blocks)
        if len(blocks) == 1 and blocks[0].keys() == {"json"}:
            return blocks[0]["json"]
        if any(map(_is_media, blocks)):
            return [_convert_to_blob(block) if _is_media(block) else block for block in blocks]
    return None if result == "" else result


def _is_media(block: dict[str, Any]) -> bool:
    """Return whether `block` is inline media. A search result can also have the type `document`, but has no bytes."""
    if (kind := _get_block_type(block) or "") not in MEDIA_BLOCK_TYPES:
        return False
    body = block.get(kind, block)
    return isinstance(body, dict) and "content" not in body and bool(_parse_media(kind, body).content)


def _convert_to_blob(block: dict[str, Any]) -> dict[str, Any]:
    """Convert the media `block` to the `blob` format that redaction recognizes."""
    part = _parse_block(block) or WirePart()
    return {"type": "blob", "mime_type": part.mime_type or "application/octet-stream", "content": part.content}


def _get_call_id(body: dict[str, Any]) -> str | None:
    return to_optional_string(_get_first_value(body, "toolUseId", "toolCallId", "tool_use_id", "call_id", "id"))


def _get_first_value(body: dict[str, Any], *keys: str) -> Any:
    return next((body[key] for key in keys if body.get(key) is not None), None)
