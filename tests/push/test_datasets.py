import json
from dataclasses import replace

import polars as pl
import pytest

from curation import CaseInputs, CaseMetadata, CurationError, GoldenSet, load_set, push_dataset
from curation.sets.cases import CaseRecord, Recording
from curation.sets.labels import Label, append_labels
from curation.sets.manifest import Manifest
from curation.sets.publish import publish_version
from curation.sets.repository import SetRepository
from curation.sets.tables import MEMBERS_SCHEMA, Draft
from curation.store.set_tombstones import append_set_tombstones
from tests.support.base_install import PIPELINE_MODULES, run_cli_without_modules
from tests.support.paths import ROOT
from tests.support.push_services import WritableLangfuse, WritableLogfire, run_writable_service
from tests.support.traffic import NOW


@pytest.fixture(params=[WritableLogfire, WritableLangfuse])
def service(request, monkeypatch):
    with run_writable_service(request.param(), monkeypatch) as service:
        yield service


def publish_cases(expected_outputs):
    """Publish the set `s` with one case for each name in `expected_outputs`. Its prompt is its name."""
    records = [
        CaseRecord(
            name=name,
            inputs=CaseInputs(prompt=name),
            metadata=CaseMetadata(trace_id=name.encode().hex().zfill(32), run_id="1", stratum="failure", represents=1),
            expected_output=expected_output,
        )
        for name, expected_output in expected_outputs.items()
    ]
    recordings = {name: Recording(case=name) for name in expected_outputs}
    golden_set = GoldenSet(Manifest(name="s", agent="s", created_at=NOW), records, recordings)
    draft = Draft(golden_set, pl.DataFrame(schema=MEMBERS_SCHEMA))
    return publish_version(SetRepository("golden_sets"), "s", lambda _: draft, lambda *_: "")[0]


def get_expected_outputs(service):
    return {inputs["prompt"]: expected_output for inputs, expected_output, _ in service.list_cases()}


def get_counts(result):
    return result.created, result.updated, result.deleted, result.unchanged


def test_a_mined_set_arrives_unmodified_and_a_second_push_writes_nothing(service, monkeypatch):
    monkeypatch.setattr("curation.push.langfuse.ITEM_PAGE_SIZE", 7)
    golden_set = load_set("booking", out=ROOT / "golden_sets")
    assert get_counts(push_dataset(golden_set, to=service.name)) == (len(golden_set.records), 0, 0, 0)
    for record, (inputs, _, metadata) in zip(golden_set.records, service.list_cases(), strict=True):
        assert CaseInputs(**inputs) == record.inputs
        assert CaseMetadata(**{key: value for key, value in metadata.items() if key != "curation"}) == record.metadata
    service.writes.clear()
    assert get_counts(push_dataset(golden_set, to=service.name)) == (0, 0, 0, len(golden_set.records))
    assert not service.writes


def test_a_new_version_changes_only_pushed_items(service):
    push_dataset(publish_cases({"a": 1, "b": 2, "c": 3, "d": 4}), to=service.name)
    service.add_item("manual", None)
    service.add_item("copy", service.list_cases()[2][2])
    service.add_item("other", {"curation": {"set": "other", "case": "other"}})
    publish_cases({"a": 1, "b": 5, "d": None, "e": 6})
    service.writes.clear()
    assert get_counts(push_dataset("s", to=service.name, dry_run=True)) == (1, 2, 1, 1) and not service.writes
    assert get_counts(push_dataset("s", to=service.name)) == (1, 2, 1, 1)
    foreign_items = dict.fromkeys(["manual", "copy", "other"])
    assert get_expected_outputs(service) == {"a": 1, "b": 5, "d": None, "e": 6} | foreign_items
    assert "s@v2" in service.datasets["s"]["description"]


def test_rejected_and_erased_cases_are_deleted_even_from_a_pinned_version(service):
    golden_set = publish_cases({"a": 1, "b": 2, "c": 3})
    push_dataset("s", to=service.name)
    append_labels("golden_sets/s", [Label(case="a", kind="decision", value="rejected", by="test", at=NOW)])
    erased_ids = [golden_set.records[1].metadata.trace_id]
    append_set_tombstones("golden_sets", ["s"], None, traces=erased_ids, users=[], user_traces=[])
    result = push_dataset("golden_sets/s/v1", to=service.name)
    assert (result.deleted, result.skipped, get_expected_outputs(service)) == (2, 2, {"c": 3})


def test_content_is_redacted_again(service):
    golden_set = publish_cases({"a": None})
    update = {"inputs": CaseInputs(prompt="Mail jo.kim@acme-corp.com"), "expected_output": "jo.kim@acme-corp.com"}
    push_dataset(replace(golden_set, records=[golden_set.records[0].model_copy(update=update)]), to=service.name)
    [(inputs, expected_output, _)] = service.list_cases()
    assert "jo.kim" not in repr(service.requests) and inputs["prompt"] == f"Mail {expected_output}"


def test_a_rejected_case_is_reported_and_the_others_are_sent(service, cli):
    publish_cases({"a": 1, "b": "invalid", "c": 3})
    service.is_rejected = lambda text: "invalid" in text
    result = cli("push", "dataset", "s", "--to", service.name)
    assert result.code == 1 and "2 created" in result.out and result.err.endswith("Schema violation\n  b\n")
    service.is_rejected = lambda text: False
    result = cli("push", "dataset", "s", "--to", service.name, "--json")
    assert result.code == 0 and json.loads(result.out)["created"] == 1


def test_throttling_is_retried_and_an_outage_lists_the_remaining_changes(service):
    service.override_write = lambda write_number: write_number == 2 and (429, {}, {"retry-after": 7})
    assert push_dataset(publish_cases({"a": 1, "b": 2}), to=service.name).is_complete and service.delays == [7]
    service.override_write = lambda write_number: (503, {}, {})
    result = push_dataset(publish_cases({"b": 3, "c": 4}), to=service.name)
    assert [item.name for item in result.unsent] == ["a", "b", "c"] and get_counts(result) == (0, 0, 0, 0)
    assert result.unsent[0].reason.startswith("Not deleted") and "s@v1" in service.datasets["s"]["description"]


def test_a_foreign_logfire_case_with_the_same_name_is_not_overwritten(monkeypatch):
    with run_writable_service(WritableLogfire(), monkeypatch) as service:
        service.datasets["s"] = {"id": "0" * 32, "name": "s", "description": "Custom"}
        service.add_item("a", None)
        result = push_dataset(publish_cases({"a": 1, "b": 2}), to="logfire")
    assert [item.name for item in result.unsent] == ["a"] and get_expected_outputs(service) == {"a": None, "b": 2}
    assert service.datasets["s"]["description"] == "Custom"


def test_one_set_can_be_pushed_to_two_langfuse_datasets(monkeypatch):
    golden_set = publish_cases({"a": 1})
    with run_writable_service(WritableLangfuse(), monkeypatch):
        assert [push_dataset(golden_set, to="langfuse", name=name).created for name in ("x", "y")] == [1, 1]


def test_invalid_input_and_responses_raise_errors_without_credentials(service, monkeypatch):
    publish_cases({"a": 1})
    with pytest.raises(CurationError, match="Invalid dataset name"):
        push_dataset("s", to=service.name, name="s@v1")
    for response, message in [
        ((200, b"<html>", {}), "unexpected response"),
        ((307, {}, {"location": "/"}), "Redirect"),
    ]:
        service.override_response = lambda request_number, response=response: response
        with pytest.raises(CurationError, match=message):
            push_dataset("s", to=service.name)
    variable = {"logfire": "LOGFIRE_API_KEY", "langfuse": "LANGFUSE_SECRET_KEY"}[service.name]
    for key in ("incorrect", ""):
        monkeypatch.setenv(variable, key)
        with pytest.raises(CurationError, match=variable) as error:
            push_dataset("s", to=service.name)
        assert "incorrect" not in str(error.value)


def test_the_extra_is_required_and_the_pipeline_extra_is_not(service):
    publish_cases({"a": 1})
    arguments = "push", "dataset", "s", "--to", service.name
    result = run_cli_without_modules([service.name, "httpx"], *arguments)
    assert result.returncode == 2 and f'pip install ".[{service.name}]"' in result.stderr
    assert "1 created" in run_cli_without_modules([*PIPELINE_MODULES, "regex", "babel"], *arguments).stdout


def test_denied_access_raises_error_only_before_the_first_change(service):
    push_dataset(publish_cases({"a": 1, "b": 2}), to=service.name)
    service.writes.clear()
    service.override_write = lambda write_number: write_number > 1 and (403, {}, {})
    result = push_dataset(publish_cases({"c": 3}), to=service.name)
    assert result.deleted == 1 and [item.name for item in result.unsent] == ["b", "c"]
    with pytest.raises(CurationError, match="may read and write"):
        push_dataset("s", to=service.name)
