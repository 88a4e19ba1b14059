import sys
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import curation
from curation import read_runs
from curation.demo.agent import agent, fixed_agent, make_deps, write_ledger
from curation.demo.traffic import write_traffic
from curation.sets.cases import CaseInputs

NOW = datetime(2026, 3, 18, 15, tzinfo=UTC)  # a Wednesday


@pytest.fixture(scope="module")
def trace_directory(tmp_path_factory):
    write_traffic(trace_directory := tmp_path_factory.mktemp("traffic"), now=NOW)
    return trace_directory


@pytest.fixture(scope="module")
def runs(trace_directory):
    return list(read_runs(trace_directory, since="all"))


def is_retried_or_failed(run):
    return run.attempts > 1 or run.outcome == "error"


def run_request(booking_agent, prompt, **options):
    deps = make_deps(CaseInputs(prompt=prompt, recorded_at=NOW))
    return booking_agent.run_sync(prompt, deps=deps, model_settings={"seed": 1}, **options)


def test_generated_runs_include_deps_servers_and_cost(runs):
    assert len({run.trace_id for run in runs}) == 300
    assert all(NOW - timedelta(30) < run.started_at < NOW and run.cost_usd > 0 and run.duration_s > 0.5 for run in runs)
    assert all({"customer", "tenant", "role"} <= run.metadata.keys() and "scripted" in run.model for run in runs)
    assert {call.server for run in runs for call in run.tool_calls} == {None, "flight_ops", "travel_desk"}


def test_about_a_quarter_of_runs_retry_or_fail_with_varied_causes(runs):
    assert 0.18 < sum(map(is_retried_or_failed, runs)) / len(runs) < 0.33
    causes = {"tool_validation", "output_validation", "output_model_retry", "tool_model_retry", "unknown_tool"}
    assert {retry.cause for run in runs for retry in run.retries} >= {*causes, "mcp_error"}
    assert len({run.error_type for run in runs if run.outcome == "error"}) == 2


def test_one_failure_rate_increases_in_last_week(runs):
    timeouts = [run for run in runs if any(retry.tool == "flight_status" for retry in run.retries)]
    counts_by_is_recent = Counter(run.started_at > NOW - timedelta(8) for run in timeouts)
    assert counts_by_is_recent[True] > counts_by_is_recent[False]


def test_traces_contain_no_local_path(trace_directory):
    text = "".join(path.read_text() for path in trace_directory.glob("*.jsonl"))
    assert text
    assert not any(path in text for path in (sys.prefix, str(Path(curation.__file__).parent), str(trace_directory)))


def test_traffic_is_deterministic_for_seed_and_day_and_prints_nothing(capfd):
    def generate_traffic(**options):
        write_traffic(Path("traces"), runs=8, **options)
        return sorted((run.trace_id, run.run_id, run.prompt) for run in read_runs("traces", since="all"))

    progress = []
    first_traffic = generate_traffic(now=NOW, on_progress=lambda *step: progress.append(step))
    assert set(first_traffic).isdisjoint(generate_traffic(now=NOW, seed=2))
    assert first_traffic == generate_traffic(now=NOW + timedelta(hours=3))
    assert progress == [(completed_count, 8) for completed_count in range(1, 9)]
    assert capfd.readouterr() == ("", "")


def test_production_books_friday_for_sunday_and_the_fixed_agent_does_not():
    prompt, entry_count = "Book me a flight from Oslo to Rome on Sunday.", len(write_ledger)
    production_result, fixed_result = run_request(agent, prompt), run_request(fixed_agent, prompt)
    assert (production_result.output.departure_date, fixed_result.output.departure_date) == (
        date(2026, 3, 20),
        date(2026, 3, 22),
    )
    assert [entry["flight_id"] for entry in write_ledger[entry_count:]] == [
        production_result.output.flight_id,
        fixed_result.output.flight_id,
    ]


def test_model_behavior_is_independent_of_pii_and_history():
    prompt = "This is {}. Two seats from Oslo to Rome on Monday. Call {} or write to {}."
    original_result = run_request(agent, prompt.format("Alice Example", "+1 202 555 0142", "cancel.hotel@example.org"))
    redacted_prompt = prompt.format("Person 1", "(202) 555-0101", "user1@example.com")
    assert original_result.output.status == "booked"
    assert run_request(agent, redacted_prompt).output == original_result.output
    assert (
        run_request(agent, redacted_prompt, message_history=original_result.all_messages()).output
        == original_result.output
    )
