import csv
import json
import random
import re
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import curation
from curation.inference.embeddings import DEFAULT_MODEL
from curation.inference.model_selection import MULTILINGUAL_MODEL, select_embedding_model
from curation.privacy.redaction import RedactionOptions, redact_run
from curation.traces.feedback import read_feedback
from curation.traces.run import AgentRun, Part, ToolCall
from curation.traces.signals import detect_signals
from tests.support.mining import get_drop_counts, mine_golden_set
from tests.support.paths import PUBLIC_DATA_DIRECTORY, requires_public_data
from tests.support.traffic import build_trace, write_traces


def build_run(**fields):
    return AgentRun(**{"trace_id": "t", "run_id": "r", "source": "", "attempts": 1, "outcome": "success"} | fields)


def build_successful_call(result, **arguments):
    return ToolCall("search", arguments, status="ok", result=result)


@pytest.mark.parametrize(
    ("fields", "expected_signals"),
    [
        ({"tool_calls": [build_successful_call("Error: no seats left")]}, ["tool_error"]),
        ({"tool_calls": [build_successful_call({"error": {"message": "down"}})]}, ["tool_error"]),
        (
            {
                "tool_calls": [
                    build_successful_call("No error: all good"),
                    build_successful_call({"error": None}),
                    build_successful_call("Errors are rare."),
                ]
            },
            [],
        ),
        ({"tool_calls": [build_successful_call("same")] * 3}, ["loop"]),
        (
            {
                "tool_calls": [
                    build_successful_call("queued"),
                    build_successful_call("running"),
                    build_successful_call("done"),
                ]
            },
            [],
        ),
        ({"finish_reason": "length"}, ["cut_off"]),
        ({"scores": {"reward": 0}}, ["low_score"]),
        ({"scores": {"reward": 1, "toxicity": 0}}, []),
    ],
)
def test_signals_are_detected_without_false_positives(fields, expected_signals):
    assert detect_signals(build_run(**fields), {}) == expected_signals


def get_reasons_by_prompt(golden_set):
    return {
        case.inputs.prompt: case.metadata.reasons for case in golden_set.records if case.metadata.stratum == "failure"
    }


def test_selected_signals_are_recorded_as_case_reasons(tmp_path):
    slow_trace = build_trace("clean", "Slow", 1)
    slow_trace[-1]["endTimeUnixNano"] = str(int(slow_trace[-1]["endTimeUnixNano"]) + 10**11)
    other_traces = [build_trace("mcp_tool_failed_no_retry", "Failed", 2), build_trace("tool_args_retry", "Retried", 3)]
    write_traces(
        tmp_path / "t.jsonl",
        [slow_trace, *other_traces, *(build_trace("clean", f"Fine {n}", n) for n in range(10, 30))],
    )
    assert get_reasons_by_prompt(mine_golden_set("t.jsonl", name="a")) == {"Retried": ["retried"]}
    golden_set = mine_golden_set("t.jsonl", name="b", signals=["tool_error", "latency_outlier"], control=0)
    assert get_reasons_by_prompt(golden_set).items() >= {"Slow": ["latency_outlier"], "Failed": ["tool_error"]}.items()
    assert "Fine 10" not in get_reasons_by_prompt(golden_set) and get_drop_counts(golden_set)["clean"] == 20


@pytest.mark.parametrize(
    "content",
    [
        "trace_id,score\n{0},0\n{1},1\n",
        "Trace ID;Thumbs\r\n\r\n{0};Thumbs down\r\n{1};UP\r\n",
        '{{"traceId": "{0}", "feedback": false}}\n{{"traceId": "{1}", "feedback": null}}\n',
    ],
)
def test_negative_feedback_marks_clean_run_as_failure(tmp_path, content):
    write_traces(tmp_path / "t.jsonl", [build_trace("clean", "Disliked", 1), build_trace("clean", "Liked", 2)])
    Path("feedback").write_text(content.format(f"{1:032x}", f"{2:032x}"), newline="")
    assert get_reasons_by_prompt(mine_golden_set("t.jsonl", feedback="feedback", control=0)) == {
        "Disliked": ["low_score"]
    }


def test_feedback_is_parsed_from_spreadsheet_export():
    rows = ["December;", ";", "Trace ID;Score", "a;👎🏽", "b;👍\ufe0f", "c;0,25", "d;-", "e;N/A", "f;Incorrect", "g;-1"]
    Path("f.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    assert read_feedback("f.csv", None) == dict.fromkeys("acfg", "incorrect") | {"b": "correct"}


def test_feedback_with_unknown_scale_requires_threshold():
    Path("f.jsonl").write_text(json.dumps({"trace_id": "a", "rating": 4}))
    with pytest.raises(curation.CurationError, match=r"mine\.low_scores"):
        mine_golden_set("t.jsonl", feedback="f.jsonl")


@requires_public_data
def test_tau_bench_reward_is_used_as_score():
    golden_set = mine_golden_set(
        PUBLIC_DATA_DIRECTORY / "runs/tau_bench/gpt-4o-airline.json.gz",
        since="all",
        signals=["low_score"],
        size=20,
        suspects=0,
    )
    assert golden_set.manifest.funnel[3].kept == 200 - 84


def test_embedding_model_is_selected_by_request_language():
    assert select_embedding_model(["Where is my bag?", "play jazz", "Book a flight to Zürich"]) == DEFAULT_MODEL
    assert (
        select_embedding_model(["Wo ist mein Koffer denn geblieben?", "Where is my bag?", "行李在哪里"])
        == MULTILINGUAL_MODEL
    )


@requires_public_data
def test_multilingual_requests_are_preserved_and_clustered_by_intent(tmp_path):
    rows = list(csv.DictReader((PUBLIC_DATA_DIRECTORY / "intents/xsid.csv").read_text().splitlines()))
    rows = random.Random(1).sample(
        [r for r in rows if r["label"] in ("weather/find", "PlayMusic", "BookRestaurant")], 150
    )
    golden_set = mine_golden_set(
        write_traces(
            tmp_path / "t.jsonl", [build_trace("tool_args_retry", r["text"], n) for n, r in enumerate(rows, 1)]
        )
    )
    # Only full names, such as a musician's, may be redacted.
    for prompt in {case.inputs.prompt for case in golden_set.records} - {row["text"] for row in rows}:
        pattern = re.sub(r"\w+sample", r"[A-Z]\\w+", re.escape(prompt))
        assert any(re.fullmatch(pattern, row["text"]) for row in rows) and not prompt.startswith("Alsample "), prompt
    assert "\\u" not in (golden_set.directory / "cases.yaml").read_text()
    clusters = pl.read_parquet(golden_set.directory / "members.parquet").sort("trace_id")["cluster_id"]
    assert adjusted_rand_score([row["label"] for row in rows], clusters) > 0.5


def test_ids_signed_urls_and_truncated_errors_are_redacted():
    run = build_run(
        run_id="zelda@corpmail.de:17",
        attachments=[Part("media", uri="https://x.invalid/a.png?X-Amz-Signature=5d672d79c15b13162d92&b=1")],
        error_message="[type=int_parsing, input_value='sk-live-abcdefgh...0123456789abcdEFGH', input_type=str]",
    )
    redacted_text = repr(redact_run(run, RedactionOptions()))
    assert not any(secret in redacted_text for secret in ("zelda", "5d672d79", "abcdEFGH"))
