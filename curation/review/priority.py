"""Order cases so that a review that stops early has labeled the most useful ones."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from curation.sets.cases import CaseRecord


def rank_cases(cases: Sequence[CaseRecord], group_ids: Mapping[str, str], ratable_names: set[str]) -> list[str]:
    """Return the names of `cases` by descending value of a label.

    A case's value is divided by its rank within its group, so every group, including the clean runs that calibration
    needs for its `pass` class, appears early. Judge verdicts are not used, because they would bias calibration.

    Args:
        cases: The cases to rank. Ties keep this order.
        group_ids: The group of each case, by case name.
        ratable_names: The cases whose recorded run has an axis to label.
    """
    values = {case.name: _estimate_label_value(case, is_ratable=case.name in ratable_names) for case in cases}
    group_counts: Counter[str] = Counter()
    for name in sorted(values, key=lambda name: -values[name]):
        group_counts[group_ids[name]] += 1
        values[name] /= group_counts[group_ids[name]]
    return sorted(values, key=lambda name: -values[name])


def _estimate_label_value(case: CaseRecord, *, is_ratable: bool) -> float:
    metadata = case.metadata
    has_expectation = case.expected_output is not None or metadata.expected_tools is not None
    verdict = metadata.reviewer_verdict or metadata.user_verdict
    value = 1.0
    if not has_expectation and (metadata.is_suspect or verdict != "correct"):
        value += 2 if metadata.is_suspect else 1  # The gate has no reference, and a suspect fails without an error.
    if is_ratable and not metadata.reviewer_verdict:
        value += 2 if metadata.is_suspect and not verdict else 1  # Calibration and triage learn from the verdict.
    return value * (1 + math.log10(max(metadata.represents, 1)) / 2)
