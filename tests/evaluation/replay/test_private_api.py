"""Replay depends on private names of Pydantic AI."""

import subprocess
import sys
from pathlib import Path

import pytest

from curation.evaluation.replay.private_api import find_missing_names

APPLICATION_SOURCE = """
from pathlib import Path
from pydantic_ai import Agent

agent = Agent("test", tools=[lambda: Path("side-effect").touch()])
"""


def test_installed_pydantic_ai_has_all_required_private_names():
    assert list(find_missing_names()) == []


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("del pydantic_ai.tool_manager.ToolManager._raw_execute", "ToolManager._raw_execute"),
        ("sys.modules['pydantic_ai.toolsets._definition_gate'] = None", "DefinitionGate"),
    ],
)
def test_evaluation_stops_before_any_tool_runs_if_a_private_name_is_missing(statement, name):
    Path("app.py").write_text(APPLICATION_SOURCE)
    Path("cases.yaml").write_text("cases: [{name: first, inputs: hello}]")
    script = f"import sys, pydantic_ai.tool_manager; {statement}; from curation.cli import main; main()"
    command = [sys.executable, "-c", script, "eval", "cases.yaml", "--target", "app:agent"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and name in result.stderr and "Traceback" not in result.stderr
    assert not Path("side-effect").exists()
