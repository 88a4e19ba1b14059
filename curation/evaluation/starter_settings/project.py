"""Read the output schema and the tools from the target and the sets."""

from typing import Any

from curation._internal.importing import import_object
from curation.evaluation.starter_settings.tools import infer_tool_settings
from curation.evaluation.target import Target
from curation.sets.golden import GoldenSet
from curation.sets.load import load_set
from curation.sets.repository import SetRepository
from curation.settings import Settings, ToolSettings, load_settings


def inspect_project(
    target_name: str | None, reference: str | None, output_location: str | None
) -> tuple[dict[str, Any] | None, dict[str, ToolSettings]]:
    """Return the output JSON schema from which field rubrics are drafted, if any, and the inferred tool settings.

    Args:
        target_name: The target as `module:attr`. Its schema and tool definitions outrank the recorded ones.
        reference: The golden set to read. Defaults to the sets of the target agent, or else to the repository's set if
            it has exactly one.
        output_location: The directory of the sets, if it is not the configured one.
    """
    settings = load_settings(out=output_location)
    target = Target(import_object(target_name, "target")) if target_name else None
    golden_sets = [load_set(reference, out=output_location)] if reference else _find_sets(target, settings)
    schemas = [target.output_schema if target else None, *(golden_set.output_schema for golden_set in golden_sets)]
    tools = infer_tool_settings(golden_sets, target.agent if target else None, settings.eval)
    return next(filter(None, schemas), None), tools


def _find_sets(target: Target | None, settings: Settings) -> list[GoldenSet]:
    location = settings.repository_location
    golden_sets = [load_set(name, out=location) for name in SetRepository(location).list_names()]
    if len(golden_sets) == 1:
        return golden_sets
    return [golden_set for golden_set in golden_sets if target and golden_set.manifest.agent == target.name]
