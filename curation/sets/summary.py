"""Summary tables of a version or a diff, shared by the terminal, Markdown and Prefect outputs."""

from curation._internal.tables import Table, format_dollars
from curation.sets.diff import SetDiff
from curation.sets.groups import collect_groups
from curation.sets.manifest import Manifest

MAX_TOPICS = 3


def build_funnel_table(manifest: Manifest) -> Table:
    """Return a table of the runs kept and dropped at each funnel step of `manifest`."""
    rows = [
        (
            _format_identifier(step.name),
            step.kept,
            ", ".join(f"{count:,} {_format_identifier(reason)}" for reason, count in step.dropped.items()),
        )
        for step in manifest.funnel
    ]
    return Table("From runs to cases", ("Step", "Runs", "Dropped"), rows)


def build_groups_table(manifest: Manifest) -> Table:
    """Return a table of the run count, case count and wasted cost of each failure group, with its largest topics."""
    rows = [
        (
            " — ".join(filter(None, (group.signature.title, "; ".join(t.name for t in group.topics[:MAX_TOPICS])))),
            group.signature.runs,
            group.signature.cases or sum(cluster.cases for cluster in group.clusters),
            format_dollars(group.wasted_cost_usd),
        )
        for group in collect_groups(manifest)
    ]
    return Table("Failure groups", ("Failure", "Runs", "Cases", "Wasted"), rows)


def format_diff_headline(diff: SetDiff) -> str:
    """Return a one-line summary of the case and failure group counts in `diff`."""
    return (
        f"{diff.before} to {diff.after}. Cases: {len(diff.cases_added)} added, {len(diff.cases_gone)} gone, "
        f"{diff.cases_kept} kept. Failure groups: {len(diff.groups_added)} added, {len(diff.groups_gone)} gone, "
        f"{len(diff.groups_grown)} grown, {len(diff.groups_shrunk)} shrunk."
    )


def build_diff_tables(diff: SetDiff) -> list[Table]:
    """Return the non-empty tables of added, removed and grown failure groups and added and removed cases in `diff`."""
    tables = [
        Table(f"Failure groups {change_type}", ("Failure", "Runs"), [(s.title, s.runs) for s in signatures])
        for change_type, signatures in (("added", diff.groups_added), ("gone", diff.groups_gone))
    ]
    growth_rows = [(change.signature.title, change.runs_before, change.signature.runs) for change in diff.groups_grown]
    tables.append(Table("Failure groups grown", ("Failure", "Runs before", "Runs now"), growth_rows))
    tables += [
        Table(f"Cases {change_type}", ("Case", "Request"), [(case.name, case.inputs.prompt) for case in cases])
        for change_type, cases in (("added", diff.cases_added), ("gone", diff.cases_gone))
    ]
    return [table for table in tables if table.rows]


def serialize_diff(diff: SetDiff) -> dict[str, object]:
    """Return `diff` as a JSON-serializable dict of case names, group ids and cluster ids."""
    return {
        "before": diff.before,
        "after": diff.after,
        "cases_added": [case.name for case in diff.cases_added],
        "cases_gone": [case.name for case in diff.cases_gone],
        "cases_kept": diff.cases_kept,
        "groups_added": [signature.id for signature in diff.groups_added],
        "groups_gone": [signature.id for signature in diff.groups_gone],
        "groups_grown": [change.signature.id for change in diff.groups_grown],
        "groups_shrunk": [change.signature.id for change in diff.groups_shrunk],
        "clusters_added": [cluster.id for cluster in diff.clusters_added],
        "clusters_gone": [cluster.id for cluster in diff.clusters_gone],
        "clusters_grown": [change.cluster.id for change in diff.clusters_grown],
        "clusters_shrunk": [change.cluster.id for change in diff.clusters_shrunk],
    }


def _format_identifier(name: str) -> str:
    return name.replace("_", " ")
