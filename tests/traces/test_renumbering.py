import pytest

from curation.traces.placeholders.renumbering import Renumbering

ALL_KINDS = {"address", "national_id", "birth_date"}


@pytest.mark.parametrize(
    ("original_text", "copied_text", "other_source", "expected"),
    [
        ("user1@example.com", "user2@example.com", "?to=user1%40example.com", "?to=user2%40example.com"),
        ("+12025550101", "+12025550102", {"phone": 12025550101}, {"phone": 12025550102}),
        ("899-99-0002", "899-99-0003", {"ssn": 899990002}, {"ssn": 899990003}),
        ("Alsample Bosample", "Bosample Alsample", "ALSAMPLE_bosample", "BOSAMPLE_alsample"),
        ("1 Example Street, 00001", "2 Example Street, 00002", "at\n1 Example Street", "at\n2 Example Street"),
        ("1911-01-13", "1911-01-14", "born 13 January 1911", "born 14 January 1911"),
        ("Ingrid, user1@example.com", "Alsample, user2@example.com", "user1@example.com", "user2@example.com"),
        ("Alsample, user1@example.com", "Ingrid, user2@example.com", "user1@example.com", "user2@example.com"),
    ],
)
def test_aligned_placeholder_is_translated_in_every_format(original_text, copied_text, other_source, expected):
    renumbering = Renumbering([original_text, other_source], copied_text, ALL_KINDS)
    renumbering.align(original_text, copied_text)
    assert renumbering.renumber(other_source) == expected


@pytest.mark.parametrize(
    ("placeholder", "expected"),
    [
        ("user1@example.com", "user2@example.com"),
        ("Alsample", "Bosample"),
        ("ZZ1 9ZZ", "ZZ2 9ZZ"),
        ("01/13/1911", "01/14/1911"),
        ("redacted-secret-1", "redacted-secret-2"),
    ],
)
def test_unaligned_placeholder_that_the_target_uses_gets_an_unused_number(placeholder, expected):
    assert Renumbering(placeholder, placeholder, ALL_KINDS).renumber([placeholder] * 2) == [expected] * 2


def test_ordinary_numbers_and_dates_are_unchanged():
    text = "Order 0042 of 2026-01-13, item 899123456"
    assert Renumbering(text, text, {"email"}).renumber(text) == text
