"""Load the MCP servers of a client configuration file, in the `mcpServers` format or in VS Code's."""

import json
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy from dotenv import dotenv_values
lazy from pydantic_ai.mcp import load_mcp_toolsets
lazy from pydantic_ai.toolsets import AbstractToolset

from curation.errors import CurationError

_STRING = r'("(?:[^"\\]|\\.)*+")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")
_VS_CODE_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([^}]+)\}")


def load_server_config(file: Path) -> list[AbstractToolset[Any]]:
    """Return a toolset for each server in `file`.

    Raises:
        ValueError: If the file is malformed, or refers to an undefined environment variable.
        CurationError: If a server needs a value that VS Code prompts for.
    """
    if (servers := _read_vs_code_servers(file)) is None:
        return load_mcp_toolsets(file)
    converted_servers = {name: _convert_server(server, file) for name, server in servers.items()}
    with TemporaryDirectory() as directory:  # `load_mcp_toolsets` accepts only a path
        converted_file = Path(directory, "mcp.json")
        converted_file.write_text(json.dumps({"mcpServers": converted_servers}))
        return load_mcp_toolsets(converted_file)


def _read_vs_code_servers(file: Path) -> dict[str, Any] | None:
    """Return the `servers` of `file`, which can have comments and trailing commas. None for any other format."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        for pattern in (_COMMENT, _TRAILING_COMMA):
            text = pattern.sub(lambda match: match[1] or "", text)
        document = json.loads(text)
    except ValueError, RecursionError:
        return None
    match document:
        case {"servers": dict(servers)} | {"mcp": {"servers": dict(servers)}}:
            other_servers = document.get("mcpServers")
            return servers | other_servers if isinstance(other_servers, dict) else servers
    return None


def _convert_server(server: Any, file: Path) -> Any:
    """Convert VS Code's entry `server` in `file` to an `mcpServers` entry."""
    if not isinstance(server, dict):
        return server
    directory = file.absolute().parent
    workspace = directory.parent if directory.name == ".vscode" else Path.cwd()
    server = _expand_variables(server, file, workspace)
    if isinstance(working_directory := server.get("cwd") or "", str) and not working_directory.startswith("${"):
        server["cwd"] = str(workspace / working_directory)
    if isinstance(environment := server.get("env") or {}, dict):
        if isinstance(environment_file := server.get("envFile"), str):
            with (workspace / environment_file).open(encoding="utf-8") as stream:
                environment = dict(dotenv_values(stream=stream)) | environment
        server["env"] = {name: str(value) for name, value in environment.items() if value is not None}
    return server


def _expand_variables(value: Any, file: Path, workspace: Path) -> Any:
    """Expand VS Code's variables in `value`. `${env:NAME}` becomes `${NAME}`, which `load_mcp_toolsets` expands."""
    if isinstance(value, dict):
        return {key: _expand_variables(child, file, workspace) for key, child in value.items()}
    if isinstance(value, list):
        return [_expand_variables(child, file, workspace) for child in value]
    predefined_values = {
        "workspaceFolder": str(workspace),
        "workspaceRoot": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": str(Path.home()),
        "pathSeparator": os.sep,
        "/": os.sep,
    }

    def expand_variable(match: re.Match[str]) -> str:
        namespace, name = match.groups()
        if namespace == "input":
            raise CurationError(
                f"{file} uses the input {name!r}, which only VS Code can prompt for. "
                "Replace it with ${env:NAME}, and set that environment variable."
            )
        return f"${{{name}}}" if namespace else predefined_values.get(name, match[0])

    return _VS_CODE_VARIABLE.sub(expand_variable, value) if isinstance(value, str) else value
