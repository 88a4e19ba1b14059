"""Compare a suite's cases with those that saved results were run on."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from curation.errors import CurationError
from curation.evaluation.results import EvalResults
from curation.evaluation.suite import MAX_PROMPT_CHARS, AnyCase, Suite, compute_digest, open_suite, parse_expected_calls
from curation.sets.cases import CaseInputs


@dataclass(frozen=True)
class CaseMatch:
    """What else is unchanged in a case whose inputs are."""

    has_same_expected_output: bool
    has_same_digest: bool = False


def match_saved_cases(suite: Suite, saved_results: EvalResults) -> dict[str, CaseMatch]:
    """Return the cases of `suite` whose inputs are known to be those that `saved_results` was run on, by name."""
    matches, changed_names = {}, []
    for name, summary in suite.case_summaries.items():
        if name in saved_results.cases and saved_results.cases[name].digest == summary.digest:
            matches[name] = CaseMatch(has_same_expected_output=True, has_same_digest=True)
        elif name in saved_results.cases:
            changed_names.append(name)
    # A digest covers the inputs and the expectations together, so it cannot tell which of them changed.
    original_cases = _load_original_cases(suite, saved_results) if changed_names else {}
    for name in changed_names:
        case = suite.cases[name]
        if original_case := original_cases.get(name):
            if _is_equal(original_case.inputs, case.inputs):
                matches[name] = CaseMatch(_is_equal(original_case.expected_output, case.expected_output))
        elif _has_same_inputs(suite, saved_results, name):
            expected_outputs = saved_results.cases[name].expected_output, suite.case_summaries[name].expected_output
            matches[name] = CaseMatch(saved_results.format > 1 and _is_equal(*expected_outputs))
    return matches


def _load_original_cases(suite: Suite, saved_results: EvalResults) -> dict[str, AnyCase]:
    """Return the cases of the set version that `saved_results` was run on, or none if it is not available."""
    if suite.location:
        directory, _, set_name = suite.location.replace("\\", "/").rpartition("/")
        with suppress(CurationError):
            reference = f"{set_name}@{saved_results.set.rpartition('@')[2]}"
            original_suite = open_suite(reference, output_location=directory or ".", evaluator_types=())
            if original_suite.digest == saved_results.set_digest:
                return original_suite.cases
    return {}


def _has_same_inputs(suite: Suite, saved_results: EvalResults, name: str) -> bool:
    case, summary = suite.cases[name], saved_results.cases[name]
    if not isinstance(case.inputs, CaseInputs) and len(summary.prompt) < MAX_PROMPT_CHARS:
        return summary.prompt == suite.case_summaries[name].prompt  # it is the complete input
    return any(
        suite.compute_case_digest(case, expected_output, expected_calls) == summary.digest
        for expected_output in (summary.expected_output, case.expected_output)
        for expected_calls in (None, parse_expected_calls(case))
    )


def _is_equal(first: Any, second: Any) -> bool:
    return compute_digest(first) == compute_digest(second)
