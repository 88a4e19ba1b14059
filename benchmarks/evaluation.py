"""Gate an unchanged agent on five judged axes, beside stock Pydantic Evals with three repeats and five LLMJudges."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, Popen

from benchmarks.measure import FAKES_COMMAND, ROOT, Options, format_heading, format_row, measure_command
from benchmarks.mining import prefect_server

CASES, STOCK_REPEAT, CONCURRENCY, LATENCY_S = 300, 3, 50, 1.0
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
SETTINGS = f"""\
[eval]
target = "benchmarks.plain_evaluation:agent"
judge_model = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
concurrency = {CONCURRENCY}
live = ["search_flights"]
axes.tool_choice.enabled = false
axes.grounded_claims.enabled = false
"""
INTERFACE_COMMANDS = {
    "CLI": ["-m", "curation", "eval", "cases.json"],
    "API": ["-c", "import curation; assert curation.evaluate('cases.json').gate.verdict == 'pass'"],
    "pytest": ["-m", "pytest", "-q", "test_gate.py"],
    "Flow": ["-c", "from curation.flows.evaluate import evaluate; evaluate()"],
}
PUBLISH_SCRIPT = f"import curation; assert len(curation.mine('runs.csv', since='all')[0].golden.records) == {CASES}"
ACCEPT_SCRIPT = """\
import sys, curation
from curation.evaluation.gate.storage import accept_baseline
evaluation = curation.evaluate(sys.argv[1], baseline=False)
accept_baseline(evaluation.path, evaluation.results.baseline_path)
"""
VERIFY_SCRIPT = f"""\
from pathlib import Path
from curation.evaluation.gate.storage import read_baseline, read_results
from curation.evaluation.gate.verdict import evaluate_gate
from curation.settings import load_settings
results = read_results(str(max(Path(load_settings().results).rglob("*.json"), key=lambda path: path.stat().st_mtime)))
judged_axes = [axis.name for axis in results.axes if axis.kind == "judge"]
gate = evaluate_gate(results, read_baseline(results.baseline_path))
assert len(results.trials) == {CASES} and len(judged_axes) == 5, judged_axes
assert all(trial.scores[axis].status == "passed" for trial in results.trials for axis in judged_axes)
assert gate.verdict == "pass" and all(gate.axes[axis].baseline for axis in judged_axes)
"""
"""Checks that the latest evaluation judged every case on five axes, and that each has a baseline."""


@dataclass
class BedrockSession:
    """The environment that selects a fake Bedrock, and its counts once it has stopped."""

    environment: dict[str, str]
    request_count: int = 0
    peak_request_count: int = 0
    judge_tokens: int = 0


@contextmanager
def serve_bedrock(latency_s: float) -> Iterator[BedrockSession]:
    command = [*FAKES_COMMAND, "serve-bedrock", str(latency_s)]
    with Popen(command, cwd=ROOT, stdin=PIPE, stdout=PIPE, text=True) as process:
        endpoint = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": process.stdout.readline().strip(), "PYTHONPATH": str(ROOT)}
        yield (session := BedrockSession(AWS_ENVIRONMENT | endpoint))
        counts = map(int, process.communicate()[0].split())
        session.request_count, session.peak_request_count, session.judge_tokens = counts


def prepare_project(directory: Path, *, has_flow: bool) -> None:
    """Write the cases and settings to `directory`, and accept a baseline, as the agent's last release would have."""
    requests = [f"Book flight {number} from Oslo to Lima for next Sunday." for number in range(CASES)]
    (directory / "cases.json").write_text(json.dumps({"cases": [{"inputs": request} for request in requests]}))
    references = ["cases.json"]
    if has_flow:  # it takes only a published set
        (directory / "runs.csv").write_text("prompt,attempts\n" + "".join(f"{request},2\n" for request in requests))
        measure_command(["-c", PUBLISH_SCRIPT], directory, {"CURATION_PRIVACY__NAME_MODEL": "off"})
        references += [path.parent.name for path in (directory / "golden_sets").glob("*/v1")]
    (directory / "curation.toml").write_text(SETTINGS)
    (directory / "test_gate.py").write_text("def test_gate(golden_gate):\n    golden_gate('cases.json')\n")
    with serve_bedrock(0) as session:
        for reference in references:
            measure_command(["-c", ACCEPT_SCRIPT, reference], directory, session.environment)


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    prepare_project(directory, has_flow="flow" in options.through)
    stock_command = ["-m", "benchmarks.plain_evaluation", "cases.json", str(STOCK_REPEAT), str(CONCURRENCY)]
    commands = {name: command for name, command in INTERFACE_COMMANDS.items() if name.lower() in options.through}
    yield format_heading(f"Gating {CASES} cases at a concurrency of {CONCURRENCY} and {LATENCY_S:g} s a request")
    baseline, stock_tokens, usage_rows = None, None, []
    for name, arguments in (({"Stock Pydantic Evals": stock_command} if options.baseline else {}) | commands).items():
        with (
            prefect_server(directory) if name == "Flow" else nullcontext({}) as prefect_environment,
            serve_bedrock(LATENCY_S) as session,
        ):
            measurement = measure_command(arguments, directory, prefect_environment | session.environment)
        if arguments is stock_command:
            baseline, stock_tokens = measurement, session.judge_tokens
        else:
            measure_command(["-c", VERIFY_SCRIPT], directory)
        yield format_row(name, measurement, baseline)
        share = f"{session.judge_tokens / stock_tokens:.1%}" if stock_tokens else ""
        usage_rows.append(
            f"| {name} | {session.request_count:,} | {session.peak_request_count} | "
            f"{session.judge_tokens:,} | {share} |"
        )
    yield "\n| | Requests | Most in flight | Judge input tokens | Share of stock |\n|---|--:|--:|--:|--:|"
    yield from usage_rows
