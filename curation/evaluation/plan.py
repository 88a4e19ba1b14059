"""Resolve and validate an evaluation's configuration before any paid request."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from pydantic_ai.models import Model

from curation._internal.importing import import_object
from curation.errors import CurationError
from curation.evaluation.call_library import build_call_library, build_tool_catalog, get_run_scope
from curation.evaluation.judges.panel import JudgeModels, Panel, create_panel
from curation.evaluation.judges.rubrics import Rubric
from curation.evaluation.llm.models import resolve_model
from curation.evaluation.llm.pricing import estimate_usd
from curation.evaluation.matching.library import CallLibrary
from curation.evaluation.replay.trial import ReplayConfig
from curation.evaluation.results import EvalResults
from curation.evaluation.scoring.axes import RESERVED_AXES, choose_rubrics, merge_axis_settings
from curation.evaluation.scoring.checks import Expectation
from curation.evaluation.scoring.evaluators import NamedEvaluator, build_shared_evaluators, name_evaluators
from curation.evaluation.scoring.planned_case import PlannedCase
from curation.evaluation.scoring.policy_scores import find_policies
from curation.evaluation.selection import Selection, select_cases
from curation.evaluation.suite import (
    SetLike,
    Suite,
    compute_evaluator_version,
    open_suite,
    parse_expected_calls,
)
from curation.evaluation.target import AnyTarget, Target, is_unary_callable
from curation.guards.policy import Policy
from curation.sets.calibrations import Calibration, read_calibrations
from curation.sets.cases import CaseMetadata
from curation.sets.tool_profiles import ToolCatalog
from curation.settings import EvalSettings
from curation.traces.run import UNNAMED_AGENT

DEFAULT_TOKEN_COUNTS = 2000, 300  # input and output tokens, for a case with no recorded usage
# Judge evidence as a fraction of a run's input tokens, which count the conversation again in every request.
EVIDENCE_TOKEN_FRACTION = 0.6

logger = logging.getLogger("curation")


@dataclass(frozen=True)
class Plan:
    """The resolved and validated configuration of one evaluation."""

    suite: Suite
    cases: dict[str, PlannedCase]
    target_name: str
    replay: ReplayConfig
    agent_model: Model | None
    """None for a task function, unless the `model` option overrides its models."""
    panel: Panel | None
    rubrics: list[Rubric]
    settings: EvalSettings
    calibrations: list[Calibration]
    agent_policies: Sequence[Policy] = ()
    """Policies attached to the target agent. Those of a task function are discovered when its agents run."""
    added_policies: Sequence[Policy] = ()
    output_type: Any = None
    """The target's output type, if it declares one."""

    @property
    def catalog(self) -> ToolCatalog:
        """The profiles of the set's tools."""
        return self.replay.library.catalog if self.replay.library else ToolCatalog()

    @property
    def judge_models(self) -> list[Model]:
        """The distinct models of the judge panel and the evaluators."""
        evaluator_models = [
            entry.evaluator.model for case in self.cases.values() for entry in case.evaluators if entry.is_llm_judge
        ]
        panel_models = self.panel.models if self.panel else ()
        return list({id(model): model for model in (*panel_models, *evaluator_models) if model}.values())

    def estimate_usd(self, case_name: str) -> float:
        """Estimate the cost in USD of one trial of `case_name`, from the token usage recorded in production."""
        agent_usd = estimate_usd(self.agent_model, *self._get_token_counts(case_name)) if self.agent_model else 0.0
        return agent_usd + self.estimate_judge_usd(case_name, self.rubrics)

    def estimate_judge_usd(self, case_name: str, rubrics: Sequence[Rubric]) -> float:
        """Estimate the cost in USD of judging one trial of `case_name` on `rubrics`."""
        if not (self.panel and self.cases[case_name].needs_judge):
            return 0.0
        return self.panel.estimate_usd(rubrics, int(self._get_token_counts(case_name)[0] * EVIDENCE_TOKEN_FRACTION))

    def _get_token_counts(self, case_name: str) -> tuple[int, int]:
        metadata = self.cases[case_name].case.metadata
        return (
            getattr(metadata, "input_tokens", None) or DEFAULT_TOKEN_COUNTS[0],
            getattr(metadata, "output_tokens", None) or DEFAULT_TOKEN_COUNTS[1],
        )


@dataclass(frozen=True)
class Overrides:
    """Objects, or `module:attr` names, that replace the `[eval]` settings of the same names."""

    target: AnyTarget | None = None
    deps: str | Callable[[Any], Any] | None = None
    stubs: str | Mapping[str, Callable[..., Any]] | None = None
    policy: str | Policy | None = None
    evaluators: Sequence[Any] | None = None
    model: str | Model | None = None
    judge_model: JudgeModels | None = None


def make_plan(
    reference: SetLike,
    settings: EvalSettings,
    overrides: Overrides,
    *,
    output_location: str | None,
    selection: Selection | None = None,
) -> Plan:
    """Load and validate everything that an evaluation needs, without sending a model request.

    Args:
        reference: The golden set or dataset.
        settings: The `[eval]` settings.
        overrides: Objects that take precedence over `settings`.
        output_location: The directory of the sets, if it is not the configured one.
        selection: The cases to evaluate. Defaults to all.

    Raises:
        CurationError: If the target, the set or a setting is invalid.
    """
    if not (target_reference := overrides.target or settings.target):
        raise CurationError("No target was given. Pass --target module:attr, or set `target` under [eval].")
    full_suite, extra_evaluators = _load_suite(reference, overrides.evaluators or settings.evaluators, output_location)
    suite = select_cases(full_suite, selection or Selection(), approved_only=settings.approved_only)
    target_object = import_object(target_reference, "target")
    target = Target(target_object)
    deps = _load_deps_factory(overrides.deps or settings.deps, target)
    stubs = _load_stubs(overrides.stubs or settings.stubs)
    _warn_about_agent_mismatch(target, suite)

    def load_model(name: Any) -> Model | None:
        return resolve_model(name, concurrency=settings.concurrency) if name else None

    model_override = load_model(overrides.model or settings.model)
    panel = create_panel(overrides.judge_model or settings.judge_model, concurrency=settings.concurrency)
    rubrics = _select_rubrics(settings, target.output_schema or suite.output_schema, panel)
    cases = _plan_cases(suite, target, extra_evaluators, rubrics, panel, cache(load_model))
    agent_model = model_override or (load_model(target.agent.model) if target.agent else None)
    if target.agent and not agent_model:
        raise CurationError(f"{target.name} has no model. Pass --model.")
    replay_config = ReplayConfig(
        target_object,
        deps=deps,
        stubs=stubs,
        live=frozenset(settings.live),
        library=build_call_library(full_suite, settings, has_deps=deps is not None),
        model=model_override,
        instrument=any(not evaluator.is_llm_judge for case in cases.values() for evaluator in case.evaluators),
        timeout_s=settings.timeout_s,
    )
    return Plan(
        suite=suite,
        cases=cases,
        target_name=target_reference if isinstance(target_reference, str) else target.name,
        replay=replay_config,
        agent_model=agent_model,
        panel=panel,
        rubrics=rubrics,
        settings=settings,
        calibrations=read_calibrations(suite.location) if suite.location and panel else [],
        agent_policies=find_policies(target.agent.root_capability if target.agent else None),
        added_policies=_load_added_policies(overrides.policy or settings.policy),
        output_type=target.output_type,
    )


def make_scoring_plan(
    reference: SetLike,
    settings: EvalSettings,
    overrides: Overrides,
    saved_results: EvalResults,
    *,
    output_location: str | None,
    selection: Selection,
) -> Plan:
    """Load what scoring the trials in `saved_results` needs. The target is optional, and is only inspected for its
    types.

    Args:
        reference: The golden set or dataset.
        settings: The `[eval]` settings.
        overrides: Objects that take precedence over `settings`.
        saved_results: The results whose trials will be scored.
        output_location: The directory of the sets, if it is not the configured one.
        selection: The cases to score.

    Raises:
        CurationError: If the target, the set or a setting is invalid.
    """
    full_suite, extra_evaluators = _load_suite(reference, overrides.evaluators or settings.evaluators, output_location)
    suite = select_cases(full_suite, selection, approved_only=settings.approved_only)
    target = Target(import_object(overrides.target or settings.target or _reject_trial, "target"))
    panel = create_panel(overrides.judge_model or settings.judge_model, concurrency=settings.concurrency)
    rubrics = _select_rubrics(
        settings, target.output_schema or suite.output_schema or _find_output_schema(saved_results), panel
    )
    load_model = cache(partial(resolve_model, concurrency=settings.concurrency))
    return Plan(
        suite=suite,
        cases=_plan_cases(suite, target, extra_evaluators, rubrics, panel, load_model),
        target_name=saved_results.target,
        replay=ReplayConfig(_reject_trial, library=CallLibrary(build_tool_catalog(full_suite, settings))),
        agent_model=None,
        panel=panel,
        rubrics=rubrics,
        settings=settings.model_copy(update={"repeat": saved_results.repeat}),
        calibrations=read_calibrations(suite.location) if suite.location and panel else [],
        output_type=target.output_type,
    )


def _reject_trial(inputs: Any) -> Any:
    raise AssertionError("A scoring plan cannot run trials.")


def _find_output_schema(results: EvalResults) -> dict[str, Any] | None:
    """Return the schema of the output tool in `results`, if there is exactly one and it describes a saved output."""
    for trajectory in (trial.trajectory for trial in results.trials if isinstance(trial.trajectory.output, dict)):
        if len(schemas := [tool.parameters for tool in trajectory.tools if tool.kind == "output"]) == 1:
            return schemas[0]
    return None


def _load_suite(
    reference: SetLike, evaluator_references: Sequence[Any], output_location: str | None
) -> tuple[Suite, list[Any]]:
    """Return the set's cases, and the evaluators to add to every case."""
    extra_evaluators = load_evaluators(evaluator_references)
    suite = open_suite(
        reference,
        output_location=output_location,
        evaluator_types=[item for item in extra_evaluators if isinstance(item, type)],
    )
    extra_evaluators = build_shared_evaluators(
        extra_evaluators, {type(evaluator) for case in suite.cases.values() for evaluator in case.evaluators}
    )
    return suite, extra_evaluators


def _load_deps_factory(reference: Any, target: Target) -> Callable[[Any], Any] | None:
    deps: Callable[[Any], Any] | None = import_object(reference, "deps factory")
    if deps is not None and not is_unary_callable(deps):
        raise CurationError("--deps must name a function that takes a case's inputs and returns the deps.")
    if target.agent and deps is None and target.agent.deps_type not in (object, type(None)):
        raise CurationError(
            "The agent takes deps, which traces do not record. Pass --deps module:attr, or set `deps` under [eval]: "
            "a function that builds them from a case's inputs."
        )
    return deps


def _warn_about_agent_mismatch(target: Target, suite: Suite) -> None:
    if target.agent and target.agent.name and suite.agent not in (None, UNNAMED_AGENT, target.agent.name):
        logger.warning(
            "%s holds runs of the agent %r, but the target is %r.", suite.label, suite.agent, target.agent.name
        )


def _select_rubrics(settings: EvalSettings, output_schema: dict[str, Any] | None, panel: Panel | None) -> list[Rubric]:
    rubrics = choose_rubrics(settings, output_schema)
    if panel:
        return rubrics
    if configured_axes := [rubric.name for rubric in rubrics if rubric.name in merge_axis_settings(settings)]:
        raise CurationError(
            f"The axis {configured_axes[0]} needs a judge. Pass --judge-model, set `judge_model` under [eval], "
            "or remove the axis's table from curation.toml."
        )
    return []


def _plan_cases(
    suite: Suite,
    target: Target,
    extra_evaluators: list[Any],
    rubrics: list[Rubric],
    panel: Panel | None,
    load_model: Callable[[str], Model | None],
) -> dict[str, PlannedCase]:
    inputs, cases = target.convert_inputs(suite.cases), {}
    reserved_names = {*RESERVED_AXES, *(rubric.name for rubric in rubrics)}
    for name, case in suite.cases.items():
        evaluators = name_evaluators([*case.evaluators, *extra_evaluators], reserved_names)
        for index, named_evaluator in enumerate(evaluators):
            evaluator = named_evaluator.evaluator
            version = (
                evaluator.get_evaluator_version()
                if id(evaluator) in suite.case_evaluator_ids
                else compute_evaluator_version(evaluator)
            )
            evaluator = bind_judge_model(named_evaluator, panel, load_model, suite.label)
            evaluators[index] = NamedEvaluator(named_evaluator.name, evaluator, version)
        # With an LLM judge, expected text is a reference answer and is not compared for equality.
        is_reference = isinstance(case.expected_output, str) and any(
            named_evaluator.is_llm_judge for named_evaluator in evaluators
        )
        expected_output = None if is_reference else case.expected_output
        metadata = case.metadata if isinstance(case.metadata, CaseMetadata) else None
        verdict = (metadata.reviewer_verdict or metadata.user_verdict) if metadata else None
        is_suspect = bool(metadata and metadata.is_suspect)
        expectation = Expectation(
            expected_output,
            target.output_schema,
            parse_expected_calls(case),
            suite.recordings.get(name),
            verdict,
            is_suspect,
        )
        cases[name] = PlannedCase(case, inputs[name], expectation, evaluators, scope=get_run_scope(suite, name))
    return cases


def load_evaluators(references: Sequence[Any]) -> list[Any]:
    """Return a flat list of the evaluators in `references`, importing each `module:attr` string."""
    return [
        evaluator for reference in references for evaluator in _ensure_sequence(import_object(reference, "evaluator"))
    ]


def bind_judge_model(
    named_evaluator: NamedEvaluator, panel: Panel | None, load_model: Callable[[str], Model | None], label: str
) -> Any:
    """Return the evaluator in `named_evaluator`, with its model resolved if it is an LLM judge.

    Args:
        named_evaluator: The evaluator and its name.
        panel: Supplies the default model. `Scorer` expands the panel's first model to all of its members.
        load_model: Resolves a model name.
        label: Prefix of the error message, such as the set's label.

    Raises:
        CurationError: If an LLM judge has no model and `panel` is None.
    """
    evaluator = named_evaluator.evaluator
    if not named_evaluator.is_llm_judge:
        return evaluator
    model = load_model(evaluator.model) if isinstance(evaluator.model, str) else evaluator.model
    if not (model := model or (panel and panel.models[0])):  # Pydantic Evals would fall back to OpenAI
        raise CurationError(f"{label}: {named_evaluator.name} names no model. Pass --judge-model.")
    return replace(evaluator, model=model)


def _ensure_sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _load_added_policies(reference: Any) -> list[Policy]:
    if reference is None:
        return []
    if not isinstance(policy := import_object(reference, "policy"), Policy):
        raise CurationError("--policy must name a curation.guards.Policy, as module:attr.")
    return [policy]


def _load_stubs(reference: Any) -> Mapping[str, Any]:
    stubs = import_object(reference, "stubs") or {}
    if not isinstance(stubs, Mapping) or not all(map(callable, stubs.values())):
        raise CurationError("--stubs must name a dict from tool names to functions.")
    return stubs
