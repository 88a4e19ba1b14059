import pytest

from curation.traces.conventions.payloads import build_request_attributes


@pytest.mark.parametrize(
    ("outputs", "expected_texts"),
    [({"city": "Paris"}, ['{"city":"Paris"}']), ({"generations": [[]]}, []), ({"output": None}, []), (None, [])],
)
def test_arbitrary_output_is_a_message_unless_it_is_an_empty_response(outputs, expected_texts):
    attributes = build_request_attributes("Hi", outputs, model=None, tools=None, usage=None, cost_usd=None)
    assert [message["parts"][0]["content"] for message in attributes["gen_ai.output.messages"]] == expected_texts
