"""Drop the cases in which a placeholder violates a recorded schema, because no agent could pass them."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

lazy from jsonschema import Draft202012Validator
lazy from jsonschema.exceptions import UnknownType
lazy from referencing import Registry
lazy from referencing.exceptions import Unresolvable

from curation.sets.cases import CaseRecord, Recording
from curation.sets.golden import GoldenSet
from curation.traces.placeholders.renumbering import collect_placeholders

logger = logging.getLogger("curation")

# The keywords whose result depends on the content of a value. Redaction preserves types and structure.
_VALUE_KEYWORDS = ("pattern", "minLength", "maxLength", "enum", "const", "minimum", "maximum")


def drop_invalid_cases(golden: GoldenSet) -> GoldenSet:
    """Return `golden` without the cases whose arguments or output redaction made invalid, and log each reason."""
    records = []
    for case in golden.records:
        if violation := next(_find_violations(case, golden.recordings[case.name]), None):
            logger.warning(
                "Case %s was dropped: a placeholder violates %s. Add the value to privacy.allow if it is not private.",
                case.name,
                violation,
            )
        else:
            records.append(case)
    if len(records) == len(golden.records):
        return golden
    case_counts = Counter(case.metadata.cluster_id for case in records)
    clusters = [cluster.model_copy(update={"cases": case_counts[cluster.id]}) for cluster in golden.manifest.clusters]
    return replace(
        golden,
        manifest=golden.manifest.model_copy(update={"clusters": clusters}),
        records=records,
        recordings={case.name: golden.recordings[case.name] for case in records},
    )


def _find_violations(case: CaseRecord, recording: Recording) -> Iterator[str]:
    if not recording.redactions:
        return
    schemas = {(tool.server, tool.name): tool.parameters for tool in recording.all_tools}
    for index, call in enumerate(recording.all_calls):
        # The original arguments of a rejected call may have been invalid too.
        if call.status not in ("retried", "fatal") and (
            keyword := _find_violated_keyword(call.arguments, schemas.get((call.server, call.name)))
        ):
            yield f"`{keyword}` in the parameter schema of recorded call {index}"
    for output in (case.metadata.observed_output, case.expected_output):
        if keyword := _find_violated_keyword(output, recording.output_schema):
            yield f"`{keyword}` in the output schema"


def _find_violated_keyword(value: Any, schema: dict[str, Any] | None) -> str | None:
    """Return a keyword of `schema` that a placeholder in `value` violates, or None."""
    if not schema or not collect_placeholders(value):
        return None
    try:
        # An empty registry, so that a `$ref` in a recorded schema is never fetched.
        errors = list(Draft202012Validator(schema, registry=Registry()).iter_errors(value))
    except Unresolvable, UnknownType, re.error, TypeError, AttributeError, RecursionError:
        return None  # a malformed schema validated nothing before redaction either
    while errors:
        error = errors.pop()
        errors += error.context or ()
        if error.validator in _VALUE_KEYWORDS and collect_placeholders(error.instance):
            return str(error.validator)
    return None
