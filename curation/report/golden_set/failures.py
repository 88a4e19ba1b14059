"""Select the failure groups, topics and example cases that the report lists."""

from collections.abc import Iterable
from dataclasses import dataclass

from curation.report.filters import format_usd
from curation.report.golden_set.examples import Example, build_example
from curation.sets.golden import GoldenSet
from curation.sets.groups import FailureGroup, collect_groups
from curation.sets.manifest import Cluster, DailyTotals, Signature

MAX_GROUPS = 40
MAX_TOPICS = 8
MAX_EXAMPLES = 4
MAX_TOPIC_EXAMPLES = 2
COLOR_COUNT = 8
"""The stylesheet defines the color classes c0 to c7, and c8 as gray for all other groups."""


@dataclass(frozen=True)
class WastedCost:
    """A sum of wasted costs in USD. `usd` is None if all are unknown, and `is_partial` is true if only some are."""

    usd: float | None
    is_partial: bool

    @classmethod
    def from_items(cls, items: Iterable[Cluster | DailyTotals]) -> WastedCost:
        """Sum the known wasted costs of `items`."""
        costs = [item.wasted_cost_usd for item in items]
        known_costs = [cost for cost in costs if cost is not None]
        return cls(sum(known_costs) if known_costs else None, 0 < len(known_costs) < len(costs))

    def __str__(self) -> str:
        return f"≥\u00a0{format_usd(self.usd)}" if self.is_partial else format_usd(self.usd)


@dataclass(frozen=True)
class ClusterTotals:
    """The counts and wasted cost of a group of clusters."""

    cluster_count: int
    run_count: int
    case_count: int
    wasted_cost: WastedCost

    @classmethod
    def from_clusters(cls, clusters: list[Cluster]) -> ClusterTotals:
        """Sum the runs, cases and wasted costs of `clusters`."""
        return cls(
            len(clusters),
            sum(cluster.runs for cluster in clusters),
            sum(cluster.cases for cluster in clusters),
            WastedCost.from_items(clusters),
        )


@dataclass(frozen=True)
class ListedTopic:
    """A topic that the report lists. `cluster` is its largest cluster."""

    name: str
    cluster: Cluster
    total: ClusterTotals
    examples: list[Example]


@dataclass(frozen=True)
class ListedGroup:
    """A failure group that the report lists. `total` covers the runs whose primary signature it is."""

    signature: Signature
    color_index: int
    case_count: int
    total: ClusterTotals
    promptless_run_count: int
    examples: list[Example]
    topics: list[ListedTopic]
    omitted_topic_count: int


@dataclass(frozen=True)
class FailureSummary:
    """The groups that the report lists, and the totals of those that it omits."""

    groups: list[ListedGroup]
    omitted_group_count: int
    omitted_totals: ClusterTotals


def summarize_failures(golden_set: GoldenSet) -> FailureSummary:
    """List the `MAX_GROUPS` largest failure groups of `golden_set`, and count the others."""
    groups = collect_groups(golden_set.manifest, golden_set.records)
    return FailureSummary(
        [_build_listed_group(group, rank, golden_set) for rank, group in enumerate(groups[:MAX_GROUPS])],
        len(groups[MAX_GROUPS:]),
        ClusterTotals.from_clusters([cluster for group in groups[MAX_GROUPS:] for cluster in group.clusters]),
    )


def _build_listed_group(group: FailureGroup, rank: int, golden_set: GoldenSet) -> ListedGroup:
    topics, listed_topics = group.topics, []
    for topic in topics[:MAX_TOPICS]:
        cluster_ids = {cluster.id for cluster in topic.clusters}
        cases = [case for case in group.cases if case.metadata.cluster_id in cluster_ids][:MAX_TOPIC_EXAMPLES]
        examples = [build_example(case, group.signature, golden_set) for case in cases]
        listed_topics.append(
            ListedTopic(topic.name, topic.clusters[0], ClusterTotals.from_clusters(topic.clusters), examples)
        )
    return ListedGroup(
        signature=group.signature,
        color_index=min(rank, COLOR_COUNT),
        case_count=len(group.cases),
        total=ClusterTotals.from_clusters(group.clusters),
        promptless_run_count=sum(cluster.runs for cluster in group.clusters if not cluster.has_prompts),
        examples=[build_example(case, group.signature, golden_set) for case in group.cases[:MAX_EXAMPLES]],
        topics=listed_topics,
        omitted_topic_count=len(topics[MAX_TOPICS:]),
    )
