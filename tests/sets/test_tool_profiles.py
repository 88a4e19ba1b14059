import pytest

from curation.sets.cases import RecordedCall, RecordedTool, Recording
from curation.sets.tool_profiles import ToolCatalog
from curation.settings import EvalSettings


def infer_profile(name, calls=(), prompt="", settings=None, **definition):
    tool = RecordedTool(name=name, **definition)
    recorded_calls = [RecordedCall(name=name, arguments=a, result=result, status="ok") for a, result in calls]
    return ToolCatalog([(prompt, Recording(case="", tools=[tool], calls=recorded_calls))], settings).get_profile(tool)


@pytest.mark.parametrize(
    "name",
    ["getInvoice", "crm_list_contacts", "refund_policy", "order_status", "get_cancel_fee", "check_in_status", "think"],
)
def test_name_marks_a_read(name):
    assert infer_profile(name).effect == "read"


@pytest.mark.parametrize(
    "name",
    ["refund_order", "crm-update-status", "get_or_create_user", "find_and_replace", "check_in", "add_to_list", "xyz"],
)
def test_name_marks_a_write(name):
    assert infer_profile(name).effect == "write"


@pytest.mark.parametrize(
    ("description", "effect"),
    [("Returns the open tickets.", "read"), ("Permanently deletes a ticket.", "write"), ("Books a seat.", "write")],
)
def test_description_decides_when_the_name_does_not(description, effect):
    assert infer_profile("tickets", description=description).effect == effect


def test_results_decide_for_a_name_in_another_language():
    record = {"id": "A1", "estado": "enviado", "total": 40, "moneda": "EUR"}
    assert infer_profile("consultar_pedido", [({"id": "A1"}, record)]).effect == "read"
    assert infer_profile("anular_pedido", [({"id": "A1"}, {"id": "A1", "ok": True})]).effect == "write"


def test_settings_outrank_annotations_which_outrank_names():
    assert infer_profile("send_query", read_only=True).effect == "read"
    settings = EvalSettings(tools={"send_query": {"effect": "write", "free_text": ["to"]}})
    profile = infer_profile("send_query", settings=settings, read_only=True)
    assert (profile.effect, profile.free_text) == ("write", {"to"})


def test_sql_and_http_calls_are_classified_one_by_one():
    statements = ["SELECT total FROM orders WHERE id = 7", "update orders set total = 0 where id = 7"]
    profile = infer_profile("run_query", [({"query": statement}, []) for statement in statements])
    assert [profile.is_write({"query": statement}) for statement in statements] == [False, True]
    assert [infer_profile("http").is_write({"method": method}) for method in ("get", "DELETE")] == [False, True]


def test_free_text_is_what_the_model_composes():
    properties = {"reason": {"enum": ["late", "damaged"]}, "note": {"type": "string"}, "title": {"type": "integer"}}
    arguments = {"street": "Upper North Main Street", "motivo": "el cliente dice que llegó roto", "city": "New York"}
    profile = infer_profile(
        "update_order",
        [(arguments, "ok")],
        prompt="Send it to Upper North Main Street",
        parameters={"properties": properties},
    )
    assert profile.free_text == {"note", "motivo"}


@pytest.mark.parametrize(
    ("arguments", "result", "effect"),
    [
        ({"pet": "P1"}, {"ticket": "H1000", "status": "held", "room": 2}, "write"),
        ({"drug": "insulin"}, 120, "read"),
        ({"cents": 500}, 1200, "write"),
        ({"query": "fasting"}, "Withhold food for 12 hours.", "read"),
    ],
)
def test_call_shape_decides_for_an_unknown_name(arguments, result, effect):
    assert infer_profile("xyz", [(arguments, result)]).effect == effect


def test_verb_before_a_read_noun_is_a_noun_unless_it_is_only_a_verb():
    names = ("commit_history", "place_search", "update_status", "place_order")
    assert [infer_profile(name).effect for name in names] == ["read", "read", "write", "write"]


def test_tool_that_needed_approval_is_a_write():
    call = RecordedCall(name="xyz", arguments={}, result=[1, 2, 3], status="ok", approval="approved")
    assert ToolCatalog([("", Recording(case="", calls=[call]))]).get_profile(RecordedTool(name="xyz")).effect == "write"
