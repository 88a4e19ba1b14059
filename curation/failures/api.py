"""Public functions for failure groups, shared by the CLI and user code."""

from curation.errors import CurationError, translate_os_errors
from curation.failures.tracking import GroupSummary, TrackedGroup, track_groups
from curation.sets.golden import GoldenSet
from curation.sets.group_ids import resolve_group_id
from curation.sets.load import Location, load_set
from curation.sets.repository import SetRepository
from curation.settings import Settings, load_settings
lazy from curation.failures.brief import render_brief


def list_failures(golden_set: Location | GoldenSet | None = None, *, out: Location | None = None) -> list[GroupSummary]:
    """Return the failure groups of a set with their status, most urgent first.

    Args:
        golden_set: A set reference or a `GoldenSet`. Defaults to the latest version of every set.
        out: The directory or S3 prefix that contains the sets. Defaults to the project's settings.

    Raises:
        CurationError: If there is no such set, or one of its files is unreadable.
    """
    return [group.summary for _, group in _load_groups(golden_set, out)]


def build_failure_brief(
    group_id: str, golden_set: Location | GoldenSet | None = None, *, out: Location | None = None
) -> str:
    """Return the Markdown brief of one failure group.

    Args:
        group_id: The group's id, or a unique prefix of it.
        golden_set: A set reference or a `GoldenSet`. Defaults to the set that has the group.
        out: The directory or S3 prefix that contains the sets. Defaults to the project's settings.

    Raises:
        CurationError: If `group_id` does not identify one group, or a file of the set is unreadable.
    """
    groups = _load_groups(golden_set, out)
    label = ", ".join(dict.fromkeys(owner.label for owner, _ in groups)) or "The set"
    group_id = resolve_group_id(label, group_id, [group.summary.id for _, group in groups])
    (owner, group), *other_matches = (pair for pair in groups if pair[1].summary.id == group_id)
    if other_matches:
        raise CurationError(f"Several sets have the group {group_id}. Name one, such as {owner.manifest.name}.")
    settings = load_settings()
    return render_brief(owner, group, _build_eval_command(owner, group_id, settings), settings.mine.trace_url)


def _load_groups(reference: Location | GoldenSet | None, out: Location | None) -> list[tuple[GoldenSet, TrackedGroup]]:
    settings = load_settings(out=out and str(out))
    with translate_os_errors():
        if reference is None:
            repository = SetRepository(settings.repository_location)
            if not (golden_sets := [load_set(name, out=out) for name in repository.list_names()]):
                raise CurationError(f"There are no sets in {repository}. Publish one with `curation mine`.")
        else:
            golden_sets = [reference if isinstance(reference, GoldenSet) else load_set(reference, out=out)]
        return [(owner, group) for owner in golden_sets for group in track_groups(owner, settings.results)]


def _build_eval_command(golden_set: GoldenSet, group_id: str, settings: Settings) -> list[str]:
    """Return a command that fails while a case fails. Against the baseline, a known failure would pass."""
    configured_locations = {
        SetRepository(location).storage.locate(golden_set.manifest.name)
        for location in (settings.out, settings.repository_location)
    }
    is_configured = golden_set.location in configured_locations
    reference = golden_set.label if is_configured else str(golden_set.directory or golden_set.label)
    target_arguments = [] if settings.eval.target else ["--target", "MODULE:AGENT"]
    return ["curation", "eval", reference, "--group", group_id, "--no-baseline", *target_arguments]
