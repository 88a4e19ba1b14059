"""Compare two set versions."""

from collections import Counter
from dataclasses import dataclass

from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet
from curation.sets.groups import match_signatures
from curation.sets.manifest import Cluster, Signature


@dataclass(frozen=True)
class ClusterSizeChange:
    """A cluster, and its run count in the earlier version."""

    cluster: Cluster
    runs_before: int


@dataclass(frozen=True)
class GroupSizeChange:
    """A failure group, and its run count in the earlier version."""

    signature: Signature
    runs_before: int


@dataclass(frozen=True)
class SetDiff:
    """The case, failure group and cluster differences between the versions labeled `before` and `after`."""

    before: str
    after: str
    cases_added: list[CaseRecord]
    cases_gone: list[CaseRecord]
    cases_kept: int
    groups_added: list[Signature]
    groups_gone: list[Signature]
    groups_grown: list[GroupSizeChange]
    groups_shrunk: list[GroupSizeChange]
    clusters_added: list[Cluster]
    clusters_gone: list[Cluster]
    clusters_grown: list[ClusterSizeChange]
    clusters_shrunk: list[ClusterSizeChange]


def diff_sets(old_set: GoldenSet, new_set: GoldenSet) -> SetDiff:
    """Return the differences from `old_set` to `new_set`.

    Cases are matched by name, groups by cause, and clusters by id or ancestry. Resized groups and clusters are sorted
    by descending absolute change.
    """
    old_cases, new_cases = ({case.name: case for case in version.records} for version in (old_set, new_set))
    old_clusters, new_clusters = (
        {cluster.id: cluster for cluster in version.manifest.clusters} for version in (old_set, new_set)
    )
    # Follow ancestors, so that a split or merge is not reported as an added, removed or resized cluster.
    is_child = (new_set.manifest.name, new_set.manifest.parent) == (old_set.manifest.name, old_set.manifest.version)
    ancestors_by_id = {
        id: {*(cluster.ancestors if is_child else ()), *({id} & old_clusters.keys())}
        for id, cluster in new_clusters.items()
    }
    successor_counts = Counter(old_id for ancestor_ids in ancestors_by_id.values() for old_id in ancestor_ids)
    size_changes = [
        ClusterSizeChange(
            new_clusters[id], sum(old_clusters[old_id].runs for old_id in ancestor_ids if old_id in old_clusters)
        )
        for id, ancestor_ids in ancestors_by_id.items()
        if ancestor_ids and all(successor_counts[old_id] == 1 for old_id in ancestor_ids)
    ]
    size_changes.sort(key=lambda change: -abs(change.cluster.runs - change.runs_before))
    # A group with no runs is listed only for its regression tests, so it is gone.
    active_signatures = [signature for signature in new_set.manifest.signatures if signature.runs]
    matches = match_signatures(active_signatures, old_set.manifest.signatures)
    match_counts = Counter(old_signature.id for old_signatures in matches.values() for old_signature in old_signatures)
    group_changes = [
        GroupSizeChange(signature, sum(old_signature.runs for old_signature in matches[signature.id]))
        for signature in active_signatures
        if matches[signature.id] and all(match_counts[old_signature.id] == 1 for old_signature in matches[signature.id])
    ]
    group_changes.sort(key=lambda change: -abs(change.signature.runs - change.runs_before))
    return SetDiff(
        before=old_set.label,
        after=new_set.label,
        cases_added=[case for name, case in new_cases.items() if name not in old_cases],
        cases_gone=[case for name, case in old_cases.items() if name not in new_cases],
        cases_kept=len(old_cases.keys() & new_cases.keys()),
        groups_added=[signature for signature in active_signatures if not matches[signature.id]],
        groups_gone=[s for s in old_set.manifest.signatures if s.runs and s.id not in match_counts],
        groups_grown=[change for change in group_changes if change.signature.runs > change.runs_before],
        groups_shrunk=[change for change in group_changes if change.signature.runs < change.runs_before],
        clusters_added=[cluster for id, cluster in new_clusters.items() if not ancestors_by_id[id]],
        clusters_gone=[cluster for id, cluster in old_clusters.items() if id not in successor_counts],
        clusters_grown=[change for change in size_changes if change.cluster.runs > change.runs_before],
        clusters_shrunk=[change for change in size_changes if change.cluster.runs < change.runs_before],
    )
