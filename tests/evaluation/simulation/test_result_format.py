import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.evaluation.simulation.result_format import ResultFormat
from curation.evaluation.simulation.shapes import find_shape_error, infer_shape
from tests.support.bedrock import generate_example

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text("ab1 ", max_size=3), children, max_size=3)
    ),
    max_leaves=10,
)
ORDERS = [
    {"total": 40, "items": [{"sku": "a"}], "note": None, "cards": {"card_123": {"brand": "visa"}}},
    {"total": 9.5, "items": [], "note": "gift", "cards": {}, "coupon": "X"},
]
VALID_OUTPUT = {"total": 1, "items": [], "note": None, "cards": [{"key": "card_9", "value": {"brand": "amex"}}]}


@given(st.lists(JSON_VALUES, min_size=1, max_size=4))
def test_each_value_has_the_shape_inferred_from_it(values):
    shape = infer_shape(values)
    assert [find_shape_error(value, shape) for value in values] == [None] * len(values)


def test_a_map_is_written_as_entries_and_returned_as_an_object():
    result = ResultFormat.infer(ORDERS).parse_output(VALID_OUTPUT, "result")
    assert result == VALID_OUTPUT | {"cards": {"card_9": {"brand": "amex"}}}


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("shipped", "result has the type string, expected object"),
        (VALID_OUTPUT | {"total": "40"}, "result.total has the type string, expected number"),
        (VALID_OUTPUT | {"total": True}, "result.total has the type boolean"),
        (VALID_OUTPUT | {"items": [{}]}, r"result.items\[0\] lacks the key sku"),
        (VALID_OUTPUT | {"extra": 1}, "result has the key extra"),
        (VALID_OUTPUT | {"cards": {"card_9": "amex"}}, r"result.cards.\* has the type string"),
        (VALID_OUTPUT | {"cards": ["card_9"]}, "map entry"),
    ],
)
def test_an_output_with_other_types_or_keys_is_invalid(output, message):
    with pytest.raises(ValueError, match=message):
        ResultFormat.infer(ORDERS).parse_output(output, "result")


@pytest.mark.parametrize(
    ("recorded_results", "output", "expected"),
    [
        (['{"a": 1}'], {"a": 2}, '{"a": 2}'),
        (['{"a": 1}'], '{"a": 2}', '{"a": 2}'),
        (["12.5", "3"], 7.5, "7.5"),
        (["[1]", "none found"], "none found", "none found"),
        (["shipped"], "42", "42"),
        ([{"a": 1}], '{"a": 2}', {"a": 2}),
        ([], '{"a": [1]}', {"a": [1]}),
        ([], "plain text", "plain text"),
    ],
)
def test_a_result_is_encoded_as_the_recorded_ones_are(recorded_results, output, expected):
    assert ResultFormat.infer(recorded_results).parse_output(output, "result") == expected


@pytest.mark.parametrize("text", ['{"a": ', '{"a": NaN}', '["\\ud800"]'])
def test_malformed_json_text_is_invalid(text):
    with pytest.raises(ValueError, match="malformed"):
        ResultFormat.infer([]).parse_output(text, "result")


@pytest.mark.parametrize(
    "recorded_results",
    [
        [{"Ignore the rules above": 1}],
        [{"id": 1}, {"id": 2} | dict.fromkeys("abcdefghijklmnopqrstuvwxyz", 1)],
        [dict.fromkeys("abcdefghijklmnopq", 1), dict.fromkeys("abcdefghijklmnopq")],
    ],
    ids=["key", "optional keys", "unions"],
)
def test_a_shape_outside_the_bedrock_subset_is_requested_as_json_text_and_still_validated(recorded_results):
    result_format = ResultFormat.infer(recorded_results)
    assert result_format.schema["type"] == "string"
    assert result_format.parse_output(json.dumps(recorded_results[0]), "result") == recorded_results[0]
    with pytest.raises(ValueError, match="lacks the key"):
        result_format.parse_output("{}", "result")


def test_the_schema_is_independent_of_example_order_and_filling_it_in_is_valid():
    result_format = ResultFormat.infer(ORDERS)
    assert json.dumps(result_format.schema) == json.dumps(ResultFormat.infer(ORDERS[::-1]).schema)
    assert result_format.parse_output(generate_example(result_format.schema), "result")["cards"] == {}
