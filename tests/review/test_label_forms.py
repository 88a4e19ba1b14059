"""Validation, merging and initial values of expected outputs and calls, and the reversal of a rejection."""

import csv
import re
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Literal
from uuid import UUID

import pytest
from pydantic import AnyUrl, BaseModel, Field

from curation import CurationError, load_set
from curation.publishing.restoration import include_rejected_cases
from curation.review.case_forms import CaseForms
from curation.review.editing import apply_labels
from curation.review.forms import format_form_value, parse_form_value
from curation.review.labeling import make_label
from curation.review.schemas import find_label_error
from curation.sets.cases import RecordedCall, RecordedTool
from curation.sets.labels import Label, append_labels, group_labels_by_case, is_same_value, read_labels
from curation.settings import load_settings
from curation.store.set_tombstones import append_set_tombstones
from tests.support.browser import chromium_page  # noqa: F401
from tests.support.review import (
    SET_DIRECTORY,
    make_case,
    open_page,
    press_keys,
    publish_cases,
    run_server,
    wait_for_saved_labels,
)

expect = pytest.importorskip("playwright.sync_api").expect


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    born: date


class Booking(BaseModel):
    day: date | None
    price: float | None
    cabin: Literal["economy", "business"]
    code: str
    reply: str


class Details(Booking):
    at: datetime
    clock: time
    length: timedelta
    id: UUID
    link: AnyUrl
    email: str = Field(json_schema_extra={"format": "email"})
    seats: int = Field(ge=1)
    pets: list[Cat | Dog]


OUTPUT = {"day": "2027-01-05", "price": 38.0, "cabin": "economy", "code": "A1", "reply": "You are booked for today."}
ARGUMENTS = {"day": "2027-01-05", "price": 38.0, "reply": "The customer would like to fly early"}


@pytest.fixture
def golden_set():
    schema = Booking.model_json_schema()
    recording_fields = {
        "output_schema": schema,
        "tools": [RecordedTool(name="book", parameters=schema), RecordedTool(name="pay")],
        "calls": [RecordedCall(name="book", arguments=ARGUMENTS, status="ok")],
    }
    cases = [make_case(name, f"Request {name}", observed_output=OUTPUT, represents=7) for name in "ab"]
    return publish_cases([(case, recording.model_copy(update=recording_fields)) for case, recording in cases])


def import_row(cli, **cells):
    with Path("in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["case", *cells], ["a", *cells.values()]])
    return cli("labels", "import", "s", "in.csv")


def read_label(kind):
    return group_labels_by_case(read_labels(SET_DIRECTORY))["a"].get_value(kind)


def publish_decision(decision):
    append_labels(SET_DIRECTORY, [Label(by="a tester", case="a", kind="decision", value=decision)])
    return apply_labels(load_set("s"), load_settings(), now=datetime.now(UTC))[0]


@pytest.mark.parametrize(
    ("field", "valid_value", "invalid_value", "expected_message"),
    [
        ("day", "2027-01-05", "5 January", "day must be a date (such as 2027-01-05) or null."),
        ("day", None, "2027-13-45", "day must be a date"),
        ("day", "2028-02-29", "20270105", "day must be a date"),
        ("at", "2027-01-05T10:00:00", "2027-01-05", "at must be a date and time"),
        ("clock", "10:00:00+01:00", "25:00:00", "clock must be a time"),
        ("length", "P1DT2H", "2 hours", "length must be a duration"),
        ("id", str(UUID(int=5)), "12345", "id must be a UUID"),
        ("id", "redacted-secret-1", "user1@example.com", "id must be a UUID"),
        ("link", "https://example.com/a", "example page", "link must be a URL"),
        ("email", "user1@example.com", "user at example", "email must be an email address"),
        ("price", 38, "a lot", "price must be a number or null."),
        ("seats", 38.0, 0, "seats must be a whole number (at least 1)."),
        ("cabin", "economy", "first", 'cabin must be one of "economy", "business".'),
        ("pets", [{"lives": 9}], [{"kind": "dog", "born": "May"}], "pets[0].born must be a date"),
        ("pets", [], [3], "pets[0] must be a JSON object with any of kind, lives or"),
    ],
)
def test_error_names_the_field_and_its_allowed_values(field, valid_value, invalid_value, expected_message):
    schema = Details.model_json_schema()
    assert find_label_error({field: valid_value}, schema, "The output") is None
    assert find_label_error({field: invalid_value}, schema, "The output").startswith(expected_message)


def test_invalid_date_is_refused_by_make_label_and_import(golden_set, cli):
    with pytest.raises(CurationError, match="day must be a date"):
        make_label(
            golden_set, "a", "expected_output", {"day": "5 January"}, author="a", privacy=load_settings().privacy
        )
    assert "day must be a date" in " ".join(import_row(cli, expected_output='{"day": "2027-13-45"}').err.split())
    assert "book: day must be a date" in " ".join(import_row(cli, expected_tools='book {"day": "May"}').err.split())
    assert not read_labels(SET_DIRECTORY)


def test_numbers_are_compared_by_value(golden_set, cli):
    assert is_same_value({"a": [38]}, {"a": [38.0]}) and not is_same_value({"a": 1}, {"a": True})
    assert format_form_value("expected_output", {"a": 38.0, "b": 0.5}) == {"a": "38", "b": "0.5"}
    for price in ("38", "38.0"):
        assert import_row(cli, expected_output=f'{{"price": {price}}}').code == 0
    assert len(read_labels(SET_DIRECTORY)) == 1


def test_changed_fields_are_merged_and_parsed_by_type(golden_set):
    changes, current_value = {"code": "12", "price": "12", "cabin": ""}, {"day": None, "cabin": "economy"}
    value = parse_form_value(
        "expected_output", changes, recording=golden_set.recordings["a"], current_value=current_value
    )
    assert value == {"day": None, "code": "12", "price": 12}


def test_import_keeps_a_field_that_was_labeled_after_the_export(golden_set, cli):
    import_row(cli, expected_output='{"cabin": "economy"}')
    assert import_row(cli, expected_output='{"price": 5}', exported="t0").code == 0
    assert read_label("expected_output") == {"cabin": "economy", "price": 5}


@pytest.mark.parametrize(
    "cell",
    [
        'book {"price": 2}\npay',
        "book {\u201cprice\u201d: 2}, pay",
        '[{"name": "book", "arguments": {"price": 2}}, "pay"]',
    ],
)
def test_import_accepts_each_syntax_for_calls(golden_set, cli, cell):
    assert import_row(cli, expected_tools=cell).code == 0
    assert read_label("expected_tools") == [{"name": "book", "arguments": {"price": 2}}, {"name": "pay"}]


def test_observed_values_omit_free_text_at_any_depth(golden_set):
    case, forms = golden_set.records[0], CaseForms(golden_set, load_settings().eval)
    arguments = {"item": {"price": 2, "reply": "Hello"}, "lines": [{"reply": "Hello"}], "tags": []}
    calls = [RecordedCall(name="book", arguments=arguments, status="ok")]
    recording = golden_set.recordings["a"].model_copy(update={"calls": calls})
    assert (
        forms.describe_case(case, recording)["observed"]["expected_tools"] == 'book {"item": {"price": 2}, "tags": []}'
    )
    assert forms.get_structured_output(case, recording).keys() == {"day", "price", "cabin", "code"}


@pytest.mark.parametrize("decision", ["approved", None])
def test_reversed_rejection_restores_the_case(golden_set, decision):
    assert [case.name for case in publish_decision("rejected").records] == ["b"]
    restored_case = publish_decision(decision).records[0]
    assert (restored_case.name, restored_case.metadata.represents) == ("a", 7)
    assert restored_case.metadata.approved == bool(decision)


def test_rejected_case_is_exported_and_imported_unless_it_is_forgotten(golden_set, cli):
    publish_decision("rejected")
    cli("labels", "export", "s", "out.csv")
    assert "Request a" in Path("out.csv").read_text()
    import_row(cli, decision="approve")
    assert read_label("decision") == "approved"
    append_set_tombstones("golden_sets", ["s"], None, traces=["a"], users=[], user_traces=[])
    for reviewed_set in (include_rejected_cases(load_set("s"), load_settings()), publish_decision("approved")):
        assert [case.name for case in reviewed_set.records] == ["b"]


def test_editor_validates_merges_and_restores_in_the_browser(golden_set, page):
    with run_server(include_rejected_cases(publish_decision("rejected"), load_settings())) as server:
        tabs = page, page.context.browser.new_page()
        for tab in tabs:
            open_page(tab, server.url)
            tab.locator("#list").get_by_text("Request a").click()
            press_keys(tab, "x")
        editor, other_editor = (tab.locator("#editor") for tab in tabs)
        expect(editor.get_by_label("cabin")).to_have_accessible_description(re.compile('one of "economy", "business"'))
        for day in ("5 January", "2027-13-45"):
            editor.get_by_label("day").fill(day)
            editor.get_by_label("price").fill("a lot")
            with page.expect_response(lambda response: response.status == 422):
                press_keys(page, "Enter")
            expect(editor.get_by_role("alert")).to_have_text(re.compile("day must be a date.*price must be a number"))
        expect(editor.locator("[aria-invalid=true]")).to_have_count(2)
        editor.get_by_label("day").fill("2027-01-05")
        editor.get_by_label("price").fill("38")
        other_editor.get_by_label("cabin").fill("economy")
        for tab in tabs:
            press_keys(tab, "Enter")
            expect(tab.locator("#editor")).to_be_hidden()
        assert read_label("expected_output") == {"day": "2027-01-05", "price": 38, "cabin": "economy"}
        price_cells = page.locator("#output tr", has_text="price").locator("td:not(.differs)")
        expect(price_cells).to_have_text(["price", "38", "38"])

        press_keys(page, "T")
        expect(editor.locator("textarea")).to_have_value('book {"day": "2027-01-05", "price": 38}')
        expect(editor).to_contain_text("price: a number or null")
        press_keys(page, "Escape", "a")
        assert wait_for_saved_labels(page)["a"].get_value("decision") == "approved"
    restored_case = apply_labels(load_set("s"), load_settings(), now=datetime.now(UTC))[0].records[0]
    assert (restored_case.name, restored_case.expected_output["price"]) == ("a", 38)
