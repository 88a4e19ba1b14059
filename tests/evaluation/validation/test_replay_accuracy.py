import json
from pathlib import Path

import pytest

from tests.support.base_install import PIPELINE_MODULES, run_cli_without_modules
from tests.support.bedrock import BedrockError, build_passing_response, build_structured_output
from tests.support.sets import publish_single_case
from tests.support.shared_runs import build_call, build_run, publish_runs

CLAUDE = "global.anthropic.claude-sonnet-4-6"


def build_order_read(number):
    order = {"order_id": f"O-{number}", "status": "shipped", "total": 10 + number}
    return build_call("get_order", {"order_id": f"O-{number}"}, order)


def publish_orders(count):
    publish_runs([build_run(number, build_order_read(number)) for number in range(count)], [])


@pytest.fixture
def check_replay(cli):
    def run_check(*options):
        result = cli("check-replay", "s", "--json", *options)
        assert result.code == 0, result.err
        return json.loads(result.out)

    return run_check


@pytest.fixture
def support_set():
    """Each case reads its own order twice and a shared product, then refunds the order."""

    def build_support_run(number):
        order_id = f"O-{number}"
        refund = {"order_id": order_id, "status": "refunded", "refund_id": f"R-{number}000"}
        return build_run(
            number,
            build_order_read(number),
            build_order_read(number),
            build_call("get_product", {"sku": f"P-{number % 2}"}, {"price": 5 + number % 2}),
            build_call("refund_order", {"order_id": order_id}, refund),
        )

    publish_runs(list(map(build_support_run, range(4))), [])


def test_each_source_is_compared_with_the_hidden_results(support_set, check_replay):
    result = check_replay()
    assert (result["cases"], result["total"]["calls"], result["total"]["answered_rate"]) == (4, 16, 0.5)
    assert list(result["sources"]) == ["shared", "synthesized"]
    shared_metrics, synthesized_metrics = result["sources"].values()
    assert (shared_metrics["answered_rate"], shared_metrics["equal_rate"], shared_metrics["same_shape_rate"]) == (
        0.25,
        1,
        None,
    )
    assert (synthesized_metrics["equal_rate"], synthesized_metrics["same_shape_rate"]) == (0, 1)
    assert synthesized_metrics["equal_field_rate"] == pytest.approx(2 / 3)
    # Neither the identical repeat nor the library's copy of the case's own run answers the hidden read.
    assert (result["tools"]["get_order"]["calls"], result["tools"]["get_order"]["answered"]) == (8, 0)
    assert (result["wrong_answers"], result["simulation"]) == ([], None)


def test_the_writes_before_a_hidden_read_are_applied(check_replay):
    canceled_order = {"order_id": "O-1", "status": "canceled", "total": 11}
    calls = [
        build_order_read(2),
        build_call("cancel_order", {"order_id": "O-1"}, canceled_order),
        build_call("get_order", {"order_id": "O-1"}, canceled_order),
    ]
    publish_runs([build_run(1, *calls), build_run(2, build_order_read(1))], [])
    sources = check_replay()["tools"]["get_order"]["sources"]
    assert {source: accuracy["equal_rate"] for source, accuracy in sources.items()} == {"derived": 1}


def test_a_read_with_a_different_result_is_listed_with_its_case(cli, check_replay):
    calls = [
        build_call("search_help", {"query": "refund policy for shoes"}, "30 days"),
        build_call("search_help", {"query": "refund policy for sale shoes"}, "14 days"),
    ]
    golden_set = publish_runs([build_run(1, *calls)], [])
    wrong_answers = check_replay()["wrong_answers"]
    assert [(answer["case"], answer["tool"]) for answer in wrong_answers] == [
        (golden_set.cases[0].name, "search_help")
    ] * 2
    assert golden_set.cases[0].name in cli("check-replay", "s").out


def test_the_report_names_the_unanswered_tools_in_the_base_install(support_set):
    process = run_cli_without_modules(PIPELINE_MODULES, "check-replay", "s")
    assert process.returncode == 0, process.stderr
    unanswered_section = process.stdout.partition("Unanswered by the recordings")[2]
    assert "get_order" in unanswered_section
    assert "Set `judge_model`" in unanswered_section
    assert "get_product" not in unanswered_section


def test_the_simulator_is_measured_on_a_bounded_sample_without_seeing_the_hidden_result(bedrock, cli, monkeypatch):
    def respond(request):
        if "outputConfig" not in request:
            return build_passing_response(request)
        evidence = json.loads(request["messages"][0]["content"][0]["text"].splitlines()[1])
        order_id = evidence.pop("call")["arguments"]["order_id"]
        prompts_with_hidden_result.append(order_id in json.dumps(evidence))
        return build_structured_output(request, {"result": {"order_id": order_id, "status": "shipped", "total": 0}})

    monkeypatch.setattr("curation.evaluation.validation.replay_accuracy.MAX_SIMULATED_CALLS", 3)
    bedrock.responder, prompts_with_hidden_result = respond, []
    publish_orders(6)
    result = cli("check-replay", "s", "--json", "--judge-model", CLAUDE)
    assert f"Simulating 3 calls with {CLAUDE}: about $" in result.err
    report = json.loads(result.out)
    assert report["sources"]["simulator"] == {
        "calls": 3,
        "answered": 3,
        "answered_rate": 1,
        "equal_rate": 0,
        "same_shape_rate": 1,
        "equal_field_rate": pytest.approx(2 / 3),
    }
    assert prompts_with_hidden_result == [False] * 3
    assert report["simulation"]["cost_usd"] > 0
    assert "The simulator answers it" in cli("check-replay", "s", "--judge-model", CLAUDE).out
    assert len(prompts_with_hidden_result) == 3  # the second check is answered from the cache


def test_the_sample_shrinks_to_the_cost_cap(bedrock, cli, check_replay):
    publish_orders(12)
    Path("curation.toml").write_text(f"[eval]\njudge_model = '{CLAUDE}'\n")
    rejected_result = cli("check-replay", "s", "--max-cost", 0)
    assert (rejected_result.code, bedrock.requests) == (2, [])
    assert "Raise --max-cost" in rejected_result.err
    result = json.loads(cli("check-replay", "s", "--json", "--max-cost", 0.02).out)
    assert 0 < result["sources"]["simulator"]["calls"] < 12
    assert result["simulation"]["cost_usd"] <= 0.02


def test_a_live_tool_is_not_simulated(bedrock, cli):
    publish_orders(2)
    Path("curation.toml").write_text("[eval]\nlive = ['get_order']\n")
    assert "the tool is live" in cli("check-replay", "s", "--judge-model", CLAUDE).out
    assert bedrock.requests == []


def test_an_outage_leaves_the_simulator_unmeasured(bedrock, cli):
    def fail_request(request):
        raise BedrockError("ServiceUnavailableException")

    bedrock.responder = fail_request
    publish_orders(2)
    result = cli("check-replay", "s", "--judge-model", CLAUDE)
    assert result.code == 3
    assert "2 calls did not finish" in result.out


def test_a_set_without_tool_results_is_an_error(cli):
    publish_single_case("hello")
    result = cli("check-replay", "s")
    assert result.code == 2
    assert "has no recorded tool result" in result.err
