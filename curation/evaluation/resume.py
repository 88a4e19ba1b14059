"""Select the checkpoint of an evaluation. One is resumed only if nothing that its trials depend on has changed."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from curation._internal.text import format_single_line
from curation._internal.workspace import ensure_workspace_directory
from curation.evaluation.checkpoint import Checkpoint
from curation.evaluation.fingerprint.dependencies import DependencyRecorder
from curation.evaluation.fingerprint.hashing import Fingerprint, find_changes
from curation.evaluation.fingerprint.objects import hash_objects
from curation.evaluation.plan import Overrides, Plan
from curation.evaluation.suite import compute_digest
from curation.settings import EvalSettings

CHECKPOINT_RETENTION_DAYS = 7
TIMESTAMP_FORMAT = "%Y%m%dT%H%M%S%f"
MAX_LISTED_CHANGES = 5
RESUMABLE_SETTINGS = {"max_cost_usd", "concurrency", "min_rate", "min_kappa"}
"""These affect no trial's scores."""

logger = logging.getLogger("curation")


def create_recorder(settings: EvalSettings, overrides: Overrides) -> DependencyRecorder:
    """Return a recorder that treats the packages of the target, deps factory and stubs as the user's code.

    They are taken from `overrides`, or else from `settings`.
    """
    references = (getattr(overrides, name) or getattr(settings, name) for name in ("target", "deps", "stubs"))
    modules = (item if isinstance(item, str) else getattr(item, "__module__", None) or "" for item in references)
    return DependencyRecorder({module.replace(":", ".").partition(".")[0] for module in modules} - {"pydantic_ai"})


@contextmanager
def open_checkpoint(plan: Plan, recorder: DependencyRecorder, *, resume: bool | datetime) -> Iterator[Checkpoint]:
    """Yield the checkpoint to use, and keep its fingerprint current.

    Args:
        plan: The evaluation.
        recorder: Has observed the imports of `plan`, and observes its trials.
        resume: Whether to look for an unchanged checkpoint. A datetime ignores those that were started before it.
    """
    configuration = _hash_configuration(plan)
    fingerprint = {
        name: {digest} for name, digest in (configuration | dict(sorted(recorder.collect_hashes().items()))).items()
    }
    fingerprint |= _hash_plan_objects(plan, recorder)
    directory, key = ensure_workspace_directory("journals"), compute_digest([plan.suite.label, plan.target_name])
    checkpoint = _find_unchanged_checkpoint(directory, key, fingerprint, recorder, resume) if resume else None
    if not checkpoint:
        _delete_expired_checkpoints(directory)
        timestamp = f"{datetime.now(UTC):{TIMESTAMP_FORMAT}}"
        name = f"{key}-{compute_digest(configuration)}-{timestamp}-{uuid.uuid4().hex[:6]}.jsonl"
        checkpoint = Checkpoint(directory / name)
    checkpoint.extend_fingerprint(fingerprint)
    checkpoint.collect_hashes = recorder.collect_hashes
    try:
        yield checkpoint
    finally:
        if not checkpoint.entries:
            checkpoint.path.unlink(missing_ok=True)
        elif checkpoint.path.exists():
            # Trials may mutate objects, such as a cache. A retry in this process starts from their final state.
            checkpoint.extend_fingerprint(_hash_plan_objects(plan, recorder) | recorder.hash_final_variables())


def delete_checkpoints(checkpoint: Checkpoint) -> None:
    """Delete the completed `checkpoint`, and the older ones of the same configuration, which it supersedes."""
    for path in checkpoint.path.parent.glob(f"{checkpoint.path.name.rsplit('-', 2)[0]}-*.jsonl"):
        if path <= checkpoint.path:
            path.unlink(missing_ok=True)


def _find_unchanged_checkpoint(
    directory: Path, key: str, fingerprint: Fingerprint, recorder: DependencyRecorder, resume: bool | datetime
) -> Checkpoint | None:
    min_timestamp = f"{resume.astimezone(UTC):{TIMESTAMP_FORMAT}}" if isinstance(resume, datetime) else ""
    candidates = ((path.name.split("-")[2], path) for path in directory.glob(f"{key}-*-*-*.jsonl"))
    latest_changes: list[str] = []
    for timestamp, path in sorted(candidates, reverse=True):
        if timestamp >= min_timestamp and (checkpoint := Checkpoint(path)).entries and checkpoint.fingerprint:
            current_fingerprint = recorder.rehash_dependencies(checkpoint.fingerprint)
            if not (changes := find_changes(checkpoint.fingerprint, fingerprint | current_fingerprint)):
                return checkpoint
            latest_changes = latest_changes or changes
    if latest_changes:
        omitted_count = len(latest_changes) - MAX_LISTED_CHANGES
        logger.warning(
            "--resume cannot reuse the checkpoint. Changed since: %s%s. Running all trials.",
            format_single_line(", ".join(latest_changes[:MAX_LISTED_CHANGES]), 600),
            f" and {omitted_count} more" if omitted_count > 0 else "",
        )
    else:
        logger.warning("--resume found no checkpoint for this set and target. Running all trials.")
    return None


def _delete_expired_checkpoints(directory: Path) -> None:
    for path in directory.glob("*.jsonl"):
        with suppress(FileNotFoundError):  # deleted by a concurrent evaluation
            if datetime.now(UTC).timestamp() - path.stat().st_mtime > CHECKPOINT_RETENTION_DAYS * 86400:
                path.unlink()


def _hash_configuration(plan: Plan) -> dict[str, str]:
    settings, suite = plan.settings.model_dump(exclude=RESUMABLE_SETTINGS), plan.suite
    return {
        **{f"the setting {name}": compute_digest(value) for name, value in settings.items()},
        "the models": compute_digest([model.model_name for model in (plan.agent_model, *plan.judge_models) if model]),
        "the selected cases": compute_digest(list(plan.cases)),
        "the rubrics": compute_digest([(rubric.name, rubric.version) for rubric in plan.rubrics]),
        "the recordings": compute_digest([list(suite.recordings.values()), suite.shared_runs]),
    }


def _hash_plan_objects(plan: Plan, recorder: DependencyRecorder) -> Fingerprint:
    cases = plan.cases.values()
    objects = {
        "the target": plan.replay.target,
        "the deps factory": plan.replay.deps,
        "the stubs": dict(plan.replay.stubs),
        "the policy": plan.added_policies,
        "the model override": plan.replay.model,
        "the judge": plan.panel and plan.panel.models,
        "the evaluators": {name: case.evaluators for name, case in plan.cases.items() if case.evaluators},
    }
    fingerprint = hash_objects(objects, recorder)
    # An agent is split into parts, so this tells it from a function of the same name.
    fingerprint["the type of the target"] = {type(plan.replay.target).__qualname__}
    contents = [[case.case.inputs, case.case.expected_output, case.case.metadata] for case in cases]
    if plan.suite.digest:  # a golden set holds only JSON, which is faster to serialize than to traverse
        return fingerprint | {"the cases or their verdicts": {compute_digest(contents)}}
    return fingerprint | hash_objects({"the cases or their verdicts": contents}, recorder)
