"""Build run tables and chat logs for the triage tests."""

import json
from pathlib import Path

from curation.privacy.redaction import RedactionOptions
from curation.store.content_filter import ContentFilter
from curation.store.rows import RunWriter
from curation.store.table import RunTable
from curation.store.tombstones import Tombstones
from curation.traces.window import Window

START_TIMESTAMP = 1772452800  # Monday, 2026-03-02


def build_table(runs, hash_key=""):
    content_filter = ContentFilter(
        Window(), RedactionOptions(), tombstones=Tombstones(key=hash_key), keeps_content=False
    )
    with RunWriter(path := Path("runs.parquet"), content_filter) as writer:
        for run in runs:
            writer.add_row(writer.describe_run(run))
    return RunTable.open([path])


def build_turn(prompt, tool=None, answer="Here you go.", **arguments):
    """Return the chat messages of a turn in which the agent calls `tool`, if it is given, with `arguments`."""
    call = {"id": f"call-{len(prompt)}", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    call_messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "ok"},
    ]
    return [
        {"role": "user", "content": prompt},
        *(call_messages if tool else []),
        {"role": "assistant", "content": answer},
    ]


def write_chat_log(conversations, path="chats.jsonl"):
    """Write `conversations`, which maps each trace ID to its messages, and return `path`."""
    records = [
        {"trace_id": trace_id, "agent": "desk", "created": START_TIMESTAMP + index, "messages": messages}
        for index, (trace_id, messages) in enumerate(conversations.items())
    ]
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
