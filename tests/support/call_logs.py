"""Builders for Bedrock invocation log records."""

import uuid

MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def build_message(role, *blocks):
    return {"role": role, "content": [{"text": block} if isinstance(block, str) else block for block in blocks]}


def build_log_record(request, response, offset_seconds=0, **overrides):
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": f"2026-03-10T05:00:{offset_seconds:02}Z",
        "requestId": str(uuid.uuid4()),
        "modelId": MODEL,
        "input": {"inputBodyJson": request, "inputTokenCount": 100},
        "output": {"outputBodyJson": response, "outputTokenCount": 10},
    } | overrides


def build_converse_record(messages, response, **overrides):
    return build_log_record(
        {"messages": messages}, {"output": {"message": response}, "stopReason": "end_turn"}, **overrides
    )
