"""Build the library of recorded calls that an evaluation's trials share."""

from curation.evaluation.matching.library import CallLibrary, RunScope
from curation.evaluation.suite import Suite
from curation.sets.cases import CaseMetadata, Recording
from curation.sets.shared_calls import compute_context
from curation.sets.tool_profiles import ToolCatalog
from curation.settings import EvalSettings


def build_call_library(suite: Suite, settings: EvalSettings, *, has_deps: bool) -> CallLibrary:
    """Index the recordings and shared calls of `suite`, with the tool profiles that `settings` declare.

    `has_deps` says whether the agent takes deps, which may change a tool's result.
    """
    scoped_recordings = [
        (scope, suite.recordings[name]) for name in suite.cases if (scope := get_run_scope(suite, name))
    ]
    return CallLibrary(build_tool_catalog(suite, settings), scoped_recordings, suite.shared_runs, has_deps=has_deps)


def build_tool_catalog(suite: Suite, settings: EvalSettings) -> ToolCatalog:
    """Return the profiles of the tools in the recordings and shared calls of `suite`, as `settings` override them."""
    evidence = [
        (case.inputs.prompt, suite.recordings[name]) for name, case in suite.cases.items() if name in suite.recordings
    ]
    evidence += [("", Recording(case="", calls=run.calls)) for run in suite.shared_runs]
    return ToolCatalog(evidence, settings)


def get_run_scope(suite: Suite, case_name: str) -> RunScope | None:
    """Return the scope of the production run of `case_name`, or None if the case was not mined."""
    case, recording = suite.cases[case_name], suite.recordings.get(case_name)
    if not recording or not isinstance(case.metadata, CaseMetadata):
        return None
    trace_id = case.metadata.trace_id
    return RunScope(trace_id, compute_context(trace_id, case.inputs.metadata, recording.instructions))
