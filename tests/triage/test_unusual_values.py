from datetime import timedelta

import pytest

from curation.traces.run import Message, Part, ToolCall
from curation.triage.ranking import add_risks
from tests.support.suspects import MONDAY, SUNDAY_DATE, build_correct_runs, build_run
from tests.support.triage import build_table

LATER_SUNDAY_DATE = "2026-03-15"
ORDER = {"items": [{"product": "kettle", "price": 30}, {"product": "lamp", "price": 45}], "total": 75}


def build_write(number, prompt, **arguments):
    calls = [
        ToolCall("get_order", {"order_id": f"O-{1000 + number}"}, result=ORDER, status="ok"),
        ToolCall("update_order", arguments, result="Done", status="ok"),
    ]
    return build_run(number, prompt=f"{prompt}, order O-{1000 + number}", tool_calls=calls)


def build_usual_writes():
    runs = []
    for number in range(0, 36, 3):
        item, size = ORDER["items"][number % 2], ["small", "large"][number % 2]
        runs += [
            build_write(number, f"Refund the {item['product']}", amount=item["price"]),
            build_write(number + 1, f"Make it {size}", size=size),
            build_write(number + 2, f"Send {2 + number % 2} boxes", count=2 + number % 2),
        ]
    return runs


def list_suspect_causes(runs):
    causes = add_risks(build_table(runs)).filter("is_suspect")["risk_cause"]
    return [(cause["kind"], cause["field"]) for cause in causes]


@pytest.mark.parametrize(
    ("prompt", "field", "value"),
    [
        ("Refund the kettle", "amount", 75),
        ("Refund the kettle", "amount", 45),
        ("Make it large", "size", "small"),
        ("Send 3 boxes", "count", 7),
    ],
)
def test_value_that_the_request_does_not_refer_to_is_a_suspect(prompt, field, value):
    runs = [*build_usual_writes(), build_write(99, prompt, **{field: value})]
    assert list_suspect_causes(runs) == [("unusual_value", field)]
    assert list_suspect_causes(runs[-10:]) == []  # too few runs for a consensus


def test_request_that_asks_for_another_value_is_not_a_suspect():
    history = [Message("assistant", [Part("text", "Only small is in stock.")])]
    agreed_run = build_write(90, "Make it large", size="small")
    agreed_run.history = history
    runs = [
        agreed_run,
        build_write(91, "Refund the kettle, lamp", amount=75),
        build_write(92, "Refund the kettle and everything else", amount=75),
        build_write(93, "Anything but large", size="small"),
        build_write(94, "Send two boxes", count=2),
        build_write(95, "Refund the 2 kettle", amount=60),
    ]
    assert list_suspect_causes(build_usual_writes() + runs) == []


def test_word_that_explains_the_difference_removes_the_reason():
    runs = [build_write(number, "Refund the kettle order in full", amount=75) for number in range(90, 93)]
    reasons = add_risks(build_table(build_usual_writes() + runs))["risk_reasons"].explode().drop_nulls()
    assert not reasons.str.contains("wrote another").any()


def test_date_in_a_later_week_than_usual_is_a_suspect():
    runs = [*build_correct_runs(range(12)), build_run(99, LATER_SUNDAY_DATE)]
    assert list_suspect_causes(runs) == [("unusual_week", "day")]


def test_later_week_is_not_a_suspect_if_it_is_usual_or_explained():
    runs = build_correct_runs(range(12))
    runs += [
        build_run(n, LATER_SUNDAY_DATE, prompt=f"Please deliver order O-{1000 + n} next Sunday") for n in range(20, 32)
    ]
    runs.append(build_run(40, LATER_SUNDAY_DATE, started_at=MONDAY + timedelta(weeks=1)))
    runs.append(build_run(41, LATER_SUNDAY_DATE, prompt="Please deliver order O-1041 on Sunday 15"))
    runs.append(postponed_run := build_run(42, LATER_SUNDAY_DATE))
    postponed_run.tool_calls.insert(0, ToolCall("get_slots", {"day": SUNDAY_DATE}, result=[], status="ok"))
    assert list_suspect_causes(runs) == []
