"""Summarize the demo's suspects and each of its evaluations in a few lines, so that all of them fit on one screen."""

from collections import Counter
from collections.abc import Iterator
from datetime import date

from curation._internal.text import format_count
from curation.evaluation.api import Evaluation
from curation.evaluation.behavior import ACTIONS
from curation.evaluation.results import EvalResults
from curation.report.gate.changes import format_request
from curation.report.gate.text import format_verdict_overview
from curation.sets.golden import GoldenSet

EXAMPLE_AXES = (ACTIONS, "flight_id")


def format_suspects(golden_set: GoldenSet) -> list[str]:
    """Return the largest group of suspects in `golden_set`, with one request, its output and its main risk reason."""
    suspects = [case for case in golden_set.records if case.metadata.stratum == "suspect"]
    if not suspects:
        return ["  Triage found no suspects."]
    [(group_id, case_count)] = Counter(case.metadata.signatures[0] for case in suspects).most_common(1)
    title = next(signature.title for signature in golden_set.manifest.signatures if signature.id == group_id)
    example = min((c for c in suspects if c.metadata.signatures[0] == group_id), key=lambda c: len(c.inputs.prompt))
    lines = [
        f"  Triage found {format_count(case_count, 'suspect')} with no retry, no feedback and no model call: {title}",
        f'  For example, "{example.inputs.prompt}"',
    ]
    output = example.metadata.observed_output or {}
    if departure_date := output.get("departure_date"):
        lines.append(f"    Booked {output['flight_id']}, on {date.fromisoformat(departure_date):%A %Y-%m-%d}.")
    return [*lines, f"    Risk {example.metadata.risk}: {example.metadata.risk_reasons[0]}"]


def format_summary(evaluation: Evaluation) -> list[str]:
    """Return the verdict of `evaluation` and its reasons, then a failed case or, if none, the sources of answers."""
    *verdict_lines, axis_count_line = format_verdict_overview(evaluation.gate)
    if evaluation.gate.verdict != "pass":
        return [*verdict_lines, *_format_failed_case(evaluation.results)]
    trials = evaluation.results.trials
    finished_count = sum(trial.trajectory.ending == "finished" for trial in trials)
    counts = Counter(call.answered_by for trial in trials for call in trial.trajectory.calls if call.answered_by)
    return [
        *verdict_lines,
        f"{axis_count_line} The model varies its calls, and {finished_count} of {len(trials)} trials finished.",
        f"  Tool results, with no stubs: {', '.join(f'{source} {count}' for source, count in counts.most_common())}.",
    ]


def _format_failed_case(results: EvalResults) -> Iterator[str]:
    for trial in results.trials:
        for axis in EXAMPLE_AXES:
            if (score := trial.scores.get(axis)) and score.status == "failed" and trial.trajectory.ending == "finished":
                yield f'  For example, "{format_request(results, trial.case)}"'
                yield f"    {axis}: {score.reason}"
                return
