import re

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.bedrock import BedrockConverseModel

from curation.sets.cases import CaseInputs
from tests.support.replay import replay_trial


def build_message(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def build_call(call_id, arguments=None, name="get_order"):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def build_result(call_id, result):
    return {"type": "tool_call_response", "id": call_id, "result": result}


def assert_valid_conversation(request):
    """Check the rules of Converse that its service model, and so the fake server, does not express."""
    messages, all_ids, pending_ids = request["messages"], [], []
    assert [message["role"] for message in messages] == ["user", "assistant"] * (len(messages) // 2) + ["user"]
    for message in messages:
        blocks = message["content"]
        assert blocks and all(block["text"].strip() for block in blocks if "text" in block)
        assert [block["toolResult"]["toolUseId"] for block in blocks[: len(pending_ids)]] == pending_ids
        assert not any("toolResult" in block for block in blocks[len(pending_ids) :])
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        assert all(isinstance(call["input"], dict) and re.fullmatch(r"[\w-]{1,64}", call["name"]) for call in calls)
        pending_ids = [call["toolUseId"] for call in calls]
        all_ids += pending_ids
    assert len(all_ids) == len(set(all_ids)) and ("toolConfig" in request or not all_ids)


def list_exchanges(request):
    blocks = [block for message in request["messages"] for block in message["content"]]
    results = {b["toolResult"]["toolUseId"]: b["toolResult"]["content"][0]["text"] for b in blocks if "toolResult" in b}
    return [(b["toolUse"]["input"], results[b["toolUse"]["toolUseId"]]) for b in blocks if "toolUse" in b]


QUESTION = build_message("user", "Where is it?")
FIRST, SECOND = {"n": 1}, {"n": 2}
BOTH_EXCHANGES = [(FIRST, "one"), (SECOND, "two")]


def build_exchange(call_id, arguments, result, **options):
    return [
        build_message("assistant", build_call(call_id, arguments, **options)),
        build_message("tool", build_result(call_id, result)),
    ]


HISTORIES = {
    "call without a result": ([QUESTION, build_message("assistant", "Wait.", build_call("a"))], []),
    "result without a call": ([build_message("tool", build_result("a", "one")), QUESTION], []),
    "id reused in a later turn": (
        [QUESTION, *build_exchange("a", FIRST, "one"), *build_exchange("a", SECOND, "two")],
        BOTH_EXCHANGES,
    ),
    "reused id of an unanswered call": (
        [QUESTION, build_message("assistant", build_call("a", FIRST)), QUESTION, *build_exchange("a", SECOND, "two")],
        [(SECOND, "two")],
    ),
    "missing ids": (
        [
            QUESTION,
            build_message("assistant", build_call(None, FIRST), build_call(None, SECOND)),
            build_message("tool", build_result(None, "one"), build_result(None, "two")),
        ],
        BOTH_EXCHANGES,
    ),
    "invalid ids": (
        [QUESTION, *build_exchange("[ID 1]" * 20 + "a", FIRST, "one"), *build_exchange("[ID 1]" * 21, SECOND, "two")],
        BOTH_EXCHANGES,
    ),
    "duplicate result": (
        [QUESTION, *build_exchange("a", FIRST, "one"), build_message("tool", build_result("a", "again"))],
        [(FIRST, "one")],
    ),
    "late results": (
        [
            QUESTION,
            build_message("assistant", build_call("a", FIRST), build_call("b", SECOND)),
            build_message("user", "Hurry.", build_result("b", "two")),
            build_message("assistant", "Still waiting."),
            build_message("tool", build_result("a", "one")),
        ],
        BOTH_EXCHANGES,
    ),
    "result before its call": ([QUESTION, *reversed(build_exchange("a", FIRST, "one"))], [(FIRST, "one")]),
    "result inside the assistant message": (
        [QUESTION, build_message("assistant", build_call("a", FIRST), build_result("a", "one"), "Shipped.")],
        [(FIRST, "one")],
    ),
    "leading and repeated assistant turns": ([build_message("assistant", "Hi."), build_message("assistant", "?")], []),
    "empty parts": (
        [
            QUESTION,
            build_message("assistant", " \n", {"type": "text"}, {}),
            build_message("user", ""),
            {"role": "user"},
        ],
        [],
    ),
    "invalid names": (
        [
            QUESTION,
            *build_exchange("a", FIRST, "one", name="orders/get é" * 9),
            *build_exchange("b", SECOND, "two", name=None),
        ],
        BOTH_EXCHANGES,
    ),
    "arguments that are not an object": (
        [
            QUESTION,
            *build_exchange("a", [1], "one"),
            *build_exchange("b", '{"n": ', "two"),
            *build_exchange("c", '{"n": 1}', {"total": 3}),
        ],
        [({"input": [1]}, "one"), ({"input": '{"n": '}, "two"), (FIRST, '{"total":3}')],
    ),
}


@pytest.mark.parametrize("prompt", ["And now?", " "])
@pytest.mark.parametrize(("history", "expected_exchanges"), HISTORIES.values(), ids=HISTORIES)
def test_history_is_repaired_for_bedrock(bedrock, history, expected_exchanges, prompt):
    agent = Agent(BedrockConverseModel("us.anthropic.claude-sonnet-4-5-20250929-v1:0"))
    result = replay_trial(agent, inputs=CaseInputs(prompt=prompt, history=history))
    assert (result.ending, result.error, result.calls) == ("finished", None, [])
    [request] = bedrock.requests
    assert_valid_conversation(request)
    assert list_exchanges(request) == expected_exchanges
