import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from curation import CurationError, ingest, push_scores, read_runs, triage_runs
from curation.monitoring.scores import RunScores, ScoreStore
from curation.store.run_store import RunStore
from curation.store.tombstones import Tombstones
from tests.support.push_services import WritableLangfuse, WritableLogfire, run_writable_service
from tests.support.services import FlatSpan

STARTED_AT = datetime.now(UTC) - timedelta(days=2)
TRACE_IDS = [f"{index:032x}" for index in range(0xA1, 0xA4)]
AGENT_SPAN_ID = "b" * 16
RISK = "curation.triage_risk"


def build_spans(trace_id):
    """Return a root span and the span of the agent run `run-1` inside it."""
    messages = [
        {"role": "user", "parts": [{"type": "text", "content": "Where is my order?"}]},
        {"role": "assistant", "parts": [{"type": "text", "content": "It has shipped."}]},
    ]
    attributes = {
        "agent_name": "desk",
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.call.id": "run-1",
        "pydantic_ai.all_messages": json.dumps(messages),
        "final_result": "It has shipped.",
    }
    times, resource = (STARTED_AT, STARTED_AT + timedelta(seconds=1)), {"deployment.environment.name": "eu"}
    return [
        FlatSpan(trace_id, "a" * 16, None, "POST /chat", *times, "http", resource=resource),
        FlatSpan(trace_id, AGENT_SPAN_ID, "a" * 16, "invoke_agent desk", *times, "pydantic-ai", attributes, resource),
    ]


@pytest.fixture(params=[WritableLogfire, WritableLangfuse])
def service(request, monkeypatch):
    spans = [span for trace_id in TRACE_IDS for span in build_spans(trace_id)]
    monkeypatch.setenv("CURATION_MINE__SINCE", "3d")
    with run_writable_service(request.param(spans), monkeypatch) as service:
        yield service


def save_live_scores(trace_id, **statuses):
    scores = RunScores("desk", trace_id, statuses, dict.fromkeys(statuses, "v1"), {}, False, 0, False)
    ScoreStore(RunStore(".curation/store").storage).add_scores(STARTED_AT.date(), {f"{trace_id}/run-1": scores})


def test_scores_are_attached_once_and_updated(service):
    service.max_rows = 2
    save_live_scores(TRACE_IDS[0], tone="passed", grounded="failed", policy="errored", budget="skipped")
    assert push_scores(to=service.name, dry_run=True).created == 2 and not service.writes
    assert push_scores(to=service.name, min_risk=0).created == 5
    scores = service.list_scores()
    assert scores.keys() == {(id, RISK) for id in TRACE_IDS} | {
        (TRACE_IDS[0], f"curation.{n}") for n in ("tone", "grounded")
    }
    assert (scores[TRACE_IDS[0], "curation.tone"], scores[TRACE_IDS[0], "curation.grounded"]) == ((1, ""), (0, ""))
    if service.name == "logfire":
        assert {event.parent_id for event in service.events} == {AGENT_SPAN_ID}
    else:
        assert {score["environment"] for score in service.scores} == {"eu"}

    service.writes.clear()
    assert push_scores(to=service.name).unchanged == 5 and not service.writes

    save_live_scores(TRACE_IDS[0], tone="failed", grounded="failed")
    result = push_scores(to=service.name)
    assert (result.created, result.updated) == (0, 1) and service.list_scores()[TRACE_IDS[0], "curation.tone"][0] == 0
    assert service.name == "logfire" or len(service.scores) == 5


def test_the_suspects_in_the_run_store_are_pushed_by_default(service):
    Path("feedback.csv").write_text(f"trace_id,score\n{TRACE_IDS[2]},bad")
    Path("curation.toml").write_text('[mine]\nfeedback = "feedback.csv"')
    ingest(service.source)
    [suspect] = triage_runs().runs.filter("is_suspect").iter_rows(named=True)
    assert push_scores(to=service.name).is_complete
    assert service.list_scores() == {(TRACE_IDS[2], RISK): (round(suspect["risk"], 2), ". ".join(suspect["reasons"]))}


def test_pushed_scores_are_not_read_as_feedback(service):
    save_live_scores(TRACE_IDS[0], tone="failed")
    assert push_scores(to=service.name, min_risk=0).created == 4
    assert [run.scores for run in read_runs(service.source)] == [{}, {}, {}]


def test_a_partial_rejection_names_the_score_and_is_not_retried(service, cli):
    save_live_scores(TRACE_IDS[1], tone="passed", grounded="failed")
    service.is_rejected = lambda text: "curation.tone" in text
    result = cli("push", "scores", "--to", service.name)
    assert result.code == 1 and "1 created" in result.out and len(service.writes) == 1
    assert "rejected 1 of 2" in result.err and result.err.endswith(f"\n  curation.tone of trace {TRACE_IDS[1]}\n")


def test_throttling_is_retried_and_a_failed_batch_is_reported(service, monkeypatch):
    monkeypatch.setattr("curation.push.scores.BATCH_SIZE", 1)
    responses = {1: (429, {}, {"retry-after": 7}), 2: None}
    service.override_write = lambda write_number: responses.get(write_number, (500, {}, {}))
    result = push_scores(to=service.name, min_risk=0)
    assert service.delays[0] == 7 and result.created == 1
    assert [item.name for item in result.unsent] == [f"{RISK} of trace {id}" for id in TRACE_IDS[1:]]
    assert service.name == "langfuse" or len(service.writes) == 3  # A repeated Logfire event would be a duplicate.


def test_erased_traces_get_no_scores(service):
    save_live_scores(TRACE_IDS[0], tone="failed")
    Tombstones.add(".curation/store", None, traces=TRACE_IDS[:1])
    push_scores(to=service.name, min_risk=0)
    assert service.list_scores().keys() == {(id, RISK) for id in TRACE_IDS[1:]}


def test_reasons_are_redacted_and_runs_of_other_projects_are_skipped(service, monkeypatch):
    runs = [
        {"trace_id": id, "timestamp": STARTED_AT.isoformat(), "prompt": "Hello", "attempts": 2}
        for id in (TRACE_IDS[0], "f" * 32, "it's")
    ]
    Path("runs.jsonl").write_text("\n".join(map(json.dumps, runs)))
    Path("curation.toml").write_text('sources = ["runs.jsonl"]')
    monkeypatch.setattr("curation.triage.reasons._describe_reason", lambda *_: "Called jo.kim@acme-corp.com")
    result = push_scores(to=service.name, min_risk=0)
    assert (result.created, result.skipped, result.is_complete) == (1, 2, True)
    [(_, comment)] = service.list_scores().values()
    assert comment.startswith("Called ") and "jo.kim" not in repr(service.requests)


def test_an_event_that_logfire_drops_silently_is_reported(monkeypatch):
    with run_writable_service(WritableLogfire(build_spans(TRACE_IDS[0])), monkeypatch) as service:
        service.override_write = lambda write_number: (200, b"", {})
        result = push_scores(to="logfire", since="3d", min_risk=0)
    assert result.created == 0 and "was not stored" in result.unsent[0].reason


@pytest.mark.parametrize(("arguments", "message"), [({"to": "x"}, "Unknown service"), ({"min_risk": 2}, "from 0 to 1")])
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(CurationError, match=message):
        push_scores(**{"to": "logfire"} | arguments)


def test_a_key_that_cannot_write_raises_error(service):
    service.override_write = lambda write_number: (401, {}, {})
    with pytest.raises(CurationError, match="may read and write"):
        push_scores(to=service.name, min_risk=0)
