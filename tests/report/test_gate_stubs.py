from datetime import date, datetime
from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_evals import Case, Dataset

import curation
from curation.evaluation.results import RecordedTool, Trajectory, UnansweredCall
from curation.report.gate.stubs import build_stub_module
from tests.support.results import build_results


def load_stubs(results):
    source = build_stub_module(results).source
    exec(compile(source, "stubs.py", "exec"), namespace := {})
    return namespace["stubs"], source


def build_stopped_results(*calls, tools=()):
    results = build_results(a="E " * len(calls))
    for index, call in enumerate(calls):
        trajectory = Trajectory(ending="stopped", unanswered_call=call, tools=tools)
        results.trials[index] = results.trials[index].model_copy(update={"trajectory": trajectory})
    return results


def test_run_without_unanswered_calls_has_no_module():
    assert build_stub_module(build_results(a="P")) is None


def test_stub_answers_only_the_listed_calls():
    properties = {"order_id": {"type": "string"}, "reason": {"type": "string"}, "page": {"default": 1}}
    calls = [
        UnansweredCall(name="lookup", arguments={"order_id": "A1", "reason": reason}, example_result={"total": 4})
        for reason in ("It arrived broken", "The parcel was damaged")
    ]
    calls.append(UnansweredCall(name="lookup", arguments={"order_id": "B2"}))
    tools = [RecordedTool(name="lookup", parameters={"properties": properties})]
    stubs, source = load_stubs(build_stopped_results(*calls, tools=tools))
    assert stubs["lookup"](order_id="A1", reason="Reworded", page=1) == stubs["lookup"](order_id="A1") == {"total": 4}
    for arguments in ({"order_id": "A2"}, {"order_id": "A1", "page": 2}, {"order_id": "B2"}, {}):
        assert stubs["lookup"](**arguments) is curation.USE_RECORDING
    assert (source.count("TODO: edit"), source.count("TODO: replace")) == (1, 1)


def test_untrusted_names_and_values_stay_literals():
    text = 'x\'"""\n\\\x1b\ud800\u202e);raise SystemExit#'
    values = {text: [text], "limit": float("inf")}
    names = [text, "a-b", "a.b", "class"]
    stubs, source = load_stubs(
        build_stopped_results(
            *(UnansweredCall(name=name, arguments={"id": name}, example_result=values) for name in names)
        )
    )
    assert [stubs[name](id=name) for name in names] == [values] * 4
    assert source.replace("\n", "").isprintable()


def test_private_argument_is_hidden_and_matches_no_other_call():
    call = UnansweredCall(name="find", arguments={"email": "ann.lee@gmail.com"}, example_result="bob.ray@gmail.com")
    stubs, source = load_stubs(build_stopped_results(call))
    assert "gmail" not in source
    assert stubs["find"](email="user1@example.com") is curation.USE_RECORDING


class Cabin(Enum):
    ECONOMY = "economy"


class Leg(BaseModel):
    day: date
    seats: int = 1


def get_fare(legs: list[Leg], at: datetime, cabin: Cabin, budget: Decimal, tags: set[str], page: int = 1) -> str:
    raise AssertionError("The real tool ran")


def get_leg(leg: Leg) -> str:
    raise AssertionError("The real tool ran")


FARE_ARGUMENTS = {"at": "2027-03-01T10:00Z", "cabin": "economy", "budget": "9.90", "tags": ["b", "a"]}


@pytest.mark.parametrize(
    ("tool", "build_arguments"),
    [(get_fare, lambda day: {"legs": [{"day": day}], **FARE_ARGUMENTS}), (get_leg, lambda day: {"day": day})],
)
def test_filled_in_module_answers_validated_arguments_in_a_real_run(tool, build_arguments):
    def respond(messages, info):
        content = messages[-1].parts[-1].content
        is_first_request = len(messages) == 1
        return ModelResponse(
            [ToolCallPart(tool.__name__, build_arguments(content)) if is_first_request else TextPart(content)]
        )

    def evaluate_days(*days, stubs=None):
        dataset = Dataset(name="fares", cases=[Case(name=day, inputs=day) for day in days])
        return curation.evaluate(dataset, Agent(FunctionModel(respond), tools=[tool]), stubs=stubs).results

    source = build_stub_module(evaluate_days("2027-03-01")).source
    exec(source.replace("curation.USE_RECORDING  # TODO", "'99 EUR'  #"), namespace := {})
    trials = evaluate_days("2027-03-01", "2027-03-02", stubs=namespace["stubs"]).trials
    assert [(trial.trajectory.ending, trial.trajectory.output) for trial in trials] == [
        ("finished", "99 EUR"),
        ("stopped", None),
    ]
