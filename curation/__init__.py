"""Turn an agent's production traces into a versioned golden set, and gate merges on it."""

from curation._internal.lazy_imports import list_loaded_names

# Lazy imports keep CLI and pytest startup fast.
lazy from curation.api import ingest, mine, read_runs, triage_runs
lazy from curation.errors import CurationError
lazy from curation.evaluation.api import evaluate, evaluate_async
lazy from curation.evaluation.stubs import USE_RECORDING
lazy from curation.failures.api import build_failure_brief, list_failures
lazy from curation.push.api import push_dataset, push_scores
lazy from curation.sets.cases import CaseInputs, CaseMetadata
lazy from curation.sets.diff import diff_sets
lazy from curation.sets.golden import GoldenSet
lazy from curation.sets.load import load_set
lazy from curation.traces.run import AgentRun

__all__ = [
    "USE_RECORDING",
    "AgentRun",
    "CaseInputs",
    "CaseMetadata",
    "CurationError",
    "GoldenSet",
    "build_failure_brief",
    "diff_sets",
    "evaluate",
    "evaluate_async",
    "ingest",
    "list_failures",
    "load_set",
    "mine",
    "push_dataset",
    "push_scores",
    "read_runs",
    "triage_runs",
]


def __dir__() -> list[str]:
    return list_loaded_names(globals())
