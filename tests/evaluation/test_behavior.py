import pytest

from curation.evaluation.arguments import normalize_arguments
from curation.evaluation.behavior import find_output_difference, find_write_difference, is_repetition
from curation.evaluation.results import Behavior, Write

SCHEMA = {"properties": {"amount": {"type": "number"}, "day": {"format": "date"}, "notify": {"default": False}}}


def build_write(name, **arguments):
    return Write(name=name, arguments=normalize_arguments(arguments, SCHEMA, {"reason"}))


@pytest.mark.parametrize(
    ("first_arguments", "second_arguments"),
    [
        ({"amount": 40}, {"amount": "40.00"}),
        ({"amount": 0.3}, {"amount": 0.1 + 0.2}),
        ({"day": "2027-01-05"}, {"day": "2027-01-05T00:00:00"}),
        ({"at": "2027-01-05T10:00:00Z"}, {"at": "2027-01-05 11:00:00+01:00"}),
        ({"reason": "late"}, {"reason": "it was late"}),
        ({"reason": "late", "notify": False, "coupon": None}, {}),
        ({"item_ids": ["a", "b"], "sizes": [1, 2]}, {"item_ids": ["b", "a"], "sizes": [2, 1]}),
        ({"beds": [{"id": "a"}, {"id": "b"}]}, {"beds": [{"id": "b"}, {"id": "a"}]}),
    ],
)
def test_arguments_compare_by_value(first_arguments, second_arguments):
    assert (
        find_write_difference([build_write("pay", **first_arguments)], [build_write("pay", **second_arguments)], {})
        is None
    )


@pytest.mark.parametrize(
    ("first_arguments", "second_arguments"),
    [
        ({"amount": 40}, {"amount": 40.01}),
        ({"code": "007"}, {"code": "7"}),
        ({"account": 10**17 + 1}, {"account": 10**17 + 2}),
        ({"count": 1}, {"count": True}),
        ({}, {"notify": True}),
        ({"amount": 10**400}, {"amount": 1.5}),
        ({"ranked_ids": ["a", "b"]}, {"ranked_ids": ["b", "a"]}),
        ({"stops": ["a", "b"]}, {"stops": ["b", "a"]}),
        ({"item_ids": ["a", "b"], "sizes": [1, 2]}, {"item_ids": ["b", "a"], "sizes": [1, 2]}),
    ],
)
def test_different_values_are_reported(first_arguments, second_arguments):
    assert find_write_difference(
        [build_write("pay", **first_arguments)], [build_write("pay", **second_arguments)], {}
    ).startswith("pay: ")


def test_missing_write_counts_only_in_a_complete_trial_and_extra_write_always():
    refund = build_write("refund", order_id="A1")
    assert find_write_difference([refund], [], {}).startswith("missing write: refund")
    assert find_write_difference([refund], [], {}, is_complete=False) is None
    assert find_write_difference([refund], [refund, refund], {}, is_complete=False).startswith("extra write: refund")


@pytest.mark.parametrize(
    ("first_write", "second_write", "is_ordered"),
    [
        (build_write("refund", order_id="A"), build_write("send_email", to="b"), False),
        (build_write("cancel_order", id="A"), build_write("cancel_order", id="B"), False),
        (build_write("add_item", cart_id="A", size=1), build_write("add_item", cart_id="A", size=2), False),
        (build_write("add_item", cart_id="A"), build_write("checkout", cart_id="A"), True),
        (build_write("set_status", id="A", value="open"), build_write("set_status", id="A", value="done"), True),
        (build_write("set_vent", zone="north", percent=1), build_write("set_vent", zone="south", percent=2), False),
        (build_write("set_vent", zone="north", percent=1), build_write("set_vent", zone="north", percent=2), True),
        (build_write("set_mode", mode="eco"), build_write("set_mode", mode="off"), True),
        (build_write("disable_pump", pump="P1"), build_write("enable_pump", pump="P1"), True),
        (build_write("delete_bed", bed="herbs"), build_write("create_bed", bed="herbs"), True),
        (build_write("delete_bed", tenant="t", bed_id="B1"), build_write("add_tag", tenant="t", bed_id="B2"), False),
    ],
)
def test_order_counts_only_where_it_changes_the_outcome(first_write, second_write, is_ordered):
    assert bool(find_write_difference([first_write, second_write], [second_write, first_write], {})) == is_ordered


def test_renamed_argument_is_recognized_only_if_the_old_name_is_gone():
    expected, actual = [build_write("close", id="A")], [build_write("close", ticket="A")]
    assert find_write_difference(expected, actual, {"close": {"ticket"}}) is None
    assert find_write_difference(expected, actual, {"close": {"ticket", "id"}})


@pytest.mark.parametrize(
    ("values", "defaults", "is_different"),
    [({}, {"grams": 1000}, True), ({"grams": 10}, {}, False), ({}, {"grams": 10, "unit": "g"}, False), ({}, {}, False)],
)
def test_changed_default_is_a_difference_and_added_or_removed_parameter_is_not(values, defaults, is_different):
    expected, actual = (
        Write(name="feed", defaults={"grams": 10}),
        Write(name="feed", arguments=values, defaults=defaults),
    )
    assert bool(find_write_difference([expected], [actual], {})) == is_different
    outputs = (Behavior(output=write.arguments, output_defaults=write.defaults) for write in (expected, actual))
    assert bool(find_output_difference(*outputs)) == is_different


def test_listed_arguments_apply_at_any_depth():
    expected, actual = build_write("add_bed", bed={"id": "B1"}), build_write("add_bed", bed={"id": "B1", "size": 2})
    assert find_write_difference([expected], [actual], {}, only_listed_arguments=True) is None


def test_repetition_is_recognized_after_a_rename():
    assert is_repetition(*(Behavior(writes=[build_write("water", **{name: 26})]) for name in ("liters", "volume")))
