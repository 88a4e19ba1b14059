import pytest

from curation.report.gate.diff import Difference, diff_calls, diff_fields, diff_values


def build_call(name, **arguments):
    return {"name": name, "arguments": arguments}


def test_nested_values_differ_by_path():
    expected = {"padding": "x" * 5000, "items": [{"price": 1}, {"price": 2}], "coupon": None}
    actual = {"padding": "x" * 5000, "items": [{"price": 1}, {"price": 3}], "is_gift": True}
    assert diff_values(expected, actual) == [
        Difference("items[1].price", "2", "3"),
        Difference("coupon", "null", "(missing)"),
        Difference("is_gift", "(missing)", "true"),
    ]


def test_inserted_list_item_is_one_difference():
    assert diff_values([1, 2, 3, 4], [1, 9, 2, 3, 4]) == [Difference("[1]", "(missing)", "9")]


@pytest.mark.parametrize("suffix", ["", " tail" * 500])
def test_long_text_is_cut_around_the_first_difference(suffix):
    prefix = 'A "quoted"\nline. ' * 2000
    (difference,) = diff_values(f"{prefix}on Friday{suffix}", f"{prefix}on Sunday{suffix}")
    assert "on Friday" in difference.expected and "on Sunday" in difference.actual
    assert difference.expected.startswith("…") and len(difference.expected) < 310


@pytest.mark.parametrize(
    ("expected", "actual"), [("a b", "a\u00a0b"), ("a b", "a  b"), ("1", 1), (1, True), ("", None)]
)
def test_subtle_differences_are_visible_in_ascii(expected, actual):
    (difference,) = diff_values(expected, actual)
    assert difference.expected != difference.actual and difference.actual.isascii()


def test_free_text_and_number_spelling_are_not_differences():
    expected, actual = {"note": "<free text>", "total": 40, "count": 1}, {"total": "40.0", "count": 2}
    assert diff_fields(expected, actual) == [Difference("count", "1", "2")]


def test_calls_are_paired_with_the_closest_call_of_their_tool():
    expected = [
        build_call("refund", order="A", amount=1),
        build_call("refund", order="B", amount=2),
        build_call("close"),
    ]
    actual = [build_call("notify", to="B"), build_call("refund", order="B", amount=20), expected[0]]
    assert diff_calls(expected, actual) == [
        Difference("refund[1].amount", "2", "20"),
        Difference("missing call of close", "{}", "(missing)"),
        Difference("extra call of notify", "(missing)", '{"to": "B"}'),
    ]


def test_order_of_calls_is_reported_if_nothing_else_differs():
    calls = [build_call("cancel"), build_call("book")]
    assert diff_calls(calls, calls[::-1]) == [Difference("order of calls, at call 1", '{"cancel": {}}', '{"book": {}}')]


@pytest.mark.parametrize("expected", ["ann.lee@gmail.com", "user1@example.com"])
def test_redaction_does_not_hide_a_difference(expected):
    differences = diff_values({"to": expected}, {"to": "bob.ray@gmail.com"})
    assert len(differences) == 1 and "gmail" not in repr(differences)
