"""Calibrate a judge by comparing its verdicts on a golden set's recorded runs with human labels."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from curation._internal.importing import import_object
from curation._internal.progress import Progress, ignore_progress
from curation._internal.tables import format_dollars
from curation._internal.text import format_count
from curation.errors import CurationError
from curation.evaluation.judges.agreement import BINARY_LABELS, Agreement, BinaryLabel, LabelPair, compute_agreement
from curation.evaluation.judges.judge import is_request_failure
from curation.evaluation.judges.panel import JudgeModels, Panel, create_panel
from curation.evaluation.judges.rubrics import Rubric
from curation.evaluation.llm.metering import Budget
from curation.evaluation.llm.preflight import run_preflight
from curation.evaluation.recorded_runs import RecordedRun
from curation.evaluation.results import Score
from curation.evaluation.scoring.axes import choose_rubrics
from curation.evaluation.target import Target
from curation.evaluation.validation.csv_calibration import (
    LABEL_ALIASES,
    MAX_SUGGESTED_CASES,
    CalibrationReport,
    read_label_csv,
)
from curation.sets.calibrations import CALIBRATION_FILENAME, Calibration, add_calibrations, sync_calibrations
from curation.sets.golden import GoldenSet
from curation.sets.labels import group_labels_by_case, sync_labels
from curation.settings import EvalSettings

LabelsByAxis = dict[str, dict[str, BinaryLabel]]  # by axis, then by case


def calibrate_set(
    golden_set: GoldenSet,
    settings: EvalSettings,
    *,
    labels: Path | None = None,
    judge_model: JudgeModels | None = None,
    progress: Progress = ignore_progress,
) -> CalibrationReport:
    """Measure the judge's agreement with human labels, and save the calibrations in the set's directory.

    Args:
        golden_set: The set whose recorded runs are judged.
        settings: The `[eval]` settings.
        labels: A CSV file of labels, which take precedence over those stored with the set.
        judge_model: Overrides `settings.judge_model`.
        progress: Receives progress updates.

    Returns:
        The agreement on each axis. An axis with no labels or with failed judge requests is not saved.

    Raises:
        CurationError: If no judge is configured, `labels` is invalid, or the estimated cost exceeds the cap.
    """
    if not (panel := create_panel(judge_model or settings.judge_model, concurrency=settings.concurrency)):
        raise CurationError("There is no judge to calibrate. Pass --judge-model, or set `judge_model` under [eval].")
    rubrics = _load_rubrics(golden_set, settings)
    runs = {case.name: RecordedRun(case, golden_set.recordings[case.name], rubrics) for case in golden_set.records}
    labels_by_axis, excluded_counts = _load_labels(golden_set, labels, runs, rubrics)
    labeled_runs = [
        run for name, run in runs.items() if any(name in axis_labels for axis_labels in labels_by_axis.values())
    ]
    model_scores = asyncio.run(_judge_runs(panel, labeled_runs, settings, progress))
    panel_scores = {name: runs[name].combine_votes(panel, scores) for name, scores in model_scores.items()}

    axes, request_errors = {}, {}
    for axis, axis_labels in labels_by_axis.items():
        pairs = []
        for case, human_label in axis_labels.items():
            panel_score = panel_scores[case][axis]
            failed_requests = [member[axis] for member in model_scores[case] if is_request_failure(member[axis])]
            if failed_requests and panel_score.status == "errored":
                excluded_counts["the judge could not be reached"] += 1
                request_errors[axis] = failed_requests[0].reason or ""
            else:
                pairs.append(
                    LabelPair(
                        case=case,
                        human=human_label,
                        judge=LABEL_ALIASES.get(panel_score.status),
                        reason=panel_score.reason,
                    )
                )
        axes[axis] = compute_agreement(pairs, settings.min_kappa, _suggest_cases_to_label(axis, axis_labels, runs))
    complete_axes = {axis: agreement for axis, agreement in axes.items() if agreement.n and axis not in request_errors}
    return CalibrationReport(
        axes=axes,
        floor=settings.min_kappa,
        left_out=excluded_counts,
        set=golden_set.label,
        judge_model=panel.name,
        saved=_save_calibrations(golden_set, panel, rubrics, complete_axes),
        unfinished=request_errors,
    )


def _load_rubrics(golden_set: GoldenSet, settings: EvalSettings) -> list[Rubric]:
    """Return the gate's rubrics, preferring the target's current output schema to the recorded one."""
    current_schema = Target(import_object(settings.target, "target")).output_schema if settings.target else None
    return choose_rubrics(settings, current_schema or golden_set.output_schema)


def _load_labels(
    golden_set: GoldenSet, csv_path: Path | None, runs: Mapping[str, RecordedRun], rubrics: list[Rubric]
) -> tuple[LabelsByAxis, Counter[str]]:
    """Return the usable labels, and the excluded label counts by reason.

    Every axis that is judged on some case has an entry, even if it has no labels.
    """
    labels = group_labels_by_case(sync_labels(golden_set.location) if golden_set.location else [])
    trace_ids = {case.name: case.metadata.trace_id for case in golden_set.records}
    provided_labels = {
        (case, axis): LABEL_ALIASES.get(label)
        for case, case_labels in labels.items()
        for axis, label in (
            case_labels.filter_by_trace(trace_ids[case]) if case in trace_ids else case_labels
        ).axes.items()
    }
    rows, csv_excluded_counts = (
        read_label_csv(csv_path, with_judge=False, axes=[rubric.name for rubric in rubrics]) if csv_path else ({}, {})
    )
    provided_labels |= {key: row.human for key, row in rows.items() if row.human}
    judged_keys = {(name, rubric.name) for name, run in runs.items() for rubric in run.rubrics}
    labels_by_axis: LabelsByAxis = {
        rubric.name: {} for rubric in rubrics if any((name, rubric.name) in judged_keys for name in runs)
    }
    excluded_counts = Counter(csv_excluded_counts)
    for (case, axis), label in provided_labels.items():
        if case not in runs:
            excluded_counts[f"the case is not in {golden_set.label}"] += 1
        elif (case, axis) not in judged_keys:
            excluded_counts["no judge grades that axis on that run"] += 1
        elif label:
            labels_by_axis[axis][case] = label
    return labels_by_axis, excluded_counts


async def _judge_runs(
    panel: Panel, runs: list[RecordedRun], settings: EvalSettings, progress: Progress
) -> dict[str, list[dict[str, Score]]]:
    estimated_usd = sum(run.estimate_usd(model) for run in runs for model in panel.models)
    if estimated_usd > settings.max_cost_usd:
        raise CurationError(
            f"Judging {format_count(len(runs), 'labelled case')} would cost about {format_dollars(estimated_usd)}, "
            f"over the cap of {format_dollars(settings.max_cost_usd)}. Raise --max-cost."
        )
    await run_preflight([model for model in panel.models if any(run.list_uncached_rubrics(model) for run in runs)])
    budget, model_scores = Budget(settings.max_cost_usd), {}

    async def run_worker(queue: Iterator[RecordedRun]) -> None:
        for run in queue:
            model_scores[run.record.name] = await run.judge_with_panel(panel, budget)
            progress("Judging", len(model_scores), len(runs))

    await asyncio.gather(*map(run_worker, [iter(runs)] * settings.concurrency))
    return model_scores


def _suggest_cases_to_label(
    axis: str, axis_labels: Mapping[str, BinaryLabel], runs: Mapping[str, RecordedRun]
) -> list[str]:
    """Suggest cases to label: those likely to get the minority label first, then by least-labeled cluster.

    The judge's verdicts are not used, because selecting by them would bias the measured rates.
    """
    minority_label = min(reversed(BINARY_LABELS), key=list(axis_labels.values()).count)
    cluster_counts: dict[str | None, int] = defaultdict(
        int, Counter(runs[name].record.metadata.cluster_id for name in axis_labels)
    )
    candidates = []
    for name, run in runs.items():
        if name not in axis_labels and any(rubric.name == axis for rubric in run.rubrics):
            metadata = run.record.metadata
            predicted_label = "pass" if metadata.stratum == "control" else "fail"
            candidates.append(
                (predicted_label != minority_label, cluster_counts[metadata.cluster_id], -metadata.represents, name)
            )
            cluster_counts[metadata.cluster_id] += 1
    return [name for *_, name in sorted(candidates)[:MAX_SUGGESTED_CASES]]


def _save_calibrations(
    golden_set: GoldenSet, panel: Panel, rubrics: list[Rubric], axes: Mapping[str, Agreement]
) -> str | None:
    if not (axes and golden_set.location):
        return None
    calibrations = [
        Calibration(
            axis=rubric.name,
            rubric_version=rubric.version,
            judge_model=panel.name,
            set=golden_set.label,
            at=datetime.now(UTC),
            **axes[rubric.name].model_dump(include=set(Calibration.model_fields)),
        )
        for rubric in rubrics
        if rubric.name in axes
    ]
    add_calibrations(golden_set.location, calibrations)
    sync_calibrations(golden_set.location)
    return f"{golden_set.location}/{CALIBRATION_FILENAME}"
