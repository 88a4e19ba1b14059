import csv
import uuid
from pathlib import Path

import pytest

from curation import load_set
from curation.review.session import ReviewSession, SaveLabelRequest
from curation.settings import load_settings
from tests.support.shared_runs import build_call, build_run, publish_runs


@pytest.fixture
def golden_set():
    return publish_runs([build_run(1, build_call("get_order", {"order_id": 1}))], [])


def save_label(session, golden_set, **fields):
    session.save_labels([SaveLabelRequest(id=uuid.uuid4().hex, case=golden_set.records[0].name, **fields)])


def apply_and_get_verdict(cli):
    assert cli("labels", "apply", "s").code == 0
    return load_set("s").records[0].metadata.reviewer_verdict


def test_verdict_follows_the_axis_labels_of_the_page_without_a_judge(golden_set, cli):
    session = ReviewSession(golden_set, load_settings(), "a tester")
    save_label(session, golden_set, kind="decision", value="approved")
    assert apply_and_get_verdict(cli) is None
    for axis, value, expected_verdict in [
        ("tool_arguments", "pass", None),
        ("task_completion", "pass", "correct"),
        ("tool_arguments", "fail", "incorrect"),
        ("tool_arguments", None, "correct"),
        ("task_completion", None, None),
    ]:
        save_label(session, golden_set, kind="axis", axis=axis, value=value)
        assert apply_and_get_verdict(cli) == expected_verdict


def test_verdict_follows_a_csv(golden_set, cli):
    assert cli("labels", "export", "s", "labels.csv").code == 0
    [row] = csv.DictReader(Path("labels.csv").read_text(encoding="utf-8-sig").splitlines())
    assert row["axis:task_completion"] == ""
    for cell, expected_verdict in [("yes", "correct"), ("no", "incorrect"), ("clear", None)]:
        Path("labels.csv").write_text(f"case,axis:task_completion\n{row['case']},{cell}\n")
        assert cli("labels", "import", "s", "labels.csv").code == 0
        assert apply_and_get_verdict(cli) == expected_verdict


def test_verdict_does_not_pass_to_another_run_of_the_same_request(golden_set, cli):
    session = ReviewSession(golden_set, load_settings(), "a tester")
    save_label(session, golden_set, kind="axis", axis="task_completion", value="pass")
    later_set = publish_runs([build_run(2, prompt=golden_set.records[0].inputs.prompt)], [])
    assert later_set.records[0].name == golden_set.records[0].name and apply_and_get_verdict(cli) is None
    session = ReviewSession(later_set, load_settings(), "a tester")
    assert "axis:task_completion" not in session.get_changes(0)["cases"][0]["labels"]
    save_label(session, later_set, kind="axis", axis="task_completion", value="pass")
    assert apply_and_get_verdict(cli) == "correct"
