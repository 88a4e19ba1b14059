"""Build and redact runs."""

import copy

from curation.privacy.redaction import RedactionOptions, redact_run
from curation.traces.run import AgentRun


def make_run(**fields):
    """Return an `AgentRun` with fixed ids and the provided `fields`."""
    return AgentRun(trace_id="t", run_id="r", source="s", **fields)


def build_redacted_run(**fields):
    """Redact a run with `fields`, asserting that the input is not mutated and that redaction is idempotent."""
    run = make_run(**fields)
    original_run = copy.deepcopy(run)
    redacted_run = redact_run(run, RedactionOptions())
    assert run == original_run
    assert redact_run(redacted_run, RedactionOptions()) == redacted_run
    return redacted_run
