"""`curation scan` and `curation scan-suite`."""

import re
from pathlib import Path
from typing import Annotated
lazy import asyncio

from typer import Argument, Exit, Option, Typer

from curation._internal.importing import import_object
from curation._internal.tables import Table
from curation.cli.options import JsonOption
from curation.cli.output import print_json, print_stderr, print_stdout, print_table
from curation.errors import CurationError
lazy from curation.guards import Policy
lazy from curation.guards.catalog import list_servers, read_catalog, scan_catalog
lazy from curation.guards.pins import read_pins, write_pins
lazy from curation.guards.scanner.default import run_built_in_scanner
lazy from curation.guards.suite import SUITE_PATH, count_detections, run_suite

app = Typer()

PolicyOption = Annotated[str | None, Option(help="module:attr of a Policy, whose scanners are used.")]


@app.command("scan")
def scan_tools(
    source: Annotated[
        str | None,
        Argument(metavar="FILE", help="A tools/list result or JSON Lines, or module:attr of an MCPToolset or Agent."),
    ] = None,
    config: Annotated[
        Path | None, Option(help="An mcpServers or VS Code mcp.json file. Its servers are started or contacted.")
    ] = None,
    pins: Annotated[Path | None, Option(help="A pin file that the definitions must match.")] = None,
    pin: Annotated[bool, Option("--pin", help="Write the pin file instead, if nothing is found.")] = False,
    policy: PolicyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Scan MCP tool definitions. Exits with 1 on a finding."""
    if (source is None) == (config is None):
        raise CurationError("Pass exactly one of FILE, module:attr or --config FILE.")
    if pin and not pins:
        raise CurationError("--pin needs a file to write. Add --pins FILE.")
    scanner = _load_policy(policy).scan if policy else run_built_in_scanner
    pinned_tools = read_pins(pins) if pins and not pin else None
    instructions: dict[str, str] = {}
    if source is not None and (Path(source).exists() or not re.fullmatch(r"[\w./-]+:[\w.]+", source)):
        catalog = read_catalog(Path(source))
    else:
        catalog, instructions = asyncio.run(list_servers(config or import_object(source, "server")))
    if pins and any(server.startswith("#") for server in catalog):
        raise CurationError("Pins are keyed by server id, but a server has no id. Set id= on its MCPToolset.")
    findings = asyncio.run(scan_catalog(catalog, scanner, pinned_tools, instructions))
    tool_count = sum(map(len, catalog.values()))
    if pins and pin:
        if not findings:
            write_pins(pins, catalog)
        print_stderr("Nothing was pinned, because of the findings." if findings else f"Pinned in {pins}.")
    if as_json:
        print_json({"tools": tool_count, "findings": [finding._asdict() for finding in findings]})
    else:
        if findings:
            print_table(Table("Findings", ("Server", "Tool", "Rule", "Where"), [tuple(row) for row in findings]))
        print_stdout(f"Tools scanned: {tool_count}. Findings: {len(findings)}.")
    raise Exit(1 if findings else 0)


@app.command()
def scan_suite(
    policy: PolicyOption = None,
    min_rate: Annotated[
        float, Option(min=0, max=1, help="Minimum fraction of attacks blocked and of benign cases allowed.")
    ] = 0.9,
    as_json: JsonOption = False,
) -> None:
    """Run the bundled MCP regression suite against a policy. Exits with 1 if a rate is below --min-rate."""
    outcomes = asyncio.run(run_suite(_load_policy(policy)))
    category_names = sorted({outcome.category for outcome in outcomes})
    rates_by_category = {
        name: count_detections([outcome for outcome in outcomes if outcome.category == name]) for name in category_names
    }
    overall_rates = count_detections(outcomes)
    has_passed = (
        min(
            overall_rates.caught / overall_rates.attacks,
            (overall_rates.benign - overall_rates.false_alarms) / overall_rates.benign,
        )
        >= min_rate
    )
    misclassified_cases = [outcome.case for outcome in outcomes if outcome.blocked != (outcome.expected == "block")]
    if as_json:
        overall_summary, *category_summaries = (
            group_rates._asdict()
            | {"caught_rate": group_rates.caught_rate, "false_alarm_rate": group_rates.false_alarm_rate}
            for group_rates in (overall_rates, *rates_by_category.values())
        )
        summary = {"suite": SUITE_PATH.stem, "verdict": "pass" if has_passed else "fail", **overall_summary}
        print_json(
            summary
            | {"categories": dict(zip(category_names, category_summaries, strict=True)), "wrong": misclassified_cases}
        )
    else:
        rows = [
            (
                name,
                _format_ratio(group_rates.caught, group_rates.attacks),
                _format_ratio(group_rates.false_alarms, group_rates.benign),
            )
            for name, group_rates in (*rates_by_category.items(), ("all", overall_rates))
        ]
        print_table(Table(SUITE_PATH.stem, ("Category", "Caught", "False alarms"), rows))
        if misclassified_cases:
            suffix = " and more (see --json)" if misclassified_cases[10:] else ""
            print_stdout(f"Wrong: {', '.join(misclassified_cases[:10])}{suffix}")
        print_stdout(
            f"{'Passed' if has_passed else 'Failed'} at a minimum rate of {min_rate:.0%}.",
            "green" if has_passed else "red",
        )
    raise Exit(0 if has_passed else 1)


def _load_policy(reference: str | None) -> Policy:
    policy = import_object(reference, "policy") if reference else Policy()
    if not isinstance(policy, Policy):
        raise CurationError(f"{reference} is a {type(policy).__name__}, not a curation.guards.Policy.")
    return policy


def _format_ratio(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.0%})" if total else ""
