import json
import logging
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from curation import CurationError
from curation.settings import load_settings
from curation.store.ingest import ingest_pending_days
from tests.support.reading import read_all_runs

CHAT_MESSAGES = [{"role": "user", "content": "Where is my order"}, {"role": "assistant", "content": "In Lisbon"}]
UNTIMED_HISTORY = [
    {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Count the bolts"}]},
    {"kind": "response", "parts": [{"part_kind": "text", "content": "Four"}]},
]


def read_records(*records):
    Path("log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return read_all_runs("log.jsonl")


@pytest.fixture(scope="module")
def snapshots():
    """The histories after the first and the second turn of one conversation."""
    agent = Agent(TestModel())

    @agent.tool_plain
    def get_stock(item: str) -> int:
        return 4

    first_result = agent.run_sync("Count the bolts")
    second_result = agent.run_sync("And the nails?", message_history=first_result.all_messages())
    return [json.loads(result.all_messages_json()) for result in (first_result, second_result)]


@pytest.mark.parametrize(
    "wrap_history",
    [
        lambda history: {"messages": history},
        lambda history: {"payload": {"result": [{"transcript": history}]}},
        lambda history: {"history": json.dumps(history)},
        lambda history: {"body": json.dumps({"history": json.dumps(history)})},
        lambda history: {"rows": [json.dumps(message) for message in history]},
        lambda history: {"all_messages": history, "new_messages": history[-2:], "copy": history},
        lambda history: {"timestamp": 1, "level": "INFO", "logger": "app", "message": f"Done: {json.dumps(history)}"},
        lambda history: {"trace_id": "t", "span_id": "s", "name": "app", "timestamp": 1, "extra": {"m": history}},
        lambda history: {"trace_id": "t", "span_id": "s", "name": "app", "duration_ms": 12, "history": history},
        lambda history: {"message": f'context={{"a": 1}} history={json.dumps(history)} took 3 s'},
        lambda history: {"history": repr(json.dumps(history).encode())},
        lambda history: {"history": repr(history)},
        lambda history: {"request": {"messages": CHAT_MESSAGES[:1]}, "response": {"history": history}},
    ],
)
def test_history_is_read_under_any_key_with_its_record_fields(snapshots, wrap_history):
    [expected_run] = read_records(snapshots[0])
    [run] = read_records({"agentName": "shop", "context": {"session_id": 7}} | wrap_history(snapshots[0]))
    assert (run.prompt, run.agent, run.tool_calls) == ("Count the bolts", "shop", expected_run.tool_calls)
    assert (run.started_at, run.run_id) == (expected_run.started_at, expected_run.run_id)
    assert run.conversation_id not in (None, expected_run.conversation_id)


def test_history_without_timestamps_takes_time_and_ids_from_its_record():
    runs = read_records(
        {"level": "info", "msg": "Started"},
        {"level": "info", "msg": "Listening"},
        {"level": "info", "msg": "Ready"},
        {"time": "03/12/2026 09:30", "trace_id": "t1", "run_id": "r1", "score": 0, "messages": UNTIMED_HISTORY},
        {"time": "13/12/2026 09:30", "trace_id": "t2", "run_id": "r2", "score": 1, "messages": UNTIMED_HISTORY},
    )
    assert [(run.started_at, run.trace_id, run.run_id, run.scores) for run in runs] == [
        (datetime(2026, 12, 3, 9, 30, tzinfo=UTC), "t1", "r1", {"score": 0}),
        (datetime(2026, 12, 13, 9, 30, tzinfo=UTC), "t2", "r2", {"score": 1}),
    ]


def test_turn_that_a_later_record_repeats_is_one_run(snapshots):
    runs = read_records(*({"trace_id": f"t{index}", "messages": history} for index, history in enumerate(snapshots)))
    assert [(run.trace_id, run.prompt) for run in runs] == [("t0", "Count the bolts"), ("t1", "And the nails?")]


def test_history_in_a_csv_cell_is_read(snapshots):
    cell = json.dumps(snapshots[0]).replace('"', '""')
    Path("log.csv").write_text(f'id,agent,history\n1,shop,"{cell}"\n')
    assert [(run.agent, run.prompt) for run in read_all_runs("log.csv")] == [("shop", "Count the bolts")]


@pytest.mark.parametrize(
    "timestamp",
    [
        "2026/12/13 09:30:00",
        "13.12.2026 09:30",
        "Dec 13, 2026 9:30 AM",
        1797154200 * 10**6,
        "13/Dec/2026:10:30:00 +0100",
        "2026-12-13T10:30:00+01:00[Europe/Paris]",
        {"$date": "2026-12-13T09:30:00Z"},
        {"$date": {"$numberLong": "1797154200000"}},
        {"_seconds": 1797154200, "_nanoseconds": 0},
    ],
)
def test_chat_log_dates_are_parsed_like_table_cells(timestamp):
    [run] = read_records({"timestamp": timestamp, "messages": CHAT_MESSAGES})
    assert run.started_at == datetime(2026, 12, 13, 9, 30, tzinfo=UTC)


@pytest.mark.parametrize(("score", "expected_scores"), [("0,25", [0.25]), ("25%", [0.25]), ("👎", [0]), ("n/a", [])])
def test_chat_log_numbers_are_parsed_like_table_cells(score, expected_scores):
    usage = {"prompt_tokens": "1,200", "completion_tokens": 30.0}
    [run] = read_records({"score": score, "usage": usage, "messages": CHAT_MESSAGES})
    assert (list(run.scores.values()), run.input_tokens, run.output_tokens) == (expected_scores, 1200, 30)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"timestamp": "secret", "messages": CHAT_MESSAGES}, "the timestamp is invalid"),
        ({"timestamp": "01/02/2026", "messages": CHAT_MESSAGES}, "could be day first or month first"),
        (UNTIMED_HISTORY[0], "without a conversation, session or run ID"),
        ({"log": json.dumps(UNTIMED_HISTORY)[:-9]}, "no complete history"),
        ({"log": [UNTIMED_HISTORY[0], json.dumps(UNTIMED_HISTORY[1])[:-9]]}, "valid JSON, but"),
        ({"log": [UNTIMED_HISTORY[0], UNTIMED_HISTORY[1] | {"kind": "secret"}]}, r"\$\[1\].kind"),
        (json.loads(json.dumps(UNTIMED_HISTORY).replace("user-prompt", "secret")), "part 1 of message 1 .*part_kind"),
        (json.loads(json.dumps(UNTIMED_HISTORY).replace('"text"', '"secret"')), "part 1 of message 2 .*part_kind"),
        ({"messages": [CHAT_MESSAGES[0], {"role": "secret", "content": "Hi"}]}, "`role` is not one of"),
        ([{"kind": "secret", "parts": []}], r"valid JSON, but .* \(at `\$\[0\].kind`\)"),
        ({"resourceSpans": 1}, "valid JSON, but .*Expected `array`, got `int`"),
        (42, "valid JSON, but not of a known trace format"),
        (["secret"], "valid JSON, but not of a known trace format"),
    ],
)
def test_error_for_valid_json_names_the_cause(record, message):
    with pytest.raises(CurationError, match=message) as error:
        read_records(record)
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    "template",
    [
        "[FIRST,\nSECOND]",
        "[FIRST\n,SECOND\n]\n",
        '{"exported_by": "the nightly job of the shop", "logs": [\nFIRST,\nSECOND\n]}',
        '{\n"logs": {\n  "a": FIRST,\n  "b": SECOND\n}\n}\n',
    ],
)
def test_json_document_with_irregular_line_breaks_is_read(template):
    first, second = (json.dumps({"id": id, "messages": UNTIMED_HISTORY}) for id in "ab")
    Path("log.json").write_text(template.replace("FIRST", first).replace("SECOND", second))
    assert [run.trace_id for run in read_all_runs("log.json")] == ["a", "b"]


def get_turns(runs):
    return [(run.run_id, run.prompt, run.history, run.tool_calls, run.attempts, run.output) for run in runs]


@pytest.mark.parametrize("log_format", ["%(asctime)s %(levelname)s %(message)s", "[%(asctime)s] %(message)s"])
@pytest.mark.parametrize("serialize", [json.dumps, lambda history: json.dumps(history).encode(), repr])
def test_text_log_of_the_logging_module_is_read(snapshots, log_format, serialize, caplog):
    logger, handler = logging.Logger("shop"), logging.FileHandler("app.log")
    handler.setFormatter(logging.Formatter(log_format))
    logger.addHandler(handler)
    for history in snapshots:
        logger.error("Retrying", exc_info=RuntimeError("timeout"))
        logger.info("History: %s (3 s)", serialize(history))
    logger.info("History: %s", json.dumps(snapshots[0])[:-9])
    handler.close()
    runs = read_all_runs("app.log")
    assert "Skipped app.log:7: " in caplog.text
    assert "Skipped 1 unreadable record" in caplog.text
    assert get_turns(runs) == get_turns(read_records(snapshots[1]))


def test_text_log_without_a_history_names_what_to_log():
    Path("app.log").write_text("INFO:shop:[ModelRequest(parts=[UserPromptPart(content='Hi')])]\n")
    with pytest.raises(CurationError, match="all_messages_json"):
        read_all_runs("app.log")


@pytest.mark.parametrize(
    "other_line",
    [
        {"event": "Started"},
        {"level": 30, "msg": "Started"},
        {"log": "Started", "stream": "stdout"},
        {"text": "Started", "record": {"level": {"name": "INFO"}}},
    ],
)
def test_other_lines_of_a_structured_log_are_ignored(snapshots, other_line, caplog):
    [run] = read_records(*[other_line] * 300, {"history": snapshots[0]}, other_line)
    assert (run.prompt, caplog.text) == ("Count the bolts", "")


def test_history_that_loguru_writes_twice_has_the_fields_of_its_record(snapshots):
    text = json.dumps(snapshots[0])
    [run] = read_records({"text": f"INFO | {text}", "record": {"message": text, "extra": {"agent": "shop"}}})
    assert run.agent == "shop"


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "wrap_message",
    [
        lambda message: message,
        lambda message: {"timestamp": 1797154200, "level": "INFO", "message": json.dumps(message)},
        lambda message: message | {"parts": json.dumps(message["parts"])},
    ],
)
def test_log_with_one_message_per_record_yields_the_runs_of_its_history(snapshots, wrap_message, step):
    expected_turns = get_turns(read_records(snapshots[1]))
    records = [wrap_message(message) | {"agent": "shop"} for message in snapshots[1] * 2]
    runs = read_records(*records[::step])
    assert (get_turns(runs), {run.agent for run in runs}) == (expected_turns, {"shop"})


def test_interleaved_messages_are_grouped_by_session():
    runs = read_records(*({"session_id": id, "message": message} for message in UNTIMED_HISTORY for id in "ab"))
    assert [(run.conversation_id, run.output) for run in runs] == [("a", "Four"), ("b", "Four")]


def test_log_with_one_message_per_record_is_ingested(snapshots):
    read_records(*snapshots[1])
    settings = load_settings(sources=["log.jsonl"], mine={"since": "4d"})
    days = ingest_pending_days(settings.ingest_settings, now=datetime.now(UTC) + timedelta(days=2))
    assert sum(day.runs for day in days) == 2


def test_unknown_part_kind_is_ignored_if_the_run_does_not_need_it():
    request, response = UNTIMED_HISTORY
    request = request | {"parts": [*request["parts"], {"part_kind": "future-delta", "names": []}]}
    response = response | {"parts": [{"part_kind": "future-thought", "content": "Hm"}, *response["parts"]]}
    assert [(run.prompt, run.output) for run in read_records([request, response])] == [("Count the bolts", "Four")]
