"""Select the cases of a suite to evaluate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from curation._internal.text import format_single_line
from curation.errors import CurationError
from curation.evaluation.suite import Suite
from curation.sets.cases import CaseMetadata
from curation.sets.group_ids import resolve_group_id

MAX_SUGGESTIONS = 3


@dataclass(frozen=True)
class Selection:
    """Case names, cluster ids and failure group ids. A case is selected if any names it, or if all are None."""

    cases: Sequence[str] | None = None
    clusters: Sequence[str] | None = None
    groups: Sequence[str] | None = None


def select_cases(suite: Suite, selection: Selection, *, approved_only: bool) -> Suite:
    """Return `suite` with only the cases in `selection`, and with `approved_only`, only those that are approved.

    Raises:
        CurationError: If a case, cluster or group is unknown, or no case is left.
    """
    if selection != Selection():
        names = _resolve_selection(suite, selection)
        cases = {name: case for name, case in suite.cases.items() if name in names}
        suite = replace(suite, cases=cases, is_subset=len(cases) < len(suite.cases))
    if approved_only:  # not marked as a subset, because such a run may be a set's first baseline
        cases = {name: case for name, case in suite.cases.items() if getattr(case.metadata, "approved", False)}
        if not cases:
            scope = " among those selected" if suite.is_subset else ""
            raise CurationError(
                f"{suite.label} has no approved case{scope}. Review it, then run `curation labels apply`."
            )
        suite = replace(suite, cases=cases)
    return suite


def _resolve_selection(suite: Suite, selection: Selection) -> set[str]:
    names, cluster_ids, group_prefixes = (
        [values] if isinstance(values, str) else values or []
        for values in (selection.cases, selection.clusters, selection.groups)
    )
    if not (names or cluster_ids or group_prefixes):
        raise CurationError(
            "`cases`, `clusters` and `groups` select no case. Name one, or omit them to evaluate the whole set."
        )
    summaries = suite.case_summaries
    clusters = {
        case.cluster_id: suite.clusters.get(case.cluster_id, "") for case in summaries.values() if case.cluster_id
    }
    _validate_names(suite.label, "case", names, {name: case.prompt for name, case in summaries.items()})
    _validate_names(suite.label, "cluster", cluster_ids, clusters)
    cluster_case_names = (name for name, case in summaries.items() if case.cluster_id in cluster_ids)
    return {*names, *cluster_case_names, *_list_group_case_names(suite, group_prefixes)}


def _list_group_case_names(suite: Suite, prefixes: Sequence[str]) -> list[str]:
    """Return the cases that have a signature whose id starts with one of `prefixes`, as their primary one or not."""
    ids_by_case = {
        name: case.metadata.signatures for name, case in suite.cases.items() if isinstance(case.metadata, CaseMetadata)
    }
    known_ids = {id for ids in ids_by_case.values() for id in ids}
    group_ids = {resolve_group_id(suite.label, prefix, known_ids) for prefix in prefixes}
    return [name for name, ids in ids_by_case.items() if group_ids.intersection(ids)]


def _validate_names(label: str, kind: str, names: Sequence[str], descriptions: Mapping[str, str]) -> None:
    """Raise `CurationError` for the first of `names` that is not a key of `descriptions`, and suggest similar keys."""
    if (unknown_name := next((str(name) for name in names if name not in descriptions), None)) is None:
        return
    matches = [key for key, text in descriptions.items() if unknown_name.casefold() in f"{key} {text}".casefold()]
    matches = list(dict.fromkeys([*matches, *get_close_matches(unknown_name, descriptions)]))
    if not descriptions:
        suggestion = f"It has no {kind}s, so omit --{kind}."
    else:
        examples = ", ".join(repr(format_single_line(key)) for key in (matches or list(descriptions))[:MAX_SUGGESTIONS])
        suggestion = f"Close matches: {examples}." if matches else f"Pass one of its {kind}s, such as {examples}."
    raise CurationError(f"{label} has no {kind} {unknown_name!r}. {suggestion}")
