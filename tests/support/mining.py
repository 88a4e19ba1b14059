"""Helpers for mining small trace files and inspecting the resulting set."""

import curation
from tests.support.traffic import NOW


def mine_golden_set(*sources, **options):
    [result] = curation.mine(sources, **{"now": NOW} | options)
    return result.golden


def get_failure_case_names(golden_set):
    return {case.name for case in golden_set.records if case.metadata.stratum == "failure"}


def get_drop_counts(golden_set):
    return {reason: count for step in golden_set.manifest.funnel for reason, count in step.dropped.items()}
