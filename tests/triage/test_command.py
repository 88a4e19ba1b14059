import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import curation
from curation._internal.progress import ignore_progress
from curation.mining.ranked_runs import load_ranked_runs
from curation.monitoring.scores import RunScores, ScoreStore
from curation.sets.labels import Label, append_labels
from curation.sets.repository import SetRepository
from curation.settings import load_settings
from curation.store.run_store import RunStore
from curation.traces.window import Window
from curation.triage.labels import load_verdicts
from tests.support.base_install import run_cli_without_modules
from tests.support.paths import ROOT
from tests.support.suspects import build_run, build_wrong_runs, store_runs
from tests.support.triage import build_turn, write_chat_log

NOW = datetime(2026, 3, 4, tzinfo=UTC)


@pytest.fixture
def chat_log():
    conversations = {
        f"clean{n}": build_turn(f"Where is order {4000 + n}?", "get_order", order_id=str(4000 + n)) for n in range(10)
    }
    conversations["corrected"] = [
        *build_turn("Hello"),
        *build_turn("Cancel order 5001", "cancel_order", order_id="5001"),
        *build_turn("That is wrong, it is not what I asked for!", answer="Sorry."),
    ]
    return write_chat_log(conversations)


def test_json_has_every_run_and_blames_the_corrected_turn(chat_log):
    process = run_cli_without_modules(["torch", "sklearn"], "triage", chat_log, "--since", "all", "--json")
    runs = [json.loads(line) for line in process.stdout.splitlines()]
    assert len(runs) == 13, process.stderr
    [suspect] = [run for run in runs if run["is_suspect"]]
    assert suspect == runs[0] and suspect["run_id"].endswith("turn-2")
    assert suspect["reasons"][0] == "The user corrected the agent in the next turn"
    assert runs[1]["risk"] < 0.2


def test_table_lists_reasons_and_reports_the_labels(chat_log, cli):
    Path("feedback.csv").write_text("trace_id,score\nclean1,down\nclean2,up\n")
    output = cli("triage", chat_log, "--since", "all", "--feedback", "feedback.csv").out
    assert output.index("clean1") < output.index("The user corrected") and "clean2" not in output
    assert "Ranked 13 runs, with 2 suspects" in output and "1 incorrect and 1 correct" in output


def test_feedback_that_matches_no_run_is_reported(chat_log, caplog):
    Path("feedback.csv").write_text("trace_id,score\nunknown,down\n")
    curation.triage_runs(chat_log, since="all", feedback="feedback.csv")
    assert "No trace_id in feedback.csv matches a run" in caplog.text


def test_store_gives_the_same_risks_as_the_files(chat_log):
    expected_runs = curation.triage_runs(chat_log, now=NOW).runs
    curation.ingest(chat_log, now=NOW)
    Path(chat_log).unlink()
    assert curation.triage_runs(now=NOW).runs.equals(expected_runs)


def test_missing_source_is_an_error(cli):
    result = cli("triage")
    assert result.code == 2 and "No source was provided" in result.err


@pytest.mark.parametrize("from_store", [False, True])
def test_suspect_without_evidence_of_its_own_is_read_again(from_store, monkeypatch, tmp_path):
    monkeypatch.setattr("curation.store.ingest.SAMPLE_PER_DAY", 0)
    request = build_turn("Exchange order 7001 for a larger size", "exchange_item", order_id="7001", size="small")
    path = write_chat_log({"rated": request, "unrated": request})
    Path("feedback.csv").write_text("trace_id,score\nrated,0\n")
    settings = load_settings(sources=[path], mine={"feedback": "feedback.csv", "control": 0}).ingest_settings
    if from_store:
        RunStore(settings.store.location).update_state(lambda _: None)
    table = load_ranked_runs(
        settings, Window(), tmp_path, from_store=from_store, now=NOW, progress=ignore_progress
    ).table
    [run] = table.read_runs(table.rows.filter("is_suspect", "has_content", trace_id="unrated"))
    assert run.tool_calls[0].arguments["size"] == "small"


def test_verdicts_come_from_live_scores_feedback_and_review():
    Path("sets").mkdir()
    (ROOT / "tests/data/formats/golden_sets/example").copy("sets/example")
    case = curation.load_set("sets/example").records[0]
    append_labels("sets/example", [Label(by="test", case=case.name, kind="axis", axis="tone", value="fail")])

    def build_scores(trace_id, status, paid_tries=1):
        return RunScores("desk", trace_id, {"tone": status}, {}, {}, True, paid_tries, status == "failed")

    live_scores = [build_scores("a", "failed"), build_scores("b", "passed"), build_scores("c", "failed")]
    live_scores.append(build_scores("not_judged", "passed", paid_tries=0))
    store = RunStore("store")
    ScoreStore(store.storage).add_scores(NOW.date(), {f"{scores.trace_id}/run": scores for scores in live_scores})
    verdicts = load_verdicts({"c": "correct", case.metadata.trace_id: "correct"}, store, SetRepository("sets"))
    case_key = f"{case.metadata.trace_id}/{case.metadata.run_id}"
    expected = {"a/run": "incorrect", "b/run": "passed", "c": "correct", case_key: "incorrect"}
    assert verdicts.items() >= expected.items() and verdicts.keys().isdisjoint(["not_judged/run", "c/run"])


def test_table_lists_suspects_before_crashes(cli):
    crashes = [build_run(number, outcome="error", error_type="KeyError") for number in range(25)]
    store_runs([*crashes, *build_wrong_runs([99])])
    output = cli("triage", "--since", "all").out
    assert output.index("weekday") < output.index("ended with an error") and "with 1 suspect " in output
