import sys
from pathlib import Path
from types import ModuleType

import pytest
from mcp.server import MCPServer
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"mcpServers": {},\n}', "line 2"),
        ('{"servers": {"notes": {"env": {"KEY": "CANARY"}}}}', "either `command` or `url`"),
        ('{"mcpServers": {"notes": {"command": "x", "args": "CANARY"}}}', "mcpServers.notes.args"),
        ('{"mcpServers": {"notes": {"command": "CANARY ${NEVER_SET}"}}}', "NEVER_SET"),
    ],
)
def test_invalid_config_error_reports_cause_without_values(cli, text, cause):
    Path("mcp.json").write_text(text)
    result = cli("scan", "--config", "mcp.json")
    assert (result.code, cause in result.err, "CANARY" in result.err) == (2, True, False)


@pytest.mark.parametrize("has_dynamic_toolset", [False, True])
def test_scan_warns_about_dynamic_toolsets(cli, monkeypatch, has_dynamic_toolset):
    app = ModuleType("served_app")
    app.agent = Agent("test", toolsets=[MCPToolset(MCPServer("notes")), *[lambda ctx: None] * has_dynamic_toolset])
    monkeypatch.setitem(sys.modules, "served_app", app)
    result = cli("scan", "served_app:agent")
    assert (result.code, "were not scanned" in result.err) == (0, has_dynamic_toolset)
