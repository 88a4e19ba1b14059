"""The `evaluate` flow."""

import hashlib
from datetime import UTC, datetime
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.runtime import task_run

import curation
from curation._internal.storage import open_storage
from curation.errors import CurationError
from curation.evaluation.gate.extension import record_new_cases
from curation.evaluation.gate.storage import accept_baseline, read_optional_baseline
from curation.report.gate.markdown import render_gate_markdown
from curation.report.gate.verdict import format_reasons
from curation.sets.golden import GoldenSet
from curation.sets.repository import SetRepository
from curation.settings import Settings

from .artifacts import publish_artifact
from .attempts import TASK_OPTIONS, enter_task_attempt, is_retryable
from .common import FLOW_OPTIONS, load_flow_settings, make_artifact_key


class GateNotPassedError(Exception):
    """Raised to fail the flow run when the gate verdict is not "pass"."""


@task(name="choose-set", **TASK_OPTIONS)
def choose_set(settings: Settings) -> str | None:
    """Return the set named in `settings`, or else the only published set, or None if no set is published.

    Raises:
        CurationError: If there are several sets and none is configured.
    """
    if configured_set := settings.scheduled_set:
        return configured_set
    with enter_task_attempt(settings):
        set_names = SetRepository(settings.repository_location).list_names()
    if len(set_names) > 1:
        raise CurationError(f"There are several sets: {', '.join(set_names)}. Name one as `golden_set` under [flows].")
    return set_names[0] if set_names else None


@task(name="evaluate-set", **TASK_OPTIONS)
def evaluate_set(settings: Settings, reference: str, options: dict[str, Any], started_at: datetime) -> dict[str, Any]:
    """Evaluate the agent on a set against its baseline. A passing run that is no experiment adds its new cases to it.

    Args:
        settings: Supplies the secrets and the locations of sets and results.
        reference: The set, as `name` or `name@vN`.
        options: Keyword arguments for `curation.evaluate`.
        started_at: Start of the flow run. A retry resumes only trials recorded after this time.

    Returns:
        The set label, the gate's verdict, reasons and Markdown report, and the results, baseline and first-run paths.
    """
    with enter_task_attempt(settings):
        golden_set = curation.load_set(reference)
        *accepted_paths, first_run_path = _get_baseline_paths(settings, golden_set)
        baseline = next(filter(read_optional_baseline, [*accepted_paths, first_run_path]), None)
        # A retry resumes only this flow run's attempts, because an earlier flow run may have used a different agent.
        evaluation = curation.evaluate(
            golden_set, **options, baseline=baseline, resume=task_run.run_count > 1 and started_at
        )
        results, gate = evaluation.results, evaluation.gate
        if baseline and not _is_experiment(settings, options):
            gate = record_new_cases(results, gate, baseline)
    return {
        "set": results.set,
        "verdict": gate.verdict,
        "reasons": format_reasons(gate),
        "results": evaluation.path,
        "baseline": baseline,
        "first_run": first_run_path,
        "markdown": render_gate_markdown(results, gate),
    }


@task(name="save-first-run", **TASK_OPTIONS)
def save_first_run(settings: Settings, results_path: str, destination: str) -> None:
    """Save the results at `results_path` to `destination` as the fallback baseline, using the secrets in `settings`.

    A transient error is raised so that the task retries. Any other `CurationError` is logged as a warning.
    """
    with enter_task_attempt(settings):
        try:
            accept_baseline(results_path, destination)
        except CurationError as error:
            if is_retryable(error):
                raise
            get_run_logger().warning("Later runs will not be compared with this one. %s", error)


@flow(name="evaluate", **FLOW_OPTIONS)
def evaluate(
    golden_set: str | None = None,
    target: str | None = None,
    deps: str | None = None,
    model: str | None = None,
    judge_model: str | None = None,
    repeat: int | None = None,
    max_cost_usd: float | None = None,
    skip_other_sets: bool = False,
) -> dict[str, Any] | None:
    """Evaluate an agent on a set. The run fails unless the gate passes. Empty parameters default to curation.toml.

    Args:
        golden_set: A set's name, or name@v3. Defaults to the configured set, or the only published set.
        target: The agent or task function, as module:attr.
        deps: The deps factory, as module:attr.
        model: A Bedrock model or inference profile that overrides the agent's model.
        judge_model: The judges' Bedrock model or inference profile.
        repeat: Trials per case.
        max_cost_usd: The cost limit, in US dollars.
        skip_other_sets: Do nothing unless the set is the configured one, or the only one.
    """
    settings = load_flow_settings()
    selected_set = choose_set(settings) if skip_other_sets or not golden_set else golden_set
    if not selected_set or _parse_set_name(reference := golden_set or selected_set) != _parse_set_name(selected_set):
        get_run_logger().info(
            "Nothing to evaluate: %s.", f"the agent's set is {selected_set}" if selected_set else "there is no set yet"
        )
        return None
    options = {"target": target, "deps": deps, "model": model, "judge_model": judge_model}
    summary = evaluate_set(
        settings, reference, options | {"repeat": repeat, "max_cost_usd": max_cost_usd}, datetime.now(UTC)
    )
    first_run_path, description = summary.pop("first_run"), f"{summary['set']}: {summary['verdict']}"
    if not summary["baseline"] and not _is_experiment(settings, options):
        save_first_run(settings, summary["results"], first_run_path)
    publish_artifact(summary.pop("markdown"), make_artifact_key("gate", _parse_set_name(summary["set"])), description)
    if summary["verdict"] != "pass":
        raise GateNotPassedError(f"{description}. {' '.join(summary['reasons'])} Results: {summary['results']}")
    return summary


def _is_experiment(settings: Settings, options: dict[str, Any]) -> bool:
    """Return whether `options` override the model, the judge or the target of `settings`."""
    has_other_target = options.get("target") and settings.eval.target not in (None, options["target"])
    return bool(options.get("model") or options.get("judge_model") or has_other_target)


def _parse_set_name(reference: str) -> str:
    return reference.partition("@")[0]


def _get_baseline_paths(settings: Settings, golden_set: GoldenSet) -> list[str]:
    """Return the candidate baseline paths in priority order, ending with the first-run path.

    A pulled copy shares the baselines of its set repository.
    """
    name, location = golden_set.manifest.name, str(golden_set.location)
    directories = [open_storage(root).locate(name) for root in (settings.out, settings.repository_location)]
    if location not in directories:
        directories, name = [location], f"{name}-{hashlib.sha256(location.encode()).hexdigest()[:8]}"
    first_run_path = open_storage(settings.results).locate(f"first-runs/{name}.json")
    return [*(f"{directory}/baseline.json" for directory in directories), first_run_path]
