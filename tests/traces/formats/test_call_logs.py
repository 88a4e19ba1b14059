"""Tests for the Bedrock invocation log and chat log parsers."""

import json
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.bedrock import build_text_content, build_tool_use
from tests.support.call_logs import MODEL, build_converse_record, build_log_record, build_message
from tests.support.paths import PUBLIC_DATA_DIRECTORY, requires_public_data
from tests.support.reading import read_all_runs


def build_call_records(messages, **overrides):
    return [
        build_converse_record(messages[:index], message, second=index, **overrides)
        for index, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


def build_tool_exchange(result):
    [tool_use_block] = build_tool_use("find", {"city": "Oslo"})
    tool_result = {
        "toolResult": {"toolUseId": tool_use_block["toolUse"]["toolUseId"], "content": build_text_content(result)}
    }
    return [build_message("assistant", tool_use_block), build_message("user", tool_result)]


def read_runs_from_records(records):
    Path("log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return read_all_runs("log.jsonl")


@requires_public_data
def test_public_invocation_log_yields_three_runs_and_ignores_throttled_calls():
    runs = read_all_runs(PUBLIC_DATA_DIRECTORY / "traces/bedrock_invocation_logs/bedrock_chain_of_thought_logs.json")
    assert [(run.requests, run.attempts, run.outcome) for run in runs] == [
        (3, 3, "success"),
        (2, 2, "success"),
        (1, 1, "success"),
    ]
    assert [call.status for run in runs for call in run.tool_calls] == ["failed"] * 3
    assert (sum(run.input_tokens for run in runs), sum(run.output_tokens for run in runs)) == (8066, 621)
    assert len({run.trace_id for run in runs}) == 1


def test_pydantic_ai_invocation_log_yields_retry_causes(bedrock):
    from pydantic import BaseModel
    from pydantic_ai import Agent, ModelRetry, NativeOutput, UnexpectedModelBehavior

    class Seat(BaseModel):
        row: int

    agent = Agent(f"bedrock:{MODEL}", output_type=Seat, retries=3, model_settings={"max_tokens": 99})

    @agent.tool_plain
    def find(row: int) -> str:
        if row == 13:
            raise ModelRetry("There is no row 13.")
        return "free"

    records = []

    def run_agent(prompt, *scripted_responses, **options):
        responses = iter(scripted_responses)

        def build_response(request):
            records.append(
                build_log_record(
                    request, {"output": {"message": build_message("assistant", *(content := next(responses)))}}
                )
            )
            return content

        bedrock.responder = build_response
        with suppress(UnexpectedModelBehavior):
            return agent.run_sync(prompt, **options)

    def build_final_result(row):
        return build_tool_use("final_result", {"row": row})

    tool_calls = [build_tool_use("find", {"row": row}) for row in ("x", 13, 12)]
    first_result = run_agent(
        "tools", *tool_calls, build_tool_use("guess", {}), build_final_result("y"), build_final_result(12)
    )
    run_agent("next turn", build_final_result(14), message_history=first_result.all_messages())
    run_agent(
        "native", build_text_content('{"row": "z"}'), build_text_content('{"row": 3}'), output_type=NativeOutput(Seat)
    )
    run_agent("empty", [], build_final_result(4))
    run_agent("plain", build_tool_use("find", {"row": "x"}), build_text_content("Row 1"), output_type=str)
    run_agent("gives up", *(build_final_result("y") for _ in range(4)))
    runs = read_runs_from_records(reversed(records))
    assert len(runs) == 6
    assert {run.prompt: ([retry.cause for retry in run.retries], run.output) for run in runs} == {
        "tools": (["tool_validation", "tool_model_retry", "unknown_tool", "output_validation"], {"row": 12}),
        "next turn": ([], {"row": 14}),
        "native": (["output_validation"], {"row": 3}),
        "empty": (["no_output"], {"row": 4}),
        "plain": (["tool_validation"], "Row 1"),
        "gives up": (["output_validation"] * 3, None),
    }


def test_invocations_with_identical_prefixes_yield_separate_runs():
    shared_messages = [
        build_message("user", "Hi"),
        build_message("assistant", "Hello"),
        build_message("user", "Find a flight"),
    ]
    successful_records = build_call_records(
        [*shared_messages, *build_tool_exchange("SK1"), build_message("assistant", "SK1")]
    )
    retried_records = build_call_records(
        [*shared_messages, *build_tool_exchange("Error: down"), build_message("assistant", "Sorry")]
    )
    runs = read_runs_from_records(
        record for pair in zip(successful_records, retried_records, strict=True) for record in pair
    )
    assert sorted((run.output, run.attempts) for run in runs) == [("Hello", 1), ("Hello", 1), ("SK1", 1), ("Sorry", 2)]
    assert len({run.run_id for run in runs}) == 4


def test_throttled_embedding_and_duplicate_calls_add_no_run_or_attempt():
    messages = [build_message("user", "Find a flight"), *build_tool_exchange("SK1"), build_message("assistant", "SK1")]
    first_record, second_record = build_call_records(
        messages, requestMetadata={"trace-id": "t", "userId": "u", "agent": "booking"}
    )
    throttled_record = second_record | {"requestId": "x", "errorCode": "ThrottlingException"}
    embedding_record = build_log_record({"inputText": "Oslo"}, {"embedding": [0.5]})
    [run] = read_runs_from_records(
        [
            first_record,
            first_record,
            throttled_record,
            embedding_record,
            second_record,
            second_record | {"requestId": "resent"},
        ]
    )
    assert (run.trace_id, run.user_id, run.agent, run.attempts, run.input_tokens) == ("t", "u", "booking", 1, 300)


def test_missing_request_body_makes_attempts_unknown():
    messages = [
        build_message("user", "Find a flight"),
        *build_tool_exchange("Error: down"),
        build_message("assistant", "Sorry"),
    ]
    first_record, second_record = build_call_records(messages, requestMetadata={"trace_id": "t"})
    second_record["input"] = {"inputBodyS3Path": "s3://logs/data/1_input.json.gz"}
    assert [(run.attempts, run.prompt_gap) for run in read_runs_from_records([first_record, second_record])] == [
        (None, "truncated")
    ]


def test_streamed_anthropic_and_converse_responses_are_reassembled():
    tool_use_block = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {}}
    anthropic_stream = [
        {"type": "message_start", "message": {"role": "assistant", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": tool_use_block},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"city": '}},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '"Oslo"}'}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ]
    messages = [
        {"role": "user", "content": "Find a flight"},
        build_message("assistant", tool_use_block | {"input": {"city": "Oslo"}}),
        build_message(
            "user", {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Sold out", "is_error": True}
        ),
    ]
    final_response = {"content": [{"type": "text", "text": "Sor"}], "stop_reason": "max_tokens"}
    converse_stream = [
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": chunk}}} for chunk in ("Hel", "lo")
    ]
    runs = read_runs_from_records(
        [
            build_log_record({"messages": messages[:1]}, anthropic_stream),
            build_log_record({"messages": messages, "system": "Be brief."}, final_response, 1),
            build_log_record(
                {"messages": [build_message("user", "Hi")]},
                [*converse_stream, {"messageStop": {"stopReason": "end_turn"}}],
                2,
            ),
            build_log_record({"messages": [build_message("user", "Lima")]}, anthropic_stream, 3),
        ]
    )
    failed_run, text_run, tool_call_run = sorted(runs, key=lambda run: run.started_at)
    assert (failed_run.instructions, failed_run.finish_reason, failed_run.input_tokens) == ("Be brief.", "length", 200)
    assert [(retry.cause, retry.message) for retry in failed_run.retries] == [("tool_error", "Sold out")]
    assert (text_run.output, tool_call_run.tool_calls[0].arguments) == ("Hello", {"city": "Oslo"})


CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Find a flight"},
    {"role": "assistant", "content": "Where to?"},
    {"role": "user", "content": [{"type": "text", "text": "Oslo"}]},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "find", "arguments": '{"city": "Oslo"}'}}]},
    {"role": "tool", "tool_call_id": "1", "content": "Error: sold out"},
    {"role": "assistant", "content": "Sorry"},
]


def build_request_response_pairs(chat):
    return [
        {
            "request": {"messages": chat[:index]},
            "response": {"id": str(uuid.uuid4()), "choices": [{"message": message}]},
        }
        for index, message in enumerate(chat)
        if message["role"] == "assistant"
    ]


@pytest.mark.parametrize(
    "records",
    [
        [CHAT],
        [{"messages": CHAT}],
        [{"traj": CHAT}],
        [{"conversation_id": "c", "messages": CHAT[:end]} for end in (3, 7)],
        [
            *build_request_response_pairs(CHAT),
            {"request": {"messages": CHAT[:2]}, "response": {"error": {"code": 429}}},
        ],
    ],
)
def test_each_chat_log_schema_yields_one_run_per_turn(records):
    first_run, run = read_runs_from_records(records)
    assert (first_run.prompt, first_run.output, first_run.history) == ("Find a flight", "Where to?", [])
    assert first_run.trace_id == run.trace_id
    assert first_run.run_id != run.run_id
    assert (run.instructions, run.prompt, run.attempts, run.output) == ("Be brief.", "Oslo", 2, "Sorry")
    assert [(call.name, call.arguments, call.status) for call in run.tool_calls] == [
        ("find", {"city": "Oslo"}, "failed")
    ]
    assert [message.parts[0].content for message in run.history] == ["Find a flight", "Where to?"]


@pytest.mark.parametrize(("last_prompt", "run_count"), [("Thanks, bye", 2), ("That is wrong", 3)])
def test_unanswered_last_turn_is_a_run_only_if_it_is_a_complaint(last_prompt, run_count):
    assert len(read_runs_from_records([[*CHAT, {"role": "user", "content": last_prompt}]])) == run_count


def test_chats_with_identical_prefixes_yield_separate_runs():
    other_chat = [*CHAT[:3], {"role": "user", "content": "Lima"}, {"role": "assistant", "content": "Booked"}]
    for records in (build_request_response_pairs(CHAT) + build_request_response_pairs(other_chat), [CHAT, other_chat]):
        assert sorted(run.output for run in read_runs_from_records(records)) == ["Booked", "Sorry", *["Where to?"] * 2]


def test_chat_log_preserves_id_timestamp_and_score():
    messages = [*CHAT, {"role": "user", "content": "Thanks"}, {"role": "assistant", "content": "Goodbye"}]
    first_run, run, last_run = read_runs_from_records(
        [{"id": 7, "created": 1773118800, "score": 0.5, "messages": messages}]
    )
    assert first_run.scores == last_run.scores == {}
    assert (run.trace_id, run.started_at.isoformat(), run.scores) == ("7", "2026-03-10T05:00:00+00:00", {"score": 0.5})


@requires_public_data
def test_tau_bench_file_yields_expected_counts():
    runs = read_all_runs(PUBLIC_DATA_DIRECTORY / "runs/tau_bench/gpt-4o-airline.json.gz")
    failed_call_counts = [sum(call.status == "failed" for call in run.tool_calls) for run in runs]
    assert (len({run.trace_id for run in runs}), sum(len(run.tool_calls) for run in runs)) == (200, 1164)
    assert len(runs) == 1341
    assert sum(failed_call_counts) == 73
    # One conversation ends before the model responds to the failure.
    assert sum(len(run.retries) for run in runs) == 72
    assert sum(run.scores.get("reward", 0) for run in runs) == 84
    assert {run.started_at for run in runs} == {None}


def test_incomplete_run_without_trace_id_has_unknown_attempts():
    first_record, second_record = build_call_records(
        [
            build_message("user", "Find a flight"),
            *build_tool_exchange("Error: down"),
            build_message("assistant", "Sorry"),
        ]
    )
    second_record["input"] = {"inputBodyS3Path": "s3://logs/data/1_input.json.gz"}
    assert {run.prompt: run.attempts for run in read_runs_from_records([first_record, second_record])} == {
        "Find a flight": None,
        None: None,
    }


def test_guarded_and_cited_text_and_media_are_read_from_converse_blocks():
    image_block = {"image": {"format": "png", "source": {"s3Location": {"uri": "s3://b/seat.png"}}}}
    user_message = build_message(
        "user", {"guardContent": {"text": {"text": "Which seat?"}}}, image_block, {"cachePoint": {}}
    )
    citation_block = {"citationsContent": {"content": [{"text": "12"}, {"text": "A"}]}}
    [run] = read_runs_from_records(
        [
            build_converse_record(
                [user_message],
                build_message("assistant", {"reasoningContent": {"reasoningText": {"text": "Hm"}}}, citation_block),
            )
        ]
    )
    assert (run.prompt, run.output) == ("Which seat?", "12A")
    assert [part.mime_type for part in run.attachments] == ["image/png"]


@pytest.mark.parametrize(
    ("operation", "is_streamed"),
    [("Converse", False), ("ConverseStream", True), ("InvokeModelWithResponseStream", True)],
)
def test_streaming_operation_sets_streamed(operation, is_streamed):
    messages = [build_message("user", "Hi"), build_message("assistant", "Hello")]
    assert [run.streamed for run in read_runs_from_records(build_call_records(messages, operation=operation))] == [
        is_streamed
    ]
