import sys
from pathlib import Path

import pytest

from curation import CurationError
from curation.guards.server_config import load_server_config

CONFIG = """{
  // Comments and trailing commas are allowed.
  "servers": {
    "notes": {
      "type": "stdio", "command": "${env:PROGRAM}", "args": ["${workspaceFolder}/server.py", "a//b,]"],
      "envFile": "${workspaceFolder}/.env", "env": {"PORT": 1},
    }, /* last */
  },
}"""


def test_vs_code_file_is_loaded_with_its_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("PROGRAM", sys.executable)
    (file := tmp_path / "project/.vscode/mcp.json").parent.mkdir(parents=True)
    file.write_text(CONFIG)
    (tmp_path / "project/.env").write_text("MODE=test")
    [toolset] = load_server_config(file)
    transport = toolset.wrapped.client.transport
    assert (toolset.wrapped.id, transport.command, transport.cwd) == ("notes", sys.executable, f"{tmp_path}/project")
    assert transport.args == [f"{tmp_path}/project/server.py", "a//b,]"]
    assert transport.env == {"MODE": "test", "PORT": "1"}


def test_input_variable_raises_error():
    Path("mcp.json").write_text('{"servers": {"notes": {"command": "notes", "env": {"KEY": "${input:key}"}}}}')
    with pytest.raises(CurationError, match="uses the input 'key'"):
        load_server_config(Path("mcp.json"))


def test_paths_are_relative_to_the_workspace(tmp_path):
    (file := tmp_path / "project/.vscode/mcp.json").parent.mkdir(parents=True)
    file.write_text('{"servers": {"notes": {"command": "${workspaceRoot}${/}notes", "cwd": "server"}}}')
    transport = load_server_config(file)[0].wrapped.client.transport
    assert (transport.command, transport.cwd) == (f"{tmp_path}/project/notes", f"{tmp_path}/project/server")
