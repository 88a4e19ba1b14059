import json
import time
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.privacy.detection.entities import PiiEntity
from curation.privacy.entity_replacement import EntityReplacer
from curation.privacy.redaction import RedactionOptions, redact_run, redact_value
from curation.privacy.token_index import TokenIndex, may_contain_keys, split_tokens
from curation.traces.placeholders.renumbering import collect_placeholders
from curation.traces.run import ToolCall, ToolDefinition
from tests.support.redaction import build_redacted_run, make_run


@pytest.mark.parametrize(
    ("type", "value", "original_text", "expected_text"),
    [
        ("name", "priya raman", "im priya raman, ask raman", "im alsample bosample, ask bosample"),
        ("name", "王伟", "我是王伟，请退款", "我是Alsample，请退款"),  # noqa: RUF001
        ("name", "Иван Петров", "это иван петров", "это alsample bosample"),
        ("name", "राहुल शर्मा", "मैं राहुल शर्मा हूँ", "मैं Alsample Bosample हूँ"),
        ("name", "محمد علي", "أنا محمد علي", "أنا Alsample Bosample"),
        ("street", "ul. długa 5/3, kraków", "to ul. długa 5/3, kraków pls", "to 1 Example Street pls"),
        ("street", "北京市朝阳区建国路88号", "寄到北京市朝阳区建国路88号吧", "寄到1 Example Street吧"),
        ("phone", "612 345 678", "612 345 678 or +34612345678", "+12025550101 or +12025550101"),
        ("secret", "!blue falcon$", "try !blue falcon$ on a blue falcon", "try redacted-secret-1 on a blue falcon"),
    ],
)
def test_entity_and_its_repeats_are_replaced(type, value, original_text, expected_text):
    assert EntityReplacer([PiiEntity(type, value)]).replace_entities(original_text) == expected_text


def test_words_of_a_name_are_preserved_in_other_values():
    other_values = {
        "timezone": "Europe/London",
        "tenant": "london-labs",
        "city": "London",
        "note": "A hotel in London, see https://london.example.org/jack and /srv/london/a.txt",
    }
    replacer = EntityReplacer([PiiEntity("name", "Jack London")])
    assert replacer.replace_entities(["Jack London called. Tell Mr London.", {"surname": "London"}, other_values]) == [
        "Alsample Bosample called. Tell Mr Bosample.",
        {"surname": "Bosample"},
        other_values,
    ]


def test_full_address_reuses_the_placeholders_of_its_parts():
    address = "12 Elm Road, Leeds LS1 4AB"
    entities = [PiiEntity("street", address), PiiEntity("street", "12 Elm Road"), PiiEntity("postcode", "LS1 4AB")]
    assert EntityReplacer(entities).replace_entities([address, {"street": "12 elm rd", "zip": "LS14AB"}]) == [
        "1 Example Street, ZZ1 9ZZ",
        {"street": "1 Example Street", "zip": "ZZ1 9ZZ"},
    ]


def test_tool_definitions_and_enum_values_are_preserved():
    parameters = {"properties": {"target": {"enum": ["Jenkins", "ops@corp.net"]}}}
    tools = (ToolDefinition("restart", "Restarts Jenkins, then notifies ops@corp.net", parameters),)
    calls = [ToolCall("restart", {"target": target}) for target in ("Jenkins", "ops@corp.net")]
    run = build_redacted_run(
        prompt="Restart Jenkins for Tom Jenkins", tools=tools, tool_calls=calls, output={"full_name": "Tom Jenkins"}
    )
    assert (run.prompt, run.tools, run.tool_calls) == ("Restart Jenkins for Alsample Bosample", tools, calls)


@pytest.mark.parametrize("birth_date", ["2025-12-30", "2024-03-11", "2021-04-09", "2008-03-09", "1961-03-11"])
def test_birth_date_placeholder_preserves_age(birth_date):
    started_at = datetime(2026, 3, 10, tzinfo=UTC)
    placeholder = build_redacted_run(output={"dob": birth_date}, started_at=started_at).output["dob"]
    days = map(date.fromisoformat, (birth_date, placeholder))
    original_age, redacted_age = (2026 - day.year - ((day.month, day.day) > (3, 10)) for day in days)
    assert placeholder != birth_date
    assert redacted_age == original_age
    assert collect_placeholders([placeholder, birth_date, "1911-02-03"]) == {placeholder, "1911-02-03"}


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("password: {}", "Blue&Falcon771"),
        ("i changed my password to {} yesterday", "N3wHorizon$"),
        ("i tried password {} twice", "Kestr3l2024"),
        ("pass: {}", "qwErty9912"),
        ("Mein Passwort ist {}", "Sommer2026!"),
        ("my password is {} ok", "Tr0ub4dor;x9"),
        ("password: {}, thanks", "(grün<7>,x[1]y"),
        ("curl -u admin:{} fails", "Wq7rT2pLx9"),
        ("Cookie: sessionid={}", "k2j4h6g8f0d1s3a5q7w9e1r3"),
    ],
)
def test_labeled_secret_is_replaced_whole(template, secret):
    assert build_redacted_run(prompt=template.format(secret)).prompt == template.format("redacted-secret-1")


def test_labeled_iban_and_card_are_replaced_despite_wrong_check_digits():
    run = build_redacted_run(
        prompt="IBAN GB29 NWBK 6016 1331 9268 18 or card 3782 822463 10006", output={"iban": "GB29NWBK60161331926818"}
    )
    assert run.prompt == "IBAN GB46WEST12345600000001 or card 4242424200000018"
    assert run.output == {"iban": "GB46WEST12345600000001"}


def test_card_after_order_label_is_replaced_in_a_payment_request():
    assert build_redacted_run(prompt="pay for my order 4539148803436467").prompt == "pay for my order 4242424200000018"


def test_customer_list_is_redacted_in_linear_time():
    durations = []
    for row_count in (300, 3000):
        names = ["".join(chr(97 + int(digit)) for digit in str(10000 + index)).title() for index in range(row_count)]
        rows = [
            {"last_name": name, "zip": str(10000 + index), "address1": f"{index + 1} {name} Street"}
            for index, name in enumerate(names)
        ]
        start_time = time.process_time()
        run = redact_run(make_run(tool_calls=[ToolCall("list", {}, result=json.dumps(rows))]), RedactionOptions())
        durations.append(time.process_time() - start_time)
        assert run.redactions == {"name": row_count, "address": 2 * row_count}
    assert durations[1] < 30 * durations[0]


@pytest.mark.parametrize("password", ["Monkey1", "MySecret1", "anna.maria7", "Tiger(2024", "Summer[99"])
@pytest.mark.parametrize("label", ["password: ", "my password is "])
def test_labeled_password_that_resembles_code_is_redacted(label, password):
    assert redact_value(label + password, RedactionOptions()) == f"{label}redacted-secret-1"


@given(st.lists(st.sampled_from([*"aAbZ1 _-.\\n\u2019•éÉß\uff21İ山\u0301", "Ann", "ann", "%20"])), st.data())
def test_key_search_never_rules_out_a_text_that_contains_a_value(fragments, data):
    text = "".join(fragments)
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(text))] * 2)))
    index = TokenIndex()
    index.add_value(data.draw(st.sampled_from([str, str.upper, str.casefold]))(text[start:end]))
    assert may_contain_keys(text, index.first_keys) or not list(index.find_matches(split_tokens(text)))


def test_key_search_rules_out_a_text_without_the_value():
    assert not may_contain_keys("It\u2019s on its way • thanks", {"ann"})
