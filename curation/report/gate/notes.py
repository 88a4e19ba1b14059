"""The run summary: size, cost, answer sources, calibration, crashes and unscored trials."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from curation._internal.tables import format_dollars
from curation._internal.text import format_count, format_single_line
from curation.evaluation.gate.baseline import compute_cost_and_latency
from curation.evaluation.gate.report import GateReport
from curation.evaluation.results import UNTESTED_STATUSES, CalibrationStatus, EvalResults
from curation.report.filters import format_percent
from curation.report.gate.failures import has_simulated_answer
from curation.report.gate.new_cases import format_new_case_notes
from curation.report.gate.redaction import MAX_LINE_CHARS, format_redacted_line

MAX_CRASHES = 3
MAX_AXIS_NAMES = 5
MAX_ERROR_CHARS = 300
UNSCORED_CAUSES = {
    "stopped": "stopped at a call that nothing could answer",
    "outage": "met a provider's outage",
    "not_run": "never ran",
}


def format_notes(results: EvalResults, report: GateReport) -> list[str]:
    """Return the lines of the run summary for `results` and `report`, including those of `format_warnings`."""
    lines = [*_describe_run(results, report), *_describe_answer_sources(results), *_describe_calibrations(report)]
    lines += map(format_redacted_line, results.notes)
    lines += format_new_case_notes(results, report)
    lines += map(format_redacted_line, report.notes)
    if count := sum(any(score.status == "skipped" for score in trial.scores.values()) for trial in results.trials):
        lines.append(f"Skipped: later axes in {format_count(count, 'trial')} that failed a cheaper check.")
    return [format_single_line(line, MAX_LINE_CHARS) for line in lines] + format_warnings(results)


def format_warnings(results: EvalResults) -> list[str]:
    """Return lines on what a passing gate can hide in `results`: crashes, unscored trials and unexercised agents."""
    return [*_describe_crashes(results), *_describe_unscored_trials(results), *_describe_unexercised_agents(results)]


def _describe_run(results: EvalResults, report: GateReport) -> Iterator[str]:
    summary_parts = [f"{format_count(len(results.cases), 'case')}, {format_count(results.repeat, 'repeat')}"]
    if results.reruns:
        case_count = len({trial.case for trial in results.reruns})
        summary_parts.append(f"{format_count(len(results.reruns), 'rerun')} of {format_count(case_count, 'case')}")
    if results.models:
        summary_parts.append(f"model {', '.join(results.models)}")
    if results.judge_model:
        summary_parts.append(f"judge {results.judge_model}")
    trials = [*results.trials, *results.reruns]
    if agent_cost := sum(trial.trajectory.cost_usd or 0 for trial in trials):
        summary_parts.append(f"the agent cost {format_dollars(agent_cost)}")
    if judge_cost := sum(trial.judge_cost_usd or 0 for trial in trials):
        summary_parts.append(f"judging cost {format_dollars(judge_cost)}")
    if rerun_cost := sum((trial.trajectory.cost_usd or 0) + (trial.judge_cost_usd or 0) for trial in results.reruns):
        summary_parts.append(f"reruns account for {format_dollars(rerun_cost)} of the total")
    if (median := compute_cost_and_latency(results.trials).median_s) is not None:
        summary_parts.append(f"median latency {median:.2f} s")
    yield "; ".join(summary_parts) + "."
    if report.baseline:
        yield f"Baseline: {report.baseline}."


def _describe_answer_sources(results: EvalResults) -> Iterator[str]:
    counts = Counter[str](
        call.answered_by for trial in results.trials for call in trial.trajectory.calls if call.answered_by
    )
    counts["no answer"] = sum(trial.trajectory.unanswered_call is not None for trial in results.trials)
    if total := counts.total():
        shares = (f"{source} {format_percent(count, total)}" for source, count in counts.most_common() if count)
        yield f"Answers to {format_count(total, 'tool call')}: {', '.join(shares)}."
    if simulated_cases := {trial.case for trial in results.trials if has_simulated_answer(trial)}:
        yield (
            f"Simulated: a model wrote {format_count(counts['simulator'], 'tool result')} "
            f"in {format_count(len(simulated_cases), 'case')}. They may differ from the real tool's."
        )


def _describe_calibrations(report: GateReport) -> Iterator[str]:
    axes_by_status = defaultdict(list)
    for name, axis in report.axes.items():
        if axis.standing:
            axes_by_status[_format_calibration_status(axis.standing)].append(format_single_line(name, 60))
    for status_text, names in axes_by_status.items():
        omitted_suffix = f" and {len(names) - MAX_AXIS_NAMES:,} more" if names[MAX_AXIS_NAMES:] else ""
        axis_list = (
            "every judged axis"
            if len(axes_by_status) == 1 and omitted_suffix
            else ", ".join(names[:MAX_AXIS_NAMES]) + omitted_suffix
        )
        yield f"Judge of {axis_list}: {status_text}."


def _format_calibration_status(calibration: CalibrationStatus) -> str:
    kappa_text = (
        f"kappa {'unknown' if calibration.kappa is None else format(calibration.kappa, 'z.2f')} on "
        f"{format_count(calibration.n or 0, 'label')}"
    )
    return {
        "trusted": kappa_text,
        "below_floor": f"{kappa_text}, below the floor of {calibration.floor:g}",
        "too_few": f"{kappa_text}, too few to be reliable",
        "one_class": f"{kappa_text}, all of one class",
        "lapsed": f"calibration lapsed, since the {calibration.changed} changed",
        "uncalibrated": "uncalibrated",
    }[calibration.status]


def _describe_crashes(results: EvalResults) -> Iterator[str]:
    errors = Counter(trial.trajectory.error for trial in results.trials if trial.trajectory.ending == "crashed")
    for error, count in errors.most_common(MAX_CRASHES):
        message = format_redacted_line(error or "no message", MAX_ERROR_CHARS)
        yield f"Crashed: {format_count(count, 'trial')} with {message}"
    if omitted_count := sum(count for _, count in errors.most_common()[MAX_CRASHES:]):
        yield f"Crashed: {format_count(omitted_count, 'more trial')} with other errors."
    if timeout_count := sum(trial.trajectory.ending == "timed_out" for trial in results.trials):
        yield f"Timed out: {format_count(timeout_count, 'trial')}."


def _describe_unscored_trials(results: EvalResults) -> Iterator[str]:
    causes: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for trial in results.trials:
        status = trial.trajectory.ending
        errors = [score.reason for score in trial.scores.values() if score.status == "errored"]
        if status in UNSCORED_CAUSES or (errors and status not in UNTESTED_STATUSES):
            cause = UNSCORED_CAUSES.get(status, "could not be scored on some axis")
            causes[cause] += 1
            if cause not in examples and (example := next(filter(None, [trial.trajectory.error, *errors]), None)):
                examples[cause] = f" First: {format_redacted_line(example, MAX_ERROR_CHARS)}"
    for cause, count in causes.most_common():
        yield f"Unscored: {format_count(count, 'trial')} {cause}.{examples.get(cause, '')}"


def _describe_unexercised_agents(results: EvalResults) -> Iterator[str]:
    for name in results.unexercised_agents:
        yield (
            f"Not exercised: the agent {format_redacted_line(name, 80)} ran in production but in no trial. "
            "To test it, list the tool that delegates to it in `live` under [eval]."
        )
