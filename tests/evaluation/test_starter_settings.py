import json
import tomllib
from pathlib import Path

import pytest

from curation.settings import load_settings
from curation.traces.run import ToolDefinition
from tests.support.paths import ROOT
from tests.support.shared_runs import build_call, build_run, publish_runs

BOOKING_SET = ROOT / "golden_sets/booking/v1"


def test_init_writes_settings_that_eval_accepts(cli, bedrock):
    assert (
        cli("init", "--target", "curation.demo.agent:fixed_agent", "--deps", "curation.demo.agent:make_deps").code == 0
    )
    assert "[eval.fields.flight_id]" in Path("curation.toml").read_text()
    report = json.loads(cli("eval", BOOKING_SET, "--json").out)
    assert (report["verdict"], report["axes"]["flight_id"]["rate"]) == ("pass", 1)
    settings_text = Path("curation.toml").read_text()
    assert cli("init").code == 0 and Path("curation.toml").read_text() == settings_text


@pytest.mark.parametrize(
    "existing_text",
    [
        '# mine\nsources = ["traces"]\n[eval]\ntarget = "TARGET"\n[eval.fields.flight_id]\nmin_rate = 1\n[mine]',
        '\ufeff# mine\r\nsources = ["traces"]\r\neval.target = "TARGET"\r\neval.fields.flight_id.min_rate = 1\r\n',
        '# mine\nsources = ["traces"]\neval = {target = "TARGET", fields = {flight_id = {min_rate = 1}}}\n',
        '# mine\nsources = ["traces"]\n[eval.fields.flight_id]\nmin_rate = 1\n[mine]\n[eval]\ntarget = "TARGET"\n',
    ],
    ids=["tables", "dotted keys from Windows", "inline tables", "tables out of order"],
)
def test_init_adds_only_missing_settings(cli, existing_text):
    target = "curation.demo.agent:fixed_agent"
    Path("curation.toml").write_bytes(existing_text.replace("TARGET", target).encode())
    result = cli("init", "--deps", "curation.demo.agent:make_deps")
    assert result.code == 0 and "eval.judge_model" in result.out and Path("prefect.yaml").exists()
    settings = load_settings()
    assert (settings.sources, settings.eval.target) == (["traces"], target)
    assert settings.eval.deps == "curation.demo.agent:make_deps"
    assert settings.eval.judge_model == "global.anthropic.claude-sonnet-4-6"
    assert (settings.eval.fields["flight_id"].min_rate, settings.eval.fields["flight_id"].rubric) == (1, None)
    assert settings.eval.fields["departure_date"].rubric
    assert Path("curation.toml").read_text().startswith("# mine")
    assert (settings.eval.tools["search_flights"].effect, settings.eval.tools["book_flight"].effect) == (
        "read",
        "write",
    )


def read_tool_tables():
    return tomllib.loads(Path("curation.toml").read_text(encoding="utf-8"))["eval"]["tools"]


def test_init_writes_the_profiles_of_recorded_tools(cli):
    calls = [
        build_call("get_order", {"order_id": "A1"}),
        build_call("run", {"text": "SELECT id FROM orders"}),
        build_call("send", {"method": "GET", "url": "/orders"}),
        build_call("refund_order", {"order_id": "A1", "reason": "the parcel never arrived here"}),
        build_call("invented_tool", {}, status="retried"),
    ]
    publish_runs([build_run(1, *calls)], [])
    assert cli("init").code == 0
    assert read_tool_tables() == {
        "get_order": {"effect": "read", "free_text": []},
        "refund_order": {"effect": "write", "free_text": ["reason"]},
        "run": {"free_text": []},
        "send": {"free_text": []},
    }
    assert "# effect:" in Path("curation.toml").read_text()


AGENT_MODULE = '''
from typing import Literal

from pydantic_ai import Agent, FunctionToolset
from pydantic_ai.mcp import MCPToolset
from fastmcp.client.transports import StdioTransport

def get_order(order_id: str): ...
def send_email(address: str, body: str): ...
def run_query(query: str):
    """Run a statement on the SQLite database."""
def call_api(method: Literal["GET", "POST"], path: str): ...
def create_payment(method: Literal["card", "cash"]): ...

orders = FunctionToolset([get_order]).renamed({"find_order": "get_order"}).prefixed("shop")
server = MCPToolset(StdioTransport("touch", ["contacted"]))
factory = lambda context: open("contacted", "w")
agent = Agent("test", tools=[send_email, run_query, call_api, create_payment], toolsets=[orders, server, factory])
'''


def test_init_profiles_function_tools_without_a_set_or_a_server(cli):
    Path("shop.py").write_text(AGENT_MODULE)
    assert cli("init", "--target", "shop:agent").code == 0
    assert read_tool_tables() == {
        "call_api": {},
        "create_payment": {"effect": "write"},
        "run_query": {},
        "send_email": {"effect": "write", "free_text": ["body"]},
        "shop_find_order": {"effect": "read"},
    }
    assert not Path("contacted").exists()
    assert "no missing settings" in cli("init").out


@pytest.mark.parametrize(
    "existing_text",
    [
        '[eval]\nread_only = ["send_quote"]\n[eval.tools.get_order]\nfree_text = ["note"]\n[mine]',
        'eval = {read_only = ["send_quote"], tools = {get_order = {free_text = ["note"]}}}',
        '[eval]\nread_only = ["send_quote"]\ntools = {get_order = {free_text = ["note"]}}',
        'eval.read_only = ["send_quote"]\neval.tools.get_order.free_text = ["note"]\n',
    ],
    ids=["tables", "inline eval", "inline tools", "dotted keys"],
)
def test_init_keeps_existing_tool_settings_and_escapes_tool_names(cli, existing_text):
    name = 'Get.x"]\n[eval]\nlive = ["a"]\x1b\x7f\u202e\\'
    publish_runs([build_run(1, tools=tuple(map(ToolDefinition, ["get_order", "send_quote", name])))], [])
    Path("curation.toml").write_text(existing_text)
    result = cli("init")
    assert result.code == 0 and len(result.out.splitlines()) == 1
    assert read_tool_tables() == {
        "get_order": {"free_text": ["note"]},
        "send_quote": {"effect": "read"},
        name: {"effect": "read"},
    }
    assert load_settings().eval.live == [] and name in load_settings().eval.tools
    assert all(line.isprintable() for line in Path("curation.toml").read_text().split("\n"))
