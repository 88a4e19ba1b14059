import json
from itertools import product
from unittest.mock import Mock, create_autospec

import pytest

from curation.evaluation.arguments import normalize_arguments
from curation.evaluation.matching import synthesis
from curation.evaluation.matching.calls import NormalizedCall
from curation.evaluation.matching.library import CallLibrary, RunScope
from curation.evaluation.matching.resolver import CallResolver
from curation.evaluation.matching.similarity import TextComparer
from curation.sets.cases import RecordedCall, RecordedTool, Recording
from curation.sets.shared_calls import compute_context
from curation.sets.tool_profiles import ToolCatalog

STRING = {"type": "string"}
TOOLS = {
    name: RecordedTool(name=name, parameters={"properties": properties, "required": required})
    for name, required, properties in [
        ("get_order", ["id"], {"id": STRING, "include_items": {"default": True}, "source": {"default": "live"}}),
        ("list_orders", [], {"page": {"default": 1}}),
        ("search", ["query"], {"query": STRING, "limit": {"default": 5}}),
        ("refund", ["order_id", "amount"], {"order_id": STRING, "amount": {"type": "number"}, "reason": STRING}),
    ]
}


def build_call(name, result, status="ok", **arguments):
    return RecordedCall(name=name, arguments=arguments, result=result, status=status)


def build_resolver(calls=(), *other_runs, metadata=None, has_deps=False):
    """Each of `other_runs` is a pair of metadata and calls."""
    runs = [
        (
            RunScope(str(index), compute_context(str(index), run_metadata or {}, "instructions")),
            Recording(case=str(index), tools=list(TOOLS.values()), calls=list(run_calls)),
        )
        for index, (run_metadata, run_calls) in enumerate([(metadata, calls), *other_runs])
    ]
    library = CallLibrary(ToolCatalog(("", recording) for _, recording in runs), runs, has_deps=has_deps)
    return CallResolver(runs[0][1], library, runs[0][0])


def resolve_call(resolver, tool, **arguments):
    tool = TOOLS.get(tool) if isinstance(tool, str) else tool
    if match := resolver.resolve(tool, arguments):
        if match.call.status == "ok":
            resolver.record_result(tool, arguments, match.call.result)
        return match.source, match.call.result
    return None


def test_recording_answers_despite_free_text_options_and_number_spelling():
    resolver = build_resolver(
        [
            build_call("get_order", "order", id="A1"),
            build_call("refund", {"note": "broken lamp"}, order_id="A1", amount=40, reason="broken lamp"),
        ]
    )
    assert resolve_call(resolver, "get_order", id="A1", include_items=False) == ("recording", "order")
    result = resolve_call(resolver, "refund", order_id="A1", amount="40.0", reason="it arrived damaged")
    assert result == ("recording", {"note": "it arrived damaged"})


def test_renamed_argument_matches_by_value():
    resolver = build_resolver([build_call("get_order", "order", id="A1")])
    renamed_tool = RecordedTool(name="get_order", parameters={"properties": {"number": STRING}, "required": ["number"]})
    assert resolve_call(resolver, renamed_tool, number="A1") == ("recording", "order")
    assert resolve_call(resolver, renamed_tool, number="A2") is None


def test_another_id_page_or_decisive_option_gets_no_answer():
    resolver = build_resolver(
        [build_call("get_order", "order", id="A1"), build_call("list_orders", ["A1"])],
        (
            {"tenant": "b"},
            [build_call("get_order", "now", id="B"), build_call("get_order", "old", id="B", source="log")],
        ),
    )
    assert resolve_call(resolver, "get_order", id="A2") is None
    assert resolve_call(resolver, "list_orders", page=2) is None
    assert resolve_call(resolver, "get_order", id="A1", source="log") is None


def test_read_follows_the_writes_of_the_trial():
    calls = [
        build_call("get_order", "paid", id="A1"),
        build_call("refund", "ok", order_id="A1", amount=40),
        build_call("get_order", "refunded", id="A1"),
    ]
    resolver = build_resolver(calls)
    assert [resolve_call(resolver, "get_order", id="A1")[1] for _ in range(2)] == ["paid", "paid"]
    resolve_call(resolver, "refund", order_id="A1", amount=40)
    assert resolve_call(resolver, "get_order", id="A1") == ("recording", "refunded")

    resolver = build_resolver(calls)
    resolve_call(resolver, "refund", order_id="A1", amount=5)
    assert resolve_call(resolver, "get_order", id="A1") is None


def test_transient_error_is_followed_by_the_recorded_success():
    resolver = build_resolver(
        [
            build_call("refund", "Timed out.", "failed", order_id="A1", amount=40, reason="first wording"),
            build_call("refund", "ok", order_id="A1", amount=40, reason="second text"),
        ]
    )
    results = [resolve_call(resolver, "refund", order_id="A1", amount=40, reason="first wording")[1] for _ in range(2)]
    assert results == ["Timed out.", "ok"]


@pytest.mark.parametrize(
    ("metadata", "other_metadata", "has_deps", "is_shared"),
    [
        (None, None, False, True),
        (None, None, True, False),
        ({"tenant": "a", "request_id": "1"}, {"tenant": "a", "request_id": "2"}, True, True),
        ({"tenant": "a"}, {"tenant": "b"}, True, False),
        ({"customer": "a"}, {"customer": "b"}, True, False),
        ({"email": "user1@example.com"}, {"email": "user1@example.com"}, True, False),
    ],
)
def test_read_is_shared_only_within_one_context(metadata, other_metadata, has_deps, is_shared):
    other_run = other_metadata, [build_call("get_order", "order", id="A1")]
    result = resolve_call(build_resolver([], other_run, metadata=metadata, has_deps=has_deps), "get_order", id="A1")
    assert result == (("shared", "order") if is_shared else None)


@pytest.mark.parametrize(("key", "is_shared"), [("customer", True), ("tenant_id", False)])
def test_agreeing_runs_show_that_deps_are_irrelevant_but_never_a_tenant(key, is_shared):
    other_runs = [({key: value}, [build_call("get_order", "order", id="A1")]) for value in "bcd"]
    result = resolve_call(build_resolver([], *other_runs, metadata={key: "a"}), "get_order", id="A1")
    assert result == (("shared", "order") if is_shared else None)


@pytest.mark.parametrize(
    "other_runs",
    [
        [[build_call("get_order", {"email": "user1@example.com"}, id="A1")]],
        [[build_call("get_order", {"born": "1911-01-01"}, id="A1")]],
        [[build_call("get_order", "paid", id="A1")], [build_call("get_order", "shipped", id="A1")]],
        [[build_call("refund", "ok", order_id="A1", amount=1), build_call("get_order", "refunded", id="A1")]],
    ],
    ids=["placeholder", "birth date placeholder", "conflict", "after a write"],
)
def test_unsafe_read_is_not_shared(other_runs):
    assert resolve_call(build_resolver([], *((None, calls) for calls in other_runs)), "get_order", id="A1") is None


def test_read_without_arguments_is_shared_only_if_two_runs_agree():
    other_run = None, [build_call("list_orders", ["A1"])]
    assert resolve_call(build_resolver([], other_run), "list_orders") is None
    assert resolve_call(build_resolver([], other_run, other_run), "list_orders") == ("shared", ["A1"])


def test_search_does_not_get_the_result_of_another_name_in_lower_case():
    calls = [build_call("search", city, query=f"opening hours of libraries in {city}") for city in ("oslo", "york")]
    resolver = build_resolver(calls[:1], (None, calls[1:]))
    assert resolve_call(resolver, "search", query="opening hours of libraries in madrid") is None
    assert resolve_call(resolver, "search", query="york library times")[1] == "york"
    assert resolve_call(resolver, "search", query="oslo library times")[1] == "oslo"


def test_search_gets_the_closest_query_that_is_about_the_same_record():
    topics = ["returns", "gift cards", "order 1001", "hotels in Lisbon"]
    other_run = None, [build_call("search", topic, query=f"what is the policy on {topic}") for topic in topics]
    resolver = build_resolver([build_call("search", "warranty", query="warranty claims")], other_run)
    assert resolve_call(resolver, "search", query="warranty claim rules", limit=3) == ("recording", "warranty")
    assert resolve_call(resolver, "search", query="gift card policy") == ("approximate", "gift cards")
    assert resolve_call(resolver, "search", query="what is the policy on order 1002") is None
    assert resolve_call(build_resolver([], other_run), "search", query="what is the policy on hotels in Porto") is None


@pytest.mark.parametrize(
    ("template", "expected"), [("in stock", "in stock"), ("Order {} is in stock", "Order Z9 is in stock")]
)
def test_constant_or_echoing_tool_needs_three_examples(template, expected):
    calls = [build_call("get_order", template.format(id), id=id) for id in ("A1", "A2", "A3")]
    assert resolve_call(build_resolver(calls), "get_order", id="Z9") == ("derived", expected)
    assert resolve_call(build_resolver(calls[:2]), "get_order", id="Z9") is None


def test_unrecorded_write_has_its_own_values_and_none_of_another_record():
    def build_refund(number, amount, owner):
        result = {"refund_id": f"R-{number}", "order": f"O-{number}", "paid": amount, "fee": amount + 111}
        result |= {"owner": owner, "items": [owner], "status": "refunded", "warehouse": owner + "ville"}
        return build_call("refund", json.dumps(result), order_id=f"O-{number}", amount=amount)

    resolver = build_resolver(
        [build_call("get_order", {"id": "O-7007", "owner": "kim", "status": "paid"}, id="O-7007")],
        (None, [build_refund(1001, 40, "lee")]),
        (None, [build_refund(2002, 55, "max")]),
    )
    resolve_call(resolver, "get_order", id="O-7007")
    source, text = resolve_call(resolver, "refund", order_id="O-7007", amount=12, reason="late")
    result = json.loads(text)
    assert source == "synthesized" and not any(value in text for value in ("lee", "max", "1001", "2002", "151"))
    assert [result[key] for key in ("order", "paid", "owner", "status")] == ["O-7007", 12, "kim", "refunded"]
    assert result["refund_id"].startswith("R-") and isinstance(result["fee"], int)
    assert resolve_call(resolver, "refund", order_id="O-7007", amount=12, reason="reworded")[1] == text


def test_write_whose_tool_never_succeeded_gets_no_answer():
    resolver = build_resolver([build_call("refund", "Error: too much", order_id="A1", amount=900)])
    assert resolve_call(resolver, "refund", order_id="A1", amount=40) is None


def build_tool(name, required, **defaults):
    properties = dict.fromkeys(required, STRING) | {key: {"default": value} for key, value in defaults.items()}
    return RecordedTool(name=name, parameters={"properties": properties, "required": required})


@pytest.mark.parametrize(
    ("tool", "recorded_arguments", "result", "arguments"),
    [
        (build_tool("get_book", ["id", "title"]), {"id": "B1", "title": "dune"}, 2, {"id": "B1", "title": "emma"}),
        (build_tool("get_chart", [], pet=None, owner=None), {"pet": "P-1"}, 4, {"owner": "O-9"}),
        (build_tool("list_visits", [], status="open"), {}, [{"status": "open"}], {"status": "closed"}),
        (build_tool("get_invoice", [], num=None), {"num": 17}, 17, {"num": 99}),
        (build_tool("search_drugs", ["query"]), {"query": "carprofen"}, 1, {"query": "insulin"}),
    ],
)
def test_read_of_another_record_is_not_served(tool, recorded_arguments, result, arguments):
    resolver = build_resolver([build_call(tool.name, result, **recorded_arguments)])
    assert resolve_call(resolver, tool, **arguments) is None
    assert resolve_call(resolver, tool, **recorded_arguments) == ("recording", result)


def test_rewordings_of_one_lookup_do_not_make_a_tool_constant():
    calls = [build_call("get_chart", {"kg": 4}, id="P-1", reason=reason) for reason in ("refill", "visit", "triage")]
    assert (
        resolve_call(build_resolver(calls), build_tool("get_chart", ["id", "reason"]), id="P-9", reason="visit") is None
    )


def test_value_that_is_constant_for_one_other_account_is_not_served():
    calls = [build_call("get_iban", "DE89"), build_call("add_visit", {"vet": "Roe"}, pet_id="P-1")]
    resolver = build_resolver([], *[({"clinic": "south"}, calls)] * 2, metadata={"clinic": "north"})
    assert resolve_call(resolver, build_tool("get_iban", [])) is None
    assert resolve_call(resolver, build_tool("add_visit", ["pet_id"]), pet_id="P-9") == ("synthesized", {"vet": ""})


def test_list_is_not_served_after_a_write_to_one_of_its_records():
    refund = build_call("refund", "ok", order_id="B2", amount=1)
    resolver = build_resolver([build_call("list_orders", [{"id": "A1", "status": "paid"}]), refund])
    assert resolve_call(resolver, "list_orders")
    assert resolve_call(resolver, "refund", order_id="A1", amount=5)
    assert resolve_call(resolver, "list_orders") is None


def test_write_result_is_not_served_for_a_read_of_another_type():
    pet = {"id": "P-1", "name": "Rex", "kg": 4}
    calls = [build_call("get_owner", {"id": "O-1", "name": "Kim"}, pet="P-1"), build_call("update_pet", pet, pet="P-1")]
    resolver = build_resolver(calls)
    assert resolve_call(resolver, build_tool("update_pet", ["pet"]), pet="P-1") == ("recording", pet)
    assert resolve_call(resolver, build_tool("get_owner", ["pet"]), pet="P-1") is None


def test_reworded_search_does_not_normalize_every_recorded_query(monkeypatch):
    words = ["".join(letters) for letters in product("bcdfgh", repeat=3)]
    runs = [(None, [build_call("search", word, query=f"returning a {word} lamp")]) for word in words]
    resolver = build_resolver([], *runs)
    monkeypatch.setattr(
        "curation.evaluation.matching.calls.normalize_arguments", spy := Mock(wraps=normalize_arguments)
    )
    assert resolve_call(resolver, "search", query="return my fgh lamp", limit=3) == ("approximate", "fgh")
    assert spy.call_count < len(runs) // 10


def count_calls(monkeypatch, owner, name):
    spy = create_autospec(getattr(owner, name), side_effect=getattr(owner, name))
    monkeypatch.setattr(owner, name, spy)
    return spy


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("returning my fgh lamp", ("approximate", ["hgf"])),
        ("returning a lamp", ("approximate", ["bbb"])),  # the first of equally close queries
        ("returning a fgh lamp W17", None),  # no query is about that record
    ],
)
def test_closest_query_is_found_without_comparing_every_recorded_query(monkeypatch, query, expected):
    words = ["".join(letters) for letters in product("bcdfgh", repeat=3)]
    calls = [build_call("search", [word[::-1]], query=f"returning a {word} lamp") for word in words]
    resolver = build_resolver([], *[(None, [call]) for call in calls])
    spy = count_calls(monkeypatch, TextComparer, "compute_similarity")
    assert resolve_call(resolver, "search", query=query) == expected
    assert spy.call_count < len(calls) // 10


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("cheap direct flights from Oslo to Fgh", ("approximate", ["hgf"])),
        ("direct weekend flights from Oslo to Lima", ("approximate", ["general"])),
        ("direct weekend flights from Rome to Lima", None),
    ],
)
def test_query_with_proper_nouns_is_not_compared_with_queries_about_other_names(monkeypatch, query, expected):
    words = ["".join(letters) for letters in product("bcdfgh", repeat=3)]
    calls = [
        build_call("search", [word[::-1]], query=f"direct weekend flights from Oslo to {word.title()}")
        for word in words
    ]
    calls.append(build_call("search", ["general"], query="weekend flights from Oslo to Lima or anywhere"))
    resolver = build_resolver([], *[(None, [call]) for call in calls])
    spy = count_calls(monkeypatch, TextComparer, "compute_similarity")
    assert resolve_call(resolver, "search", query=query) == expected
    assert spy.call_count < 5


def test_read_with_an_integer_id_is_not_compared_with_every_recorded_id(monkeypatch):
    resolver = build_resolver([], *[(None, [build_call("get_pet", {"kg": n * n}, id=n)]) for n in range(200)])
    spy = count_calls(monkeypatch, NormalizedCall, "find_ignored_arguments")
    assert resolve_call(resolver, build_tool("get_pet", ["id"]), id=150) == ("shared", {"kg": 22500})
    assert spy.call_count == 1


def test_read_that_every_run_repeats_is_checked_in_a_few_runs(monkeypatch):
    resolver = build_resolver([], *[(None, [build_call("get_order", "order", id="A1")])] * 200)
    spy = count_calls(monkeypatch, NormalizedCall, "contradicts_filters")
    assert resolve_call(resolver, "get_order", id="A1") == ("shared", "order")
    assert spy.call_count < 5


def test_echo_is_verified_on_all_examples_only_once(monkeypatch):
    calls = [build_call("get_order", f"Order A{n} is open", id=f"A{n}") for n in range(400)]
    resolver = build_resolver([], *[(None, [call]) for call in calls])
    assert resolve_call(resolver, "get_order", id="B1") == ("derived", "Order B1 is open")
    spy = count_calls(monkeypatch, synthesis, "substitute_arguments")
    assert resolve_call(resolver, "get_order", id="B2") == ("derived", "Order B2 is open")
    assert spy.call_count <= 2 * synthesis.MAX_EXAMPLES + 1


def test_last_example_can_contradict_a_constant_result():
    calls = [build_call("get_order", "open" if n < 199 else "closed", id=f"A{n}") for n in range(200)]
    assert resolve_call(build_resolver([], *[(None, [call]) for call in calls]), "get_order", id="B1") is None


def test_write_is_synthesized_from_the_example_of_its_record_without_scanning_the_others(monkeypatch):
    calls = [
        build_call("refund", {"status": "held" if n == 190 else "done"}, order_id=f"A{n}", amount=1) for n in range(200)
    ]
    resolver = build_resolver([], *[(None, [call]) for call in calls])
    monkeypatch.setattr(
        "curation.evaluation.matching.resolver.synthesize_write_result",
        spy := Mock(wraps=synthesis.synthesize_write_result),
    )
    assert resolve_call(resolver, "refund", order_id="A190", amount=5) == ("synthesized", {"status": "held"})
    assert len(spy.call_args.args[1]) == synthesis.MAX_EXAMPLES + 1
