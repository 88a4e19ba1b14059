import json
import re
import stat
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import Link
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation, Toolset
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.test import TestModel as ToolCallingModel
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

from curation import read_runs
from curation.capture import Capture, JsonLinesSpanExporter
from curation.demo.servers import flight_ops, travel_desk
from curation.errors import CurationError
from curation.traces.run import DEPS_ATTRIBUTE, MCP_SERVER_ATTRIBUTE

TRACE_DIRECTORY = Path("traces")


def run_program(source):
    """Run `source` in a subprocess, because the global tracer provider can be set only once."""
    imports = "import os\nfrom pydantic_ai import Agent\nfrom curation.capture import record_traces\n"
    result = subprocess.run([sys.executable, "-c", imports + textwrap.dedent(source)], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def create_tracer_provider():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(JsonLinesSpanExporter(TRACE_DIRECTORY)))
    return provider


def run_traced_agent(capture, *, call_tools=(), deps=None, include_content=True, capabilities=(), **options):
    settings = InstrumentationSettings(tracer_provider=create_tracer_provider(), include_content=include_content)
    capabilities = [capture, Instrumentation(settings), *capabilities]
    return Agent(ToolCallingModel(call_tools=list(call_tools)), capabilities=capabilities, **options).run_sync(
        "Hello", deps=deps
    )


def read_exported_spans():
    lines = [
        json.loads(line) for path in sorted(TRACE_DIRECTORY.glob("*.jsonl")) for line in path.read_text().splitlines()
    ]
    return [span for line in lines for scope in line["resourceSpans"][0]["scopeSpans"] for span in scope["spans"]]


def get_attribute_by_span(key):
    return {
        span["name"]: attribute["value"]["stringValue"]
        for span in read_exported_spans()
        for attribute in span["attributes"]
        if attribute["key"] == key
    }


def test_record_traces_exports_from_forked_processes_that_exit_abruptly():
    run_program("""
        record_traces("traces", service_version="2.1", environment="staging")
        record_traces("traces")
        if child := os.fork():
            os.waitpid(child, 0)
        Agent("test").run_sync("parent" if child else "child")
        os._exit(0)
    """)
    runs = sorted((run.prompt, run.service_version, run.environment) for run in read_runs(TRACE_DIRECTORY, since="all"))
    assert runs == [("child", "2.1", "staging"), ("parent", "2.1", "staging")]
    assert len(list(TRACE_DIRECTORY.glob("*.jsonl"))) == 2
    assert len(read_exported_spans()) == 4


def test_record_traces_preserves_existing_exporter_and_content_setting():
    run_program("""
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from pydantic_ai.models.instrumented import InstrumentationSettings

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(existing_exporter := InMemorySpanExporter()))
        Agent.instrument_all(InstrumentationSettings(include_content=False))
        record_traces("traces", environment="staging")
        Agent("test").run_sync("a secret")
        assert len(existing_exporter.get_finished_spans()) == 2
    """)
    [run] = read_runs(TRACE_DIRECTORY, since="all")
    assert (run.prompt, run.environment) == (None, "staging")
    assert "a secret" not in json.dumps(read_exported_spans())


def test_files_are_private_and_one_per_utc_day_with_hex_ids():
    tracer, midnight = (
        create_tracer_provider().get_tracer("test"),
        int(datetime(2026, 3, 2, tzinfo=UTC).timestamp() * 1e9),
    )
    first_span = tracer.start_span("first", start_time=midnight - 2)
    first_span.end(midnight - 1)
    tracer.start_span("second", links=[Link(first_span.get_span_context())], start_time=midnight).end(midnight)

    files = sorted(TRACE_DIRECTORY.glob("*.jsonl"))
    assert [path.name[:10] for path in files] == ["2026-03-01", "2026-03-02"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    exported_span, linking_span = read_exported_spans()
    assert (
        exported_span["traceId"]
        == linking_span["links"][0]["traceId"]
        == f"{first_span.get_span_context().trace_id:032x}"
    )
    assert re.fullmatch("[0-9a-f]{16}", exported_span["spanId"])
    assert (exported_span["kind"], exported_span["endTimeUnixNano"]) == (1, str(midnight - 1))


@pytest.mark.parametrize("rules", [None, "*.log"])
def test_gitignore_matches_only_trace_files(rules):
    subprocess.run(["git", "init", "-q"], check=True)
    TRACE_DIRECTORY.mkdir()
    (TRACE_DIRECTORY / "notes.txt").touch()
    if rules:
        (TRACE_DIRECTORY / ".gitignore").write_text(rules)
        (TRACE_DIRECTORY / "old.log").touch()
    run_traced_agent(Capture())
    untracked_files = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True).split()
    assert untracked_files == ["traces/.gitignore"] * bool(rules) + ["traces/notes.txt"]


def test_unwritable_directory_raises_at_startup_and_only_warns_on_export(caplog):
    provider = create_tracer_provider()
    TRACE_DIRECTORY.rename("moved")
    TRACE_DIRECTORY.touch()
    provider.get_tracer("test").start_span("work").end()
    assert "spans were not written" in caplog.text
    with pytest.raises(CurationError, match="traces: cannot write traces"):
        JsonLinesSpanExporter(TRACE_DIRECTORY)


@dataclass
class Deps:
    tenant: str = "acme"
    api_key: str = "not-listed"
    client: object = object()


@pytest.mark.parametrize("deps", [Deps(), vars(Deps())])
def test_only_listed_deps_are_recorded_and_invalid_fields_are_skipped(deps):
    assert run_traced_agent(Capture(deps=["missing", "client", "tenant"]), deps=deps).output
    assert get_attribute_by_span(DEPS_ATTRIBUTE) == {"invoke_agent agent": '{"tenant":"acme"}'}
    assert "not-listed" not in json.dumps(read_exported_spans())


def test_deps_are_omitted_when_include_content_is_false():
    run_traced_agent(Capture(deps=["tenant"]), deps=Deps(), include_content=False)
    assert read_exported_spans()
    assert "acme" not in json.dumps(read_exported_spans())


def get_local_value() -> str:
    return "here"


@pytest.mark.parametrize(
    ("wrap_toolset", "name"),
    [
        (lambda server: server, "travel_policy"),
        (lambda server: server.prefixed("a").filtered(lambda ctx, tool: True).prefixed("b"), "b_a_travel_policy"),
        (lambda server: server.renamed({"rules": "travel_policy"}), "rules"),
        (
            lambda server: CombinedToolset([MCPToolset(flight_ops).prefixed("x"), server]).prefixed("all"),
            "all_travel_policy",
        ),
        (lambda server: lambda ctx: server.prefixed("dynamic"), "dynamic_travel_policy"),
    ],
)
def test_mcp_server_name_is_recorded_through_wrapper_toolsets(wrap_toolset, name):
    run_traced_agent(
        Capture(),
        call_tools=[name, "get_local_value"],
        tools=[get_local_value],
        toolsets=[wrap_toolset(MCPToolset(travel_desk, id="desk"))],
    )
    assert get_attribute_by_span(MCP_SERVER_ATTRIBUTE) == {f"execute_tool {name}": "desk"}


def test_mcp_server_name_is_recorded_for_uncalled_tools():
    combined_toolset = CombinedToolset([FunctionToolset([get_local_value]), MCPToolset(flight_ops, id="ops")]).prefixed(
        "p"
    )
    run_traced_agent(
        Capture(), toolsets=[combined_toolset], capabilities=[Toolset(MCPToolset(travel_desk)).prefix_tools("q")]
    )
    [run] = read_runs(TRACE_DIRECTORY, since="all")
    servers = {tool.name: tool.server for tool in run.tools}
    assert (servers["p_get_local_value"], servers["p_flight_status"], servers["q_send_receipt"]) == (
        None,
        "ops",
        "travel_desk",
    )
