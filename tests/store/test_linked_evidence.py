import json

import pytest

from curation.privacy.redaction import RedactionOptions
from curation.store.content_filter import ContentFilter
from curation.store.linked_evidence import add_linked_evidence
from curation.store.rows import RunWriter
from curation.store.table import RunTable
from curation.traces.formats.chat_log import read_chat
from curation.traces.window import Window

FIRST_TURN = ("Move order 1234 to the evening", "set_slot", {"order_id": "1234", "slot": "morning"})


def read_turn(index, prompt, tool, arguments):
    call = {"id": f"call{index}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    messages = [
        {"role": "user", "content": prompt},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
        {"role": "assistant", "content": "Here you go."},
    ]
    record = {"id": f"run{index}", "session_id": "s", "created": 1773118800 + index, "messages": messages}
    return read_chat(json.dumps(record).encode(), "chat.jsonl")[0]


@pytest.mark.parametrize(
    ("second_turn", "expected_kinds"),
    [
        (("Again: move order 1234 to the evening", "get_order", {"order_id": "1234"}), ["repeated_request"]),
        (("Evening, please", "set_slot", {"order_id": "1234", "slot": "evening"}), ["undone_write"]),
        (("Move order 5678 to the evening", "set_slot", {"order_id": "5678", "slot": "evening"}), []),
    ],
)
def test_turns_that_share_only_a_conversation_id_are_compared(tmp_path, second_turn, expected_kinds):
    path = tmp_path / "runs.parquet"
    with RunWriter(path, ContentFilter(Window(), RedactionOptions(), keeps_content=False)) as writer:
        for index, turn in enumerate([FIRST_TURN, second_turn]):
            writer.add_row(writer.describe_run(read_turn(index, *turn)))
    first_evidence, evidence = add_linked_evidence(RunTable.open([path]).rows).sort("run_id")["evidence"].to_list()
    assert first_evidence is None
    assert [(item["kind"], item["turn_offset"]) for item in evidence or ()] == [(kind, -1) for kind in expected_kinds]
