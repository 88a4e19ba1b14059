import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import curation
from curation.cli import app
from curation.sets.cases import RecordedRetry
from curation.sets.group_ids import resolve_group_id
from curation.sets.manifest import Signature
from tests.support.failure_groups import INVALID_AMOUNT, build_refund_case, create_refund_agent, publish_window

JSON_BLOCK = re.compile(r"^```json\n(.*?)\n```$", re.DOTALL | re.MULTILINE)


def test_brief_has_the_step_a_similar_run_the_tool_links_and_a_working_command(monkeypatch):
    cases = [
        build_refund_case("case-1", "Refund the broken kettle", "$5", INVALID_AMOUNT),
        build_refund_case("control-near", "Refund the broken lamp", 5),
    ]
    publish_window(0, [4] * 30, cases=cases, trace_url="https://traces.example.com/t/{trace_id}")
    monkeypatch.setitem(sys.modules, "shop_agent", SimpleNamespace(agent=create_refund_agent([5])))
    monkeypatch.setenv("CURATION_EVAL__TARGET", "shop_agent:agent")
    brief = curation.build_failure_brief("aa")
    _, step, tool, failed_run, similar_run = map(json.loads, JSON_BLOCK.findall(brief))
    assert (step["field"], step["rejected_value"], step["accepted_on_retry"]) == ("amount", "$5", {"amount": 5})
    assert tool["parameters"]["required"] == ["amount"]
    assert (failed_run["request"], similar_run["request"]) == ("Refund the broken kettle", "Refund the broken lamp")
    assert "(<https://traces.example.com/t/trace-case-1>)" in brief
    arguments = shlex.split(re.search(r"```sh\ncuration (.*)", brief)[1])
    result = CliRunner().invoke(app, [*arguments, "--save", "results.json"])
    assert result.exit_code == 0, result.output
    assert list(json.loads(Path("results.json").read_text())["cases"]) == ["case-1"]


def test_group_evaluation_fails_on_a_retry_that_the_gate_allows(monkeypatch):
    signature = Signature(id="s-bb22", title="refund: too high", cause="tool_model_retry", tool="refund")
    case, recording = build_refund_case("case-1", "Refund it", 0, signature)
    retry = RecordedRetry(cause="tool_model_retry", tool="refund", message="Too high")
    case = case.model_copy(update={"metadata": case.metadata.model_copy(update={"retries": [retry]})})
    calls = [recording.calls[0].model_copy(update={"result": "Too high"}), recording.calls[1]]
    publish_window(0, [4] * 30, signature, [(case, recording.model_copy(update={"calls": calls}))])
    monkeypatch.setitem(sys.modules, "shop_agent", SimpleNamespace(agent=create_refund_agent([0, 5])))
    arguments = ["eval", "shop", "--target", "shop_agent:agent", "--group", "bb", "--no-baseline"]
    result = CliRunner().invoke(app, arguments)
    assert "Gate passed" in result.output
    assert "1 of 1 decided case still had this failure" in result.output
    assert result.exit_code == 1


def test_trace_text_stays_inside_data_blocks():
    text = "MARKER\n```\n# Heading\u2028```sh\n<b>\x1b[2J\U000e0041 jane.doe@mailhost.net"
    signature = INVALID_AMOUNT.model_copy(update={"title": text, "likely_cause": text})
    case, recording = build_refund_case("case-1", text + "x" * 50_000, {text: text}, signature)
    case = case.model_copy(update={"metadata": case.metadata.model_copy(update={"trace_id": text})})
    publish_window(0, [4] * 30, signature, [(case, recording)])
    brief = curation.build_failure_brief("s-aa11", "shop")
    blocks = JSON_BLOCK.findall(brief)
    assert json.loads(blocks[0])["title"].startswith("MARKER\n```\n# Heading\u2028")
    assert all(json.loads(block) and "```" not in block for block in blocks)
    assert "MARKER" not in JSON_BLOCK.sub("", brief)
    assert brief.replace("\n", "").isprintable()
    assert "jane.doe" not in brief
    assert len(brief) < 10_000


def test_group_that_left_the_set_has_a_brief_without_a_command():
    publish_window(0, [4] * 30)
    publish_window(30, [0] * 30)
    brief = curation.build_failure_brief("aa")
    assert "**fixed**" in brief
    assert "curation eval" not in brief


@pytest.mark.parametrize(
    ("prefix", "message"), [("s-a", "2 groups start with"), ("b", "no failure"), ("", "no failure")]
)
def test_prefix_must_identify_one_group(prefix, message):
    with pytest.raises(curation.CurationError, match=message):
        resolve_group_id("shop@v1", prefix, ["s-a1", "s-a2"])
