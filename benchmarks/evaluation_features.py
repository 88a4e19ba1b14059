"""Time the gate with reruns, rescoring and the reports as whole processes, and their steps as functions."""

import pickle
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path

from benchmarks.evaluation import AWS_ENVIRONMENT
from benchmarks.measure import ROOT, Options, format_heading, format_row, measure_command
from benchmarks.mining import prefect_server
lazy import curation
lazy from benchmarks.conversation_agent import Script, generate_conversations, parse_turn_id, read_conversations
lazy from curation.evaluation.aggregation import Aggregator
lazy from curation.evaluation.gate.baseline import build_baseline
lazy from curation.evaluation.gate.case_changes import CaseComparer
lazy from curation.evaluation.gate.reruns import plan_reruns
lazy from curation.evaluation.gate.storage import accept_baseline, find_latest_results, save_results
lazy from curation.evaluation.gate.verdict import evaluate_gate
lazy from curation.evaluation.matching.resolver import CallResolver
lazy from curation.evaluation.plan import Overrides, Plan, make_plan
lazy from curation.evaluation.results import Call, EvalResults, Score, Trajectory, Trial
lazy from curation.evaluation.scoring.actions import extract_trial_writes
lazy from curation.report.gate.html import render_gate_report
lazy from curation.report.gate.junit import render_gate_junit
lazy from curation.report.gate.markdown import render_gate_markdown
lazy from curation.report.gate.tables import build_gate_tables
lazy from curation.report.gate.text import format_gate_lines
lazy from curation.settings import load_settings

SMALL_CASE_COUNT, LARGE_CASE_COUNT, LONG_TURN_COUNT = 300, 3000, 12
FLAKY_INTERVAL, BASELINE_REPEAT = 10, 3
# The script repeats the original identifiers, which would not match a redacted recording.
SETTINGS = "[privacy]\nallow = ['(?s).*']\nname_model = 'off'\n[eval]\ntarget = 'support_agent:agent'\n"
AGENT_MODULE = """\
import pathlib, pickle
agent = pickle.loads(pathlib.Path("script.pickle").read_bytes()).create_agent()
"""
# The agent has one broken case, so each interface must report a failed gate. `RESCORE` is a results file, or empty.
CLI_SCRIPT = """\
import os, sys
from curation.cli import main
sys.argv += ["eval", "support", "--rescore", os.environ["RESCORE"], *os.environ["REPORT_OPTIONS"].split()]
try:
    main()
except SystemExit as error:
    assert error.code == 1
"""
API_SCRIPT = """\
import os, curation
evaluation = curation.evaluate("support", rescore=os.environ["RESCORE"])
assert evaluation.results.reruns and evaluation.gate.verdict == "fail"
"""
TEST_MODULE = """\
import os, pytest
def test_gate(golden_gate):
    with pytest.raises(pytest.fail.Exception, match="confirmed by repeated trials"):
        golden_gate("support", rescore=os.environ["RESCORE"])
"""
FLOW_SCRIPT = """\
from curation.flows.evaluate import evaluate
assert "confirmed by repeated trials" in str(evaluate(return_state=True).result(raise_on_failure=False))
"""
INTERFACE_COMMANDS = {
    "CLI": ["-c", CLI_SCRIPT],
    "API": ["-c", API_SCRIPT],
    "pytest": ["-m", "pytest", "-q", "test_gate.py"],
    "Flow": ["-c", FLOW_SCRIPT],
}
GATE, RESCORING, REPORTS = "Gate with reruns", "Rescoring", "Rescoring with all reports"
FEATURE_INTERFACES = {GATE: list(INTERFACE_COMMANDS), RESCORING: ["CLI", "API", "pytest"], REPORTS: ["CLI"]}
"""The flow does not rescore, and only the CLI writes report files. The other reports are part of the gate."""
REPORT_OPTIONS = "--html gate.html --junit gate.xml --markdown gate.md"
STEPS = {
    "load": "Loading the set and indexing its calls",
    "replay": "Answering every call from pooled recordings",
    "save": "Redacting and saving the results",
    "rescore": "`--rescore`, from loading to the verdict",
    "reruns": "Choosing reruns, with one broken case and 10% flaky",
    "reports": "The text, Markdown, JUnit and HTML reports",
}


class StepTimer:
    """CPU seconds by key of `STEPS`."""

    def __init__(self) -> None:
        self.cpu_s: dict[str, float] = {}

    @contextmanager
    def measure(self, step: str) -> Iterator[None]:
        start_time = time.process_time()
        yield
        self.cpu_s[step] = time.process_time() - start_time


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    workloads: list[tuple[int, Path | int]] = (
        [(SMALL_CASE_COUNT, path.resolve()), (LARGE_CASE_COUNT, path.resolve())]
        if (path := options.conversations)
        else [(SMALL_CASE_COUNT, 1), (SMALL_CASE_COUNT, LONG_TURN_COUNT), (LARGE_CASE_COUNT, 1)]
    )
    columns = {}
    for index, (case_count, source) in enumerate(workloads):
        title = f"{case_count:,} cases, {source.name if isinstance(source, Path) else f'{source}-turn conversations'}"
        with ProcessPoolExecutor(1) as process:  # a child's peak memory starts at its parent's
            columns[title] = process.submit(prepare_project, directory / str(index), case_count, source).result()
        yield format_heading(title)
        yield from measure_interfaces(directory / str(index), options.through)
    yield f"\n## Evaluation steps, in CPU seconds\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}"
    for step, label in STEPS.items():
        yield f"| {label} | {' | '.join(f'{cpu_s[step]:.2f}' for cpu_s in columns.values())} |"


def measure_interfaces(directory: Path, interfaces: list[str]) -> Iterator[str]:
    """Yield a row for each feature of each of `interfaces`. Rescoring reads the results of the last gate."""
    environment = AWS_ENVIRONMENT | {"PYTHONPATH": str(ROOT), "RESCORE": ""}
    for feature, names in FEATURE_INTERFACES.items():
        environment["REPORT_OPTIONS"] = REPORT_OPTIONS if feature == REPORTS else ""
        for name in (name for name in names if name.lower() in interfaces):
            with prefect_server(directory.parent) if name == "Flow" else nullcontext({}) as prefect_environment:
                measurement = measure_command(INTERFACE_COMMANDS[name], directory, environment | prefect_environment)
            yield format_row(f"{feature}, {name}", measurement, None)
        if feature == GATE:
            environment["RESCORE"] = find_latest_results(str(directory / ".curation" / "results"))


def prepare_project(directory: Path, case_count: int, source: Path | int) -> dict[str, float]:
    """Write a set of `case_count` cases, its baseline and an agent to `directory`, and return `time_steps` of the set.

    `source` is a file of conversations, or the turn count of generated ones.
    """
    conversations = read_conversations(source) if isinstance(source, Path) else generate_conversations(source)
    directory.mkdir()
    with chdir(directory):
        for name, text in {
            "curation.toml": SETTINGS,
            "support_agent.py": AGENT_MODULE,
            "test_gate.py": TEST_MODULE,
        }.items():
            Path(name).write_text(text)
        (script := Script()).write_log(Path("log.jsonl"), conversations, case_count * 5 // 4)
        curation.mine("log.jsonl", since="all", control=case_count, suspects=0)
        cpu_s = time_steps(script)
        Path("script.pickle").write_bytes(pickle.dumps(script))
    return cpu_s


def time_steps(script: Script) -> dict[str, float]:
    """Time each step on the set in the working directory, without Pydantic AI, which would dominate.

    Then accept the results as the baseline, and give `script` one broken case and some flaky ones.
    """
    timer, agent, settings = StepTimer(), script.create_agent(), load_settings()
    with timer.measure("load"):
        plan = make_plan("support", settings.eval, Overrides(target=agent), output_location=None)
    with timer.measure("replay"):
        trials = [replay_case(plan, name, script) for name in plan.cases]
    unscored_results = Aggregator(plan, None).build_results().model_copy(update={"trials": trials})
    with timer.measure("save"):
        path = save_results(unscored_results, settings.results)
    with timer.measure("rescore"):
        evaluation = curation.evaluate("support", agent, rescore=path)

    finished_cases = [trial.case for trial in trials if trial.trajectory.ending == "finished"]
    broken_case, flaky_cases = finished_cases[1], set(finished_cases[::FLAKY_INTERVAL])
    baseline_trials = evaluation.results.trials * BASELINE_REPEAT
    baseline = build_baseline(evaluation.results.model_copy(update={"trials": baseline_trials}))
    with timer.measure("reruns"):
        results = simulate_reruns(evaluation.results, CaseComparer(baseline), broken_case, flaky_cases)
        gate = evaluate_gate(results, baseline)
    assert [case.name for case in gate.cases if case.status == "regressed"] == [broken_case]
    with timer.measure("reports"):
        for render in (
            build_gate_tables,
            format_gate_lines,
            render_gate_markdown,
            render_gate_junit,
            render_gate_report,
        ):
            assert render(results, gate)

    accept_baseline(evaluation.path)
    writing_cases = (trial.case for trial in trials if ends_with_write(trial.trajectory, plan))
    turn_ids = [parse_turn_id(plan.cases[name].inputs.prompt) for name in writing_cases]
    script.broken_turns, script.flaky_turns = {turn_ids[1]}, set(turn_ids[::FLAKY_INTERVAL])
    return timer.cpu_s


def ends_with_write(trajectory: Trajectory, plan: Plan) -> bool:
    """Return whether the last call of `trajectory` is a successful write, so that omitting it changes the behavior."""
    last_step = trajectory.model_copy(update={"calls": trajectory.calls[-1:]})
    return trajectory.ending == "finished" and bool(extract_trial_writes(last_step, plan.catalog))


def replay_case(plan: Plan, name: str, script: Script) -> Trial:
    """Return an unscored trial of the case `name`, with the answers that replay gives to the calls in `script`."""
    case = plan.cases[name]
    resolver, calls = CallResolver(case.expectation.recording, plan.replay.library, case.scope), []
    ending, tools = "finished", script.tools
    for step, part in enumerate(script.list_calls(parse_turn_id(case.inputs.prompt))):
        if not (match := resolver.resolve(tools[part.tool_name], part.args)):
            ending = "stopped"
            break
        resolver.record_result(tools[part.tool_name], part.args, result := match.call.result)
        calls.append(Call(name=part.tool_name, arguments=part.args, step=step, result=result, answered_by=match.source))
    trajectory = Trajectory(ending=ending, tools=list(script.tools.values()), calls=calls, attempts=1, output="Done.")
    return Trial(case=name, repeat=0, trajectory=trajectory)


def simulate_reruns(
    results: EvalResults, comparer: CaseComparer, broken_case: str, flaky_cases: set[str]
) -> EvalResults:
    """Return `results` with the reruns that the gate asks for, if `broken_case` always fails and `flaky_cases` once."""
    trials = {trial.case: trial for trial in results.trials}

    def create_trial(name: str, repeat: int) -> Trial:
        has_failed = name == broken_case or (name in flaky_cases and not repeat)
        failures = {"finished": Score(status="failed", reason="It crashed.")} if has_failed else {}
        return trials[name].model_copy(update={"repeat": repeat, "scores": trials[name].scores | failures})

    results = results.model_copy(update={"trials": [create_trial(name, 0) for name in trials]})
    while counts := plan_reruns(results, comparer):
        rerun_counts = Counter(trial.case for trial in results.reruns)
        keys = [(name, 1 + rerun_counts[name] + index) for name, count in counts.items() for index in range(count)]
        results = results.model_copy(update={"reruns": [*results.reruns, *(create_trial(*key) for key in keys)]})
    return results
