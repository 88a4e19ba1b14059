import csv
import io
import json
import subprocess
from contextlib import chdir
from datetime import date, timedelta
from pathlib import Path

import pytest

import curation
from curation import CurationError, load_set
from curation.monitoring.alerts import Alert, Finding, record_findings
from curation.monitoring.scores import RunScores, ScoreStore
from curation.review.labeling import make_label
from curation.sets.labels import append_labels, group_labels_by_case, read_labels
from curation.settings import load_settings
from curation.store.run_store import RunStore
from curation.traces.window import Window
from tests.support.mining import get_drop_counts, mine_golden_set
from tests.support.traffic import NOW, build_trace, write_daily_traffic, write_traces

PROMPTS = ["I want a window seat", "=HYPERLINK(1)", "My suitcase was lost", "Order a vegan meal"]


@pytest.fixture
def golden_set(tmp_path):
    write_traces(
        tmp_path / "t.jsonl",
        [build_trace("tool_model_retry", prompt, number) for number, prompt in enumerate(PROMPTS, 1)],
    )
    return mine_golden_set("t.jsonl", name="s")


def add_label(golden_set, prompt, kind, value, **options):
    name = next(case.name for case in golden_set.records if case.inputs.prompt == prompt)
    new_label = make_label(
        golden_set, name, kind, value, author="a reviewer", privacy=load_settings().privacy, **options
    )
    append_labels(golden_set.location, [new_label])
    return new_label


def get_prompts(golden_set):
    return {case.inputs.prompt for case in golden_set.records}


def test_applied_labels_publish_a_version_and_persist_across_mining(golden_set, cli, tmp_path):
    add_label(golden_set, PROMPTS[0], "decision", "approved")
    add_label(golden_set, PROMPTS[0], "expected_output", {"flight_id": "AA128"})
    add_label(golden_set, PROMPTS[0], "expected_tools", ["book_flight"])
    add_label(golden_set, PROMPTS[2], "decision", "rejected")
    assert "Published s@v2: 3 cases" in cli("labels", "apply", "s").out
    assert "no unapplied labels" in cli("labels", "apply", "s").out
    remined_set = mine_golden_set("t.jsonl", name="s")
    assert PROMPTS[2] not in get_prompts(remined_set) and get_drop_counts(remined_set)["rejected"] == 1

    write_traces(
        tmp_path / "later.jsonl",
        [build_trace("tool_crash", PROMPTS[2], 8), build_trace("tool_crash", "Something else", 9)],
    )
    later_set = mine_golden_set("later.jsonl", name="s")
    assert get_prompts(later_set) == {*PROMPTS, "Something else"} - {PROMPTS[2]}
    assert mine_golden_set("later.jsonl", name="s").label == later_set.label

    evaluation = curation.evaluate("s", lambda inputs: {"flight_id": "AA127"}, approved_only=True)
    assert len(evaluation.results.trials) == 1 and evaluation.gate.axes["expected.flight_id"].rate == 0


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("expected_output", {"total_usd": "a lot"}, "total_usd"),
        ("expected_output", {"flihgt_id": "AA1"}, "flihgt_id"),
        ("expected_tools", ["fly"], "no tool 'fly'"),
        ("expected_tools", [{"name": "book_flight", "arguments": {"passengers": "two"}}], "passengers"),
        ("decision", "maybe", "approved or rejected"),
    ],
)
def test_a_label_is_checked_against_the_recorded_schemas(golden_set, kind, value, message):
    with pytest.raises(CurationError, match=message):
        add_label(golden_set, PROMPTS[0], kind, value)


def test_nested_fields_of_an_expected_output_are_optional_but_must_exist(golden_set):
    seat = {"type": "object", "properties": {"row": {}, "letter": {}}, "required": ["row", "letter"]}
    schema = {"title": "Booking", "type": "object", "properties": {"seat": seat}}
    for name, recording in golden_set.recordings.items():
        golden_set.recordings[name] = recording.model_copy(update={"output_schema": schema})
    assert add_label(golden_set, PROMPTS[0], "expected_output", {"seat": {"row": 3}}).value == {"seat": {"row": 3}}
    with pytest.raises(CurationError, match="rwo"):
        add_label(golden_set, PROMPTS[0], "expected_output", {"seat": {"rwo": 3}})


def test_label_text_is_redacted_and_placeholders_are_preserved(golden_set):
    note = add_label(golden_set, PROMPTS[0], "note", "user2@example.com, not real.person@mail.net").value
    assert note.startswith("user2@example.com") and "real.person" not in note


def test_labels_from_two_branches_merge_cleanly(golden_set):
    def run_git(*arguments):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)

    add_label(golden_set, PROMPTS[0], "decision", "approved")
    run_git("init", "-qb", "main")
    run_git("add", ".")
    run_git("commit", "-qm", "base")
    run_git("checkout", "-qb", "other")
    add_label(golden_set, PROMPTS[2], "decision", "rejected")
    run_git("commit", "-qam", "theirs")
    run_git("checkout", "-q", "main")
    add_label(golden_set, PROMPTS[3], "axis", "pass", axis="flight_id")
    run_git("commit", "-qam", "ours")
    run_git("merge", "-q", "--no-edit", "other")
    assert len(read_labels(golden_set.location)) == 3


def export_and_edit_csv(cli, changes, **dialect):
    assert cli("labels", "export", "s", "out.csv").code == 0
    rows = list(csv.DictReader(io.StringIO(Path("out.csv").read_text(encoding="utf-8-sig"))))
    assert "'=HYPERLINK(1)" in [row["request"] for row in rows]
    next(row for row in rows if row["request"] == PROMPTS[0]).update(changes)
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("dialect", "transform"),
    [
        ({}, lambda text: text),
        ({"delimiter": ";"}, lambda text: "\ufeffsep=;\r\n" + text),
        ({"delimiter": "\t"}, lambda text: "Labels, March\r\n\r\n" + text.replace("decision", " Decision ", 1)),
        ({"quoting": csv.QUOTE_ALL}, lambda text: text + ",,,\r\n"),
    ],
)
def test_csv_import_is_independent_of_dialect(golden_set, cli, dialect, transform):
    changes = {"decision": "Approve", "axis:flight_id": "FALSE", "expected_output": "{\u201cconfirmed\u201d: true}"}
    Path("in.csv").write_text(transform(export_and_edit_csv(cli, changes, **dialect)), newline="")
    assert "Added 3 labels" in cli("labels", "import", "s", "in.csv", "--by", "someone").out
    [case_labels] = group_labels_by_case(read_labels(golden_set.location)).values()
    assert (case_labels.get_value("decision"), case_labels.get_value("expected_output"), case_labels.axes) == (
        "approved",
        {"confirmed": True},
        {"flight_id": "fail"},
    )
    assert "Added 0 labels" in cli("labels", "import", "s", "in.csv").out


def test_stale_csv_preserves_newer_labels_and_invalid_cell_aborts_import(golden_set, cli):
    add_label(golden_set, PROMPTS[2], "decision", "approved")
    text = export_and_edit_csv(cli, {"decision": "reject"})
    add_label(golden_set, PROMPTS[2], "decision", "rejected")
    Path("in.csv").write_text(text.replace("reject", "perhaps"), newline="")
    assert "column decision" in cli("labels", "import", "s", "in.csv").err
    Path("in.csv").write_text(text, newline="")
    assert "Added 1 label." in cli("labels", "import", "s", "in.csv").out
    assert {
        case_labels.get_value("decision")
        for case_labels in group_labels_by_case(read_labels(golden_set.location)).values()
    } == {"rejected"}


def test_cases_added_from_prompt_or_trace_persist_across_mining(golden_set, cli, tmp_path):
    write_traces(tmp_path / "other.jsonl", [build_trace("clean", "A quiet wrong answer", 7)])
    assert cli("add", "s", "--prompt", "Write to me at someone@mail.net").code == 0
    assert cli("add", "s", "--trace", f"{7:032x}", "--source", "other.jsonl").code == 0
    assert cli("add", "s", "--trace", "nothing", "--source", "other.jsonl").code == 2
    cli("labels", "apply", "s")
    assert mine_golden_set("t.jsonl", name="s").label == "s@v2"
    added_prompts = {
        case.inputs.prompt for case in mine_golden_set("t.jsonl", name="s").records if case.metadata.approved
    }
    assert added_prompts == {"Write to me at user1@example.com", "A quiet wrong answer"}


def test_labels_sync_between_two_checkouts_and_an_s3_repository(bucket, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CURATION_HOME", f"s3://{bucket}/sets")
    source = write_traces(
        tmp_path / "t.jsonl",
        [build_trace("tool_model_retry", prompt, number) for number, prompt in enumerate(PROMPTS, 1)],
    )
    mine_golden_set(source, name="s")
    for checkout, prompt, decision in (("one", PROMPTS[0], "approved"), ("two", PROMPTS[2], "rejected")):
        Path(checkout).mkdir()
        with chdir(checkout):
            assert cli("pull", "s").code == 0
            add_label(load_set("s@v1"), prompt, "decision", decision)
            assert cli("labels", "sync", "s").code == 0
    assert PROMPTS[2] not in get_prompts(mine_golden_set(source, name="s"))
    with chdir("one"):
        assert cli("pull", "s@v2").code == 0
        assert len(read_labels("golden_sets/s")) == 2
        monkeypatch.delenv("CURATION_HOME")
        assert curation.evaluate("s@v2", lambda inputs: 1, approved_only=True).gate.verdict == "pass"
        add_label(load_set("s@v2"), PROMPTS[3], "decision", "rejected")
        assert "Published s@v3" in cli("labels", "apply", "s").out
    assert len(load_set(f"s3://{bucket}/sets/s@v3").records) == 2


def make_user_trace(user, prompt, number):
    spans = build_trace("tool_crash", prompt, number)
    spans[-1]["attributes"].append({"key": "metadata", "value": {"stringValue": json.dumps({"account": user})}})
    return spans


@pytest.mark.parametrize("with_store", [True, False])
@pytest.mark.parametrize("target", [("--user", "u-17"), ("--trace", f"{901:032x}")])
def test_erased_runs_are_removed_from_store_and_set_and_not_reingested(tmp_path, cli, target, with_store):
    Path("curation.toml").write_text('sources = ["in"]\n[privacy]\nuser_field = "account"')
    write_daily_traffic(tmp_path / "in", 1, run_count=4)
    write_traces(
        tmp_path / "in/users.jsonl",
        [make_user_trace("u-17", "Charter a zeppelin", 901), make_user_trace("u-18", "Stay", 902)],
    )
    if with_store:
        curation.ingest()
    assert "Charter a zeppelin" in get_prompts(mine_golden_set())
    result = json.loads(cli("forget", *target, "--json").out)
    assert (result["published"], result["still_held_by"]) == (["booking_agent@v2"], ["golden_sets/booking_agent/v1"])
    if with_store:
        curation.ingest(again=True)
        assert f"{901:032x}" not in RunStore(".curation/store").load_table(Window()).rows["trace_id"]
    latest_set = mine_golden_set()
    assert "Stay" in get_prompts(latest_set)
    for version in {latest_set.directory, Path("golden_sets/booking_agent/v2")}:
        assert not any(b"zeppelin" in path.read_bytes() for path in version.iterdir())
    assert b"u-17" not in Path(".curation/store/forgotten.json").read_bytes()


@pytest.mark.parametrize("has_model", [True, False])
def test_pii_in_label_text_is_not_written_to_the_labels_file(golden_set, monkeypatch, has_model, name_model):
    monkeypatch.setattr("curation.review.labeling.find_spec", lambda _: has_model)
    input_text = "Send the AA128 ticket to Maria Gonzalez at 12 Elm Street, born 1984-03-22"
    add_label(golden_set, PROMPTS[0], "note", input_text), add_label(golden_set, PROMPTS[0], "prompt", input_text)
    add_label(golden_set, PROMPTS[0], "expected_output", {"flight_id": input_text})
    file_content = Path("golden_sets/s/labels.jsonl").read_text()
    assert "Elm" not in file_content and "1984-03" not in file_content and file_content.count("AA128") == 3
    assert ("Gonzalez" not in file_content) == has_model


@pytest.mark.parametrize("next_step", ["apply", "mine"])
def test_stricter_privacy_settings_apply_to_the_next_version_and_report(tmp_path, cli, next_step, request):
    texts = ["Book a seat for Maria Gonzalez", "Where is the bag of EMP-222222", "A vegan meal"]
    write_traces(
        tmp_path / "t.jsonl", [build_trace("tool_model_retry", text, number) for number, text in enumerate(texts, 1)]
    )
    add_label(mine_golden_set("t.jsonl", name="s"), texts[2], "prompt", "A meal for EMP-333333")
    assert "gonzalez" in Path("golden_sets/s/v1/report.html").read_text().lower()
    Path("curation.toml").write_text("[privacy]\npatterns = ['EMP-[0-9]+']")
    request.getfixturevalue("name_model")
    if next_step == "apply":
        cli("labels", "apply", "s")
    else:
        mine_golden_set(
            write_traces(tmp_path / "later.jsonl", [build_trace("tool_crash", "Something else", 9)]), name="s"
        )
    published_bytes = b"".join(path.read_bytes() for path in Path("golden_sets/s/v2").iterdir()).lower()
    assert b"a meal for" in published_bytes and b"gonzalez" not in published_bytes and b"emp-" not in published_bytes


def test_imported_label_overrides_label_with_future_timestamp(golden_set, cli):
    first_label = add_label(golden_set, PROMPTS[0], "decision", "approved")
    append_labels(
        golden_set.location, [first_label.model_copy(update={"id": "ahead", "at": first_label.at + timedelta(hours=1)})]
    )
    Path("in.csv").write_text(export_and_edit_csv(cli, {"decision": "reject"}), newline="")
    cli("labels", "import", "s", "in.csv")
    assert group_labels_by_case(read_labels(golden_set.location))[first_label.case].get_value("decision") == "rejected"


@pytest.mark.parametrize("invalid_fields", [{"at": "2027-01-02T09:30:00"}, {"kind": "case", "value": {"record": 1}}])
def test_corrupt_label_error_includes_line_number(golden_set, cli, invalid_fields):
    fields = add_label(golden_set, PROMPTS[0], "decision", "approved").model_dump(mode="json")
    with Path("golden_sets/s/labels.jsonl").open("a") as file:
        file.write(json.dumps(fields | {"id": "other"} | invalid_fields))
    assert "labels.jsonl:2 is corrupt" in cli("labels", "apply", "s").err


def test_erasure_covers_live_scores_flags_and_unpublished_cases(golden_set, cli, tmp_path):
    write_traces(tmp_path / "other.jsonl", [build_trace("clean", "A quiet wrong answer", 7)])
    erased_id, retained_id, day, store = f"{7:032x}", f"{8:032x}", date(2027, 1, 1), RunStore(".curation/store")
    cli("add", "s", "--trace", erased_id, "--source", "other.jsonl")
    ScoreStore(store.storage).add_scores(
        day,
        {f"{trace_id}/r": RunScores("a", trace_id, {}, {}, {}, True, 1, True) for trace_id in (erased_id, retained_id)},
    )
    record_findings(
        store.storage, [Finding(Alert("new_cluster", "a", "k", "t", f"See {erased_id}, {retained_id}."))], (), NOW
    )
    store.flag_traces("live_score", {erased_id: day, retained_id: day})
    assert json.loads(cli("forget", "--trace", erased_id, "--json").out)["still_held_by"] == [
        "golden_sets/s/labels.jsonl"
    ]
    workspace_bytes = b"".join(path.read_bytes() for path in Path(".curation").rglob("*") if path.is_file())
    assert erased_id.encode() not in workspace_bytes and workspace_bytes.count(retained_id.encode()) == 4


def test_case_without_stored_run_is_erased_by_user_id_or_listed_if_id_is_redacted(tmp_path, cli):
    Path("curation.toml").write_text('[privacy]\nuser_field = "account"')
    users = [("u-17", "Charter a zeppelin"), ("jo@mail.net", "My suitcase was lost"), ("u-18", "A vegan meal")]
    mine_golden_set(
        write_traces(tmp_path / "t.jsonl", [make_user_trace(*user, number) for number, user in enumerate(users, 1)]),
        name="s",
    )
    (tmp_path / "t.jsonl").unlink()
    result = json.loads(cli("forget", "--user", "u-17", "--user", "jo@mail.net", "--json").out)
    assert (result["traces"], result["undecided"]) == (1, [f"{2:032x}"])
    assert get_prompts(load_set("s")) == {"My suitcase was lost", "A vegan meal"}


def test_erasure_lists_version_where_run_is_only_a_cluster_member(tmp_path, cli):
    write_traces(tmp_path / "t.jsonl", [build_trace("tool_crash", "My suitcase was lost", number) for number in (1, 2)])
    [case] = mine_golden_set("t.jsonl", name="s").records
    [member_trace_id] = {f"{1:032x}", f"{2:032x}"} - {case.metadata.trace_id}
    assert json.loads(cli("forget", "--trace", member_trace_id, "--json").out)["still_held_by"] == ["golden_sets/s/v1"]


def test_csv_row_for_case_missing_from_latest_version_is_an_error(golden_set, cli, tmp_path):
    add_label(golden_set, PROMPTS[3], "note", "look again")
    Path("in.csv").write_text(export_and_edit_csv(cli, {"decision": "approve"}), newline="")
    later_traces = [build_trace("tool_model_retry", "Something else", 9)]
    mine_golden_set(write_traces(tmp_path / "later.jsonl", later_traces), name="s", size=1)
    assert "s@vN" in cli("labels", "import", "s", "in.csv").err
    assert "Added 1 label." in cli("labels", "import", "s@v1", "in.csv").out


@pytest.mark.parametrize("with_store", [True, False])
def test_add_accepts_a_dashed_uppercase_trace_id(golden_set, cli, tmp_path, with_store):
    write_traces(tmp_path / "more.jsonl", [build_trace("tool_crash", "Charter a zeppelin", 0xABCDEF)])
    if with_store:
        curation.ingest(["more.jsonl"])
    source_options = [] if with_store else ["--source", "more.jsonl"]
    assert cli("add", "s", "--trace", "00000000-0000-0000-0000-000000ABCDEF", *source_options).code == 0
    assert cli("labels", "apply", "s").code == 0 and "Charter a zeppelin" in get_prompts(load_set("s"))
