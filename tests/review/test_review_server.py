import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.review.forms import format_form_value, parse_form_value
from curation.review.priority import rank_cases
from curation.review.server import MAX_BODY_BYTES
from curation.sets.labels import Label, append_labels, group_labels_by_case, read_labels
from tests.support.review import NOW, SET_DIRECTORY, make_case, publish_cases, run_server, send_request


@pytest.fixture
def golden_set():
    return publish_cases([make_case("a", "A window seat"), make_case("b", "A vegan meal")])


@pytest.fixture
def server(golden_set):
    with run_server(golden_set) as server:
        yield server


def format_id(number):
    return f"{number:032x}"


def make_action_request(number=1, **fields):
    return {"labels": [{"id": format_id(number), "case": "a", "kind": "decision", "value": "approved"} | fields]}


def save_label(server, number, **fields):
    """Return the conflicts, and the resulting value of the label."""
    status, body = send_request(server, "/labels", make_action_request(number, **fields))
    assert status == 200
    value = group_labels_by_case(read_labels(SET_DIRECTORY))["a"].get_value(fields.get("kind", "decision"))
    return list(json.loads(body)["conflicts"]), value


def test_stale_label_conflicts_even_if_the_value_has_returned(server):
    for number, value in enumerate(["approved", "rejected", "approved"], 1):
        save_label(server, number, value=value)
    assert save_label(server, 4, value=None, base_id=format_id(1)) == (["a"], "approved")
    assert save_label(server, 5, value="approved", base_id="") == ([], "approved")
    assert save_label(server, 6, value=None, base_id=format_id(5)) == ([], None)


def test_output_edits_conflict_and_revert_by_field(server):
    output = {"kind": "expected_output", "base_id": ""}
    save_label(server, 1, value={"seats": "3"}, **output)
    assert save_label(server, 2, value={"ticket": "7"}, **output) == ([], {"seats": 3, "ticket": 7})
    assert save_label(server, 3, value={"seats": "4"}, **output) == (["a"], {"seats": 3, "ticket": 7})
    assert save_label(server, 4, reverts=format_id(1), **output) == ([], {"ticket": 7})
    save_label(server, 5, kind="expected_output", value={"ticket": "8"})
    assert save_label(server, 6, reverts=format_id(2), **output) == (["a"], {"ticket": 8})
    assert save_label(server, 7, reverts=format_id(99), **output) == ([], {"ticket": 8})


def test_conflict_skips_every_label_of_its_case_and_no_other_case(server):
    save_label(server, 1, value="rejected")
    changes = [{}, {"kind": "axis", "axis": "task_completion", "value": "pass"}, {"case": "b"}]
    labels = [
        make_action_request(number, base_id="", **fields)["labels"][0] for number, fields in enumerate(changes, 2)
    ]
    for _ in range(2):
        assert list(json.loads(send_request(server, "/labels", {"labels": labels})[1])["conflicts"]) == ["a"]
    assert [(label.case, label.value) for label in read_labels(SET_DIRECTORY)] == [("a", "rejected"), ("b", "approved")]


def test_priority_alternates_groups_and_prefers_cases_without_a_reference():
    metadata_by_name = {
        "retry-rated": {"user_verdict": "correct"},
        "retry-rare": {},
        "retry-common": {"represents": 500},
        "control": {"stratum": "control"},
        "suspect": {"stratum": "suspect"},
    }
    cases = [make_case(name, name, **metadata)[0] for name, metadata in metadata_by_name.items()]
    group_ids = {name: name.partition("-")[0] for name in metadata_by_name}
    expected_names = ["retry-common", "suspect", "control", "retry-rare", "retry-rated"]
    assert rank_cases(cases, group_ids, set(group_ids)) == expected_names


def test_unauthorized_cross_origin_and_invalid_requests_are_rejected(server):
    assert server.server_address[0] == "127.0.0.1"
    for status, headers in [
        (401, {"Authorization": None}),
        (401, {"Authorization": "Bearer wröng"}),
        (403, {"Host": f"example.test:{server.server_port}"}),
        (403, {"Origin": "http://example.test"}),
        (403, {"Origin": "null"}),
    ]:
        assert send_request(server, "/labels", make_action_request(), **headers)[0] == status
        assert send_request(server, "/changes", **headers)[0] == status
    assert send_request(server, "/changes", **{"Content-Length": str(MAX_BODY_BYTES + 1)})[0] == 413
    assert send_request(server, "/labels", make_action_request(), Origin=None)[0] == 403
    for invalid_fields in (
        {"case": "z"},
        {"kind": "case"},
        {"kind": "axis", "axis": "z", "value": "pass"},
        {"value": {"a": "b"}},
    ):
        assert send_request(server, "/labels", make_action_request(**invalid_fields))[0] == 422
    assert not read_labels(SET_DIRECTORY)


def test_unreachable_repository_warns_and_syncs_after_recovery(golden_set):
    Path(SET_DIRECTORY, "home.txt").write_text("home\n")
    Path("home").write_text("a file at the path of the directory")
    with run_server(golden_set) as server:
        server.session.sync_with_repository()
        status, response_body = send_request(server, "/labels", make_action_request())
        assert status == 200 and "Cannot sync labels to the set repository" in json.loads(response_body)["warning"]
        Path("home").unlink()
    assert [label.value for label in read_labels("home/s")] == ["approved"] and server.session.sync_warning is None


def test_label_overrides_label_with_future_timestamp(server):
    append_labels(
        SET_DIRECTORY, [Label(by="b", case="a", kind="decision", value="rejected", at=NOW.replace(year=2999))]
    )
    send_request(server, "/labels", make_action_request())
    assert group_labels_by_case(read_labels(SET_DIRECTORY))["a"].get_value("decision") == "approved"


SCALARS = st.one_of(st.booleans(), st.integers(), st.text(), st.sampled_from(["12", "null", "[EMAIL]", '"a"', " a"]))


@given(st.one_of(SCALARS, st.lists(SCALARS), st.dictionaries(st.text(), st.none() | SCALARS | st.lists(SCALARS))))
def test_expected_output_round_trips_through_form(output):
    assert repr(parse_form_value("expected_output", format_form_value("expected_output", output))) == repr(output)
