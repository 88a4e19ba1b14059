"""Serialize results for saving. Errors and the values of live tools, stubs and the agent can be private."""

from typing import Any

from curation.evaluation.behavior import BEHAVIOR_AXES
from curation.evaluation.results import EvalResults, Trial
from curation.privacy.outputs import load_output_options, redact_output
from curation.privacy.redaction import RedactionOptions
from curation.sets.cases import StoredModel

_Field = tuple[dict[str, Any], str]


def encode_results(results: EvalResults) -> str:
    """Return `results` as redacted JSON. Names, digests, tool definitions and hashed behavior are unchanged."""
    options = load_output_options()
    changes = {
        "trials": [_redact_trial(trial, options) for trial in results.trials],
        "reruns": [_redact_trial(trial, options) for trial in results.reruns],
        "cases": {name: _redact_case(case, options) for name, case in results.cases.items()},
        "notes": redact_output(results.notes, options),
        "groups": {id: redact_output(title, options) for id, title in results.groups.items()},
        "clusters": {id: redact_output(name, options) for id, name in results.clusters.items()},
    }
    return results.model_copy(update=changes).model_dump_json()


def _redact_case[Case: StoredModel](case: Case, options: RedactionOptions) -> Case:
    data = case.model_dump(mode="json")
    has_changed = _redact_fields(_select_fields([data], "prompt", "expected_output", "recorded_output"), options)
    return case.model_validate(data) if has_changed else case


def _redact_trial(trial: Trial, options: RedactionOptions) -> Trial:
    data = trial.model_dump(mode="json")
    trajectory, scores = data["trajectory"], data["scores"]
    fields = [
        *_select_fields([trajectory], "output", "error", "instructions", "stub_to_write"),
        *_select_fields(trajectory["calls"], "arguments", "result"),
        *_select_fields(trajectory["retries"], "message"),
        *_select_fields([trajectory["unanswered_call"] or {}], "arguments", "example_result"),
        *_select_fields(list(scores.values()), "reason"),
        # The values of the behavior axes are already hashed, and are compared with baselines.
        *_select_fields([score for axis, score in scores.items() if axis not in BEHAVIOR_AXES], "expected", "actual"),
    ]
    return Trial.model_validate(data | {"is_redacted": True}) if _redact_fields(fields, options) else trial


def _select_fields(records: list[dict[str, Any]], *keys: str) -> list[_Field]:
    return [(record, key) for record in records for key in keys if record.get(key)]


def _redact_fields(fields: list[_Field], options: RedactionOptions) -> bool:
    """Redact `fields` in place and together, so that equal values stay equal. Return whether any changed."""
    values = [record[key] for record, key in fields]
    redacted_values = redact_output(values, options)
    for (record, key), value in zip(fields, redacted_values, strict=True):
        record[key] = value
    return bool(redacted_values != values)
