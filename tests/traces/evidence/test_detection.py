import json
import time
from typing import get_args

import pytest

from curation.traces.evidence.descriptions import describe_evidence
from curation.traces.evidence.detection import find_evidence
from curation.traces.evidence.model import Evidence, EvidenceKind
from curation.traces.evidence.writes import list_write_calls
from curation.traces.formats.chat_log import read_chat
from curation.traces.run import Part, ToolDefinition
from curation.traces.tool_lexicon import infer_effect_from_name

FRIDAY, SATURDAY, SUNDAY, MONDAY = "2027-03-12", "2027-03-13", "2027-03-14", "2027-03-15"


def read_last_turn(*turns):
    """Each turn is a prompt, any number of (tool, arguments, result) calls, and an answer."""
    messages = []
    for prompt, *calls, answer in turns:
        messages.append({"role": "user", "content": prompt})
        for name, arguments, result in calls:
            call = {"id": str(len(messages)), "function": {"name": name, "arguments": json.dumps(arguments)}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            content = result if isinstance(result, str) else json.dumps(result)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
        messages.append({"role": "assistant", "content": answer if isinstance(answer, str) else json.dumps(answer)})
    return read_chat(json.dumps({"messages": messages}).encode(), "chat.jsonl")[-1]


def list_kinds(*turns):
    return [evidence.kind for evidence in find_evidence(read_last_turn(*turns))]


def list_booking_kinds(prompt, *days):
    return list_kinds((prompt, *(("book_room", {"day": day}, "ok") for day in days), "Here you go."))


@pytest.mark.parametrize(
    "prompt",
    [
        "Book a room on Sunday for 2",
        "room for sundy pls",
        "a room this sun",
        "I can't do Friday, book Sunday",
        "Sunday, not Friday",
        "Book Sunday instead",
        "Any day but Friday",
        "My flight was cancelled on Friday. Get me a room on Sunday",
        "Una habitación para el domingo por la mañana",
        "Ein Zimmer für Sonntagabend",
        "Une chambre dimanche",
        "Pokój na niedzielę",
        "Номер на воскресенье",
        "Huone sunnuntaiksi",
        "Pazar günü bir oda",
        "Đặt phòng vào Chủ nhật",
        "请订周日的房间",
        "日曜日に部屋を予約して",
        "일요일에 방 예약해 주세요",
        "احجز غرفة يوم الأحد",
        "रविवार को कमरा बुक करें",
    ],
)
def test_date_must_be_on_the_requested_weekday(prompt):
    assert list_booking_kinds(prompt, FRIDAY) == ["weekday_mismatch"]
    assert list_booking_kinds(prompt, SUNDAY) == []


@pytest.mark.parametrize(
    "prompt",
    [
        "Book Friday or Sunday",
        "I need it before Sunday",
        "Not on Sunday",
        "Sunday doesn't work",
        "I called on Sunday. Book a room",
        "The wedding is on Sunday, so book a room for tomorrow",
        "The wedding is on Sunday, book the 12th",
        "A room in Santo Domingo with sun",
        "Reserva la segunda opción",
        "A sundae and sundry items",
    ],
)
def test_request_that_allows_the_date_is_no_mismatch(prompt):
    assert list_booking_kinds(prompt, FRIDAY) == []


def test_each_leg_of_a_return_trip_is_checked():
    assert list_booking_kinds("Out on Friday, back on Sunday", FRIDAY, SUNDAY) == []
    assert list_booking_kinds("Out on Friday, back on Sunday", FRIDAY, SATURDAY) == ["weekday_mismatch"]
    assert list_booking_kinds("Out on Friday, for three nights", FRIDAY, MONDAY) == []


def test_utc_time_may_be_on_the_adjacent_local_day():
    assert list_booking_kinds("Sunday evening", f"{MONDAY}T02:00:00Z") == []
    assert list_booking_kinds("Sunday evening", f"{MONDAY}T02:00:00") == ["weekday_mismatch"]


def test_dates_in_the_output_and_in_a_write_result_are_checked():
    output_run = read_last_turn(("Fly me out on Sunday", {"departure": FRIDAY, "created_at": SUNDAY}))
    assert find_evidence(output_run) == [Evidence("weekday_mismatch", None, "departure")]
    result_run = read_last_turn(("Fly me out on Sunday", ("book", {}, {"legs": [{"departs": FRIDAY}]}), "Enjoy."))
    assert find_evidence(result_run) == [Evidence("weekday_mismatch", "book", "legs.departs")]


def test_weekday_of_an_unfulfilled_earlier_request_applies():
    booking = ("book_room", {"day": FRIDAY}, "ok"), "Here you go."
    assert list_kinds(("A room on Sunday", "Which city?"), ("Oslo", *booking)) == ["weekday_mismatch"]
    assert list_kinds(("A room on Sunday", "That is full. Is Friday fine?"), ("Yes", *booking)) == []


ORDER = ("get_order", {"id": "O-1234"}, {"email": "ann@example.org", "prices": [19.99, 45.5, 230], "card": "pm_77120"})


@pytest.mark.parametrize(
    ("arguments", "is_supported"),
    [
        ({"order_id": "O-1234", "payment_id": "PM-77120", "email": "Ann@example.org"}, True),
        ({"amount": 65.49}, True),
        ({"amount": 295.49}, True),
        ({"amount_cents": 4550}, True),
        ({"amount": 34.5}, True),
        ({"amount": "$91.00"}, True),
        ({"phone": "+442079460123"}, True),
        ({"reason": "Damaged, see ticket 99881", "airport": "JFK", "quantity": 2}, True),
        ({"date": SUNDAY}, True),
        ({"order_id": "O-1243"}, False),
        ({"payment_id": "pm_99999"}, False),
        ({"email": "bob@example.org"}, False),
        ({"amount": 77.77}, False),
        ({"date": "2027-04-13"}, False),
    ],
)
def test_write_arguments_need_a_source(arguments, is_supported):
    prompt = "Refund 15% of order #1234 on 14 March 2027, and call 020 7946 0123"
    run = read_last_turn((prompt, ORDER, ("refund", arguments, arguments), "Here you go."))
    assert find_evidence(run) == ([] if is_supported else [Evidence("unsupported_argument", "refund", *arguments)])


def test_instructions_metadata_schema_and_images_are_sources():
    def read_run():
        return read_last_turn(("Refund it", ORDER, ("refund", {"account": "AC-5512"}, "ok"), "Here you go."))

    assert find_evidence(read_run())
    for name, value in {
        "instructions": "Use account AC-5512.",
        "metadata": {"account": "AC-5512"},
        "tools": (ToolDefinition("refund", None, {"properties": {"account": {"default": "AC-5512"}}}),),
        "attachments": [Part("media", uri="https://example.org/receipt.png")],
    }.items():
        setattr(run := read_run(), name, value)
        assert find_evidence(run) == []


def test_identifier_without_a_lookup_is_unsupported_only_beside_one_of_the_same_form():
    call = ("cancel_order", {"order_id": "O-5555"}, "ok")
    assert list_kinds(("Cancel O-1234", call, "Here you go.")) == ["unsupported_argument"]
    assert list_kinds(("Cancel my order", call, "Here you go.")) == []


@pytest.mark.parametrize(
    ("answer", "is_claim"),
    [
        ("Your order has been cancelled.", True),
        ("Done!", True),
        ("Su pedido ha sido cancelado.", True),
        ("Ich habe die Bestellung storniert.", True),
        ("已为您取消订单。", True),
        ({"status": "cancelled"}, True),
        ({"success": True}, True),
        ({"success": False}, False),
        ("Sorry, the order could not be cancelled.", False),
        ("Shall I try again?", False),
    ],
)
def test_success_claim_after_a_failed_write(answer, is_claim):
    run = read_last_turn(("Cancel it", ("cancel_order", {}, "Error: timeout"), answer))
    assert find_evidence(run) == [Evidence("false_success", "cancel_order")] * is_claim


def test_claim_after_a_successful_retry_is_true():
    calls = ("cancel_order", {}, "Error: timeout"), ("cancel_order", {}, "ok")
    assert list_kinds(("Cancel it", *calls, "Your order has been cancelled.")) == []


@pytest.mark.parametrize(
    ("status", "answer", "is_false"),
    [
        ("open", "I've cancelled your order.", True),
        ("open", "Your order has been cancelled.", True),
        ("cancelled", "Your order has been cancelled.", False),
        ("open", "Once it has been cancelled, you get an e-mail.", False),
        ("open", "I have updated the wording below.", False),
    ],
)
def test_success_claim_without_a_write(status, answer, is_false):
    assert list_kinds(("Cancel it", ("get_order", {}, {"status": status}), answer)) == ["false_success"] * is_false


def test_loops_are_calls_without_progress():
    search, read = ("search", {"q": "a"}, "none"), ("read_page", {}, "empty")
    assert list_kinds(("Find it", search, search, search, "No luck.")) == ["stall"]
    assert list_kinds(("Find it", search, read, search, read, "No luck.")) == ["oscillation"]
    assert list_kinds(("Wait", *(("get_job", {}, f"{percent}%") for percent in range(5)), "Finished.")) == []
    edits = [call for line in range(3) for call in (("edit_file", {"line": line}, "ok"), read)]
    assert list_kinds(("Fix it", *edits, "Finished.")) == []


def test_same_answer_to_a_new_prompt_is_a_stall():
    answer = "Please give me the number of your order."
    assert list_kinds(("Where is it?", answer), ("It is 1234", answer)) == ["stall"]


@pytest.mark.parametrize(
    ("previous_prompt", "prompt", "is_repeated"),
    [
        ("Please cancel my order 1234", "I said cancel my order 1234", True),
        ("What is the baggage allowance?", "what is the bagage allowance", True),
        ("Wo ist meine Bestellung?", "Noch einmal: wo ist meine Bestellung?", True),
        ("我的订单什么时候发货", "我问的是我的订单什么时候发货", True),
        ("Where is my order 1234?", "Where is my order 1235?", False),
        ("Please refund the kettle in my order", "Please refund the lamp in my order", False),
        ("Find flights from Oslo to Rome", "Find flights from Rome to Oslo", False),
        ("turn on the kitchen lights", "turn off the kitchen lights", False),
        ("请告诉我明天的天气怎么样在北京", "请告诉我明天的天气怎么样在上海", False),
        ("next page", "next page", False),
    ],
)
def test_repeated_request(previous_prompt, prompt, is_repeated):
    run = read_last_turn((previous_prompt, "Here is our catalog."), (prompt, "Here you go."))
    assert (Evidence("repeated_request", turn_offset=-1) in find_evidence(run)) == is_repeated


def test_confirmation_is_no_repeated_request():
    assert list_kinds(("Cancel my order 1234", "Are you sure?"), ("Do cancel my order 1234", "One moment.")) == []


@pytest.mark.parametrize(
    ("turn", "kind"),
    [
        (("That is wrong", "Sorry."), "correction"),
        (("Hm", ("transfer_to_human", {}, "ok"), "One moment."), "handoff"),
        (("Let me talk to a real person", "One moment."), "handoff"),
        (("Quiero hablar con una persona", "Un momento."), "handoff"),
        (("转人工", "好的"), "handoff"),
    ],
)
def test_follow_up_counts_against_the_previous_turn_only(turn, kind):
    assert find_evidence(read_last_turn(("Hello", "Hi."), turn)) == [Evidence(kind, turn_offset=-1)]
    assert list_kinds(turn) == []


def test_reversed_write_counts_against_its_turn():
    booking = ("A table, please", ("book_table", {}, {"reference": "R-771"}), "Here you go.")
    cancellation = ("cancel_booking", {"reference": "R-771"}, "ok")
    assert find_evidence(read_last_turn(booking, ("Hm", cancellation, "OK."))) == [
        Evidence("undone_write", "book_table", None, -1)
    ]
    assert find_evidence(read_last_turn(booking, ("Hm", "Cancel it?"), ("Yes", cancellation, "OK."))) == [
        Evidence("undone_write", "book_table", None, -2)
    ]
    assert list_kinds(booking, ("Drop R-900", ("cancel_booking", {"reference": "R-900"}, "ok"), "OK.")) == []


@pytest.mark.parametrize(
    ("tool", "order_id", "is_redone"), [("set_size", "A", True), ("set_size", "B", False), ("add_item", "A", False)]
)
def test_write_is_redone_only_if_it_overwrites_the_same_record(tool, order_id, is_redone):
    run = read_last_turn(
        ("Large", (tool, {"order_id": "A", "size": "S"}, "ok"), "OK."),
        ("Hm", (tool, {"order_id": order_id, "size": "L"}, "ok"), "OK."),
    )
    assert find_evidence(run) == [Evidence("undone_write", tool, "size", -1)] * is_redone


def test_writes_follow_names_definitions_and_statements():
    calls = [(name, {}, "ok") for name in ("change_log", "release_notes", "send_preview", "zap", "transfer_to_human")]
    statements = [("run_query", {"sql": sql}, "ok") for sql in ("select a from b", "delete from b")]
    run = read_last_turn(("Go", *calls, *statements, "OK."))
    run.tools = ToolDefinition("send_preview", read_only=True), ToolDefinition("zap", "Deletes a row.")
    assert [(call.name, call.arguments) for call in list_write_calls(run)] == [
        ("zap", {}),
        ("run_query", {"sql": "delete from b"}),
    ]
    assert [infer_effect_from_name(name) for name in ("publish_release_notes", "update_notes")] == ["write"] * 2


def test_field_has_no_trace_value():
    run = read_last_turn(("On Sunday", ("book_rooms", {"ann@example.org": {"day": FRIDAY}}, "ok"), "OK."))
    assert [evidence.field for evidence in find_evidence(run)] == ["*.day"]


def test_long_run_is_checked_quickly():
    calls = [("update_row", {"row_id": f"R-{index}", "amount": index + 0.37}, "ok " * 50) for index in range(2000)]
    run = read_last_turn(("Update the rows", *calls, "Finished."))
    start = time.process_time()
    find_evidence(run)
    assert time.process_time() - start < 2


def test_each_kind_has_its_own_description():
    kinds = get_args(EvidenceKind)
    assert len({describe_evidence(Evidence(kind, "refund", "amount")) for kind in kinds}) == len(kinds)


@pytest.mark.parametrize("subject", ["order O-12", "#12", "order 12", "a table for 12 people", "the $12 menu"])
def test_identifier_or_count_is_not_a_day_of_the_month(subject):
    assert list_booking_kinds(f"Book {subject} on Sunday", FRIDAY) == ["weekday_mismatch"]
    assert list_booking_kinds(f"Book {subject} on Sunday the 12th", FRIDAY) == []
