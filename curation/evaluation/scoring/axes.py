"""Determine the axes of an evaluation and the thresholds of each."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from curation.errors import CurationError
from curation.evaluation.judges.rubrics import BUILT_IN_RUBRICS, Rubric, generate_field_rubrics
from curation.evaluation.results import Axis, Trial
from curation.evaluation.scoring.checks import CHECK_AXES, GUARD_AXES
from curation.settings import AxisSettings, EvalSettings

RESERVED_AXES = frozenset({*CHECK_AXES, *(rubric.name for rubric in BUILT_IN_RUBRICS)})


def get_field_axis_name(field: str) -> str:
    """Return the axis name of the output field `field`, prefixed with `output.` if the name is reserved."""
    return f"output.{field}" if field in RESERVED_AXES else field


def merge_axis_settings(settings: EvalSettings) -> dict[str, AxisSettings]:
    """Merge `settings.axes` and `settings.fields` into one mapping by axis name."""
    return settings.axes | {
        get_field_axis_name(field): field_settings for field, field_settings in settings.fields.items()
    }


def choose_rubrics(settings: EvalSettings, output_schema: dict[str, Any] | None) -> list[Rubric]:
    """Return the rubrics to judge: one per field of `output_schema`, then built-in, then user-defined.

    `settings` can override, disable or add rubrics.

    Raises:
        CurationError: If a field has no rubric, a guard axis is relaxed, a check has a rubric, or a `min_score` is
            outside 1 to 5.
    """
    drafts = generate_field_rubrics(output_schema) if output_schema else []
    rubrics = {
        get_field_axis_name(draft.name): replace(draft, name=get_field_axis_name(draft.name)) for draft in drafts
    }
    for field, axis_config in settings.fields.items():
        if get_field_axis_name(field) not in rubrics and axis_config.enabled:
            if not axis_config.rubric:
                draft_names = ", ".join(draft.name for draft in drafts) or "none"
                raise CurationError(
                    f"[eval.fields.{field}] needs a rubric. The fields that have a draft are: {draft_names}."
                )
            rubrics[get_field_axis_name(field)] = Rubric(get_field_axis_name(field), axis_config.rubric, field)
    rubrics |= {rubric.name: rubric for rubric in BUILT_IN_RUBRICS}
    for name, axis_config in merge_axis_settings(settings).items():
        if name in GUARD_AXES and (not axis_config.enabled or axis_config.min_rate not in (None, 1)):
            raise CurationError(f"[eval.axes.{name}] cannot be relaxed: its floor is always 1. Change the policy.")
        if axis_config.rubric and name in CHECK_AXES:
            raise CurationError(f"[eval.axes.{name}] is a deterministic check. Give your rubric another name.")
        if (
            axis_config.min_score is not None
            and (axis_config.rubric or name in rubrics)
            and not 1 <= axis_config.min_score <= 5
        ):
            raise CurationError(
                f"The min_score of {name} is {axis_config.min_score:g}. A judge's scale runs from 1 to 5."
            )
        if not axis_config.enabled:
            rubrics.pop(name, None)
        elif rubric := rubrics.get(name) or (Rubric(name, axis_config.rubric) if axis_config.rubric else None):
            rubrics[name] = replace(rubric, text=axis_config.rubric or rubric.text, min_score=axis_config.min_score)
    return list(rubrics.values())


def list_axes(
    trials: Iterable[Trial], rubrics: list[Rubric], evaluators: Mapping[str, Axis], settings: EvalSettings
) -> list[Axis]:
    """Return every axis that has a score or is configured, with checks before judged axes.

    A configured axis with no scores cannot pass, which exposes a misspelled name.

    Args:
        trials: The scored trials.
        rubrics: The rubrics of the judged axes.
        evaluators: The axes reported by evaluators, by name.
        settings: The source of `min_rate` and `min_score`.
    """
    settings_by_axis = merge_axis_settings(settings)
    rubrics_by_name = {rubric.name: rubric for rubric in rubrics}
    axis_names = dict.fromkeys(name for trial in trials for name in trial.scores)
    axis_names |= dict.fromkeys(
        name
        for name, axis_config in settings_by_axis.items()
        if axis_config.enabled and _is_required(name, axis_config)
    )
    axes = []
    for name in axis_names:
        if rubric := rubrics_by_name.get(name):
            axis = Axis(name=name, kind="judge", version=rubric.version, default_min_rate=rubric.default_min_rate)
        else:
            axis = evaluators.get(name) or Axis(name=name)
        axis_config = settings_by_axis.get(name, AxisSettings())
        min_rate = settings.min_rate if axis_config.min_rate is None else axis_config.min_rate
        min_rate = 1.0 if name in GUARD_AXES else min_rate
        axes.append(axis.model_copy(update={"min_rate": min_rate, "min_score": axis_config.min_score}))
    positions = {name: position for position, name in enumerate([*CHECK_AXES, "", *rubrics_by_name])}
    sort_names = {axis.name: "expected_output" if axis.name.startswith("expected.") else axis.name for axis in axes}
    return sorted(axes, key=lambda axis: (axis.kind, positions.get(sort_names[axis.name], positions[""]), axis.name))


def _is_required(name: str, axis_config: AxisSettings) -> bool:
    """A built-in axis is required only with a `min_rate`, since it may not apply (`server_attribution` needs MCP)."""
    return name not in RESERVED_AXES or axis_config.min_rate is not None
