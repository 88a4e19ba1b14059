"""Score a production run from its recording, on the axes that CI uses, without running the agent or its tools."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NoReturn, get_args

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_evals import Case
from pydantic_evals.evaluators import EvaluatorContext
from pydantic_evals.otel.span_tree import SpanTree

from curation._internal.importing import import_object
from curation.errors import CurationError
from curation.evaluation.checkpoint import CheckpointEntry
from curation.evaluation.judges.panel import create_panel
from curation.evaluation.judges.rubrics import generate_field_rubrics
from curation.evaluation.llm.metering import Budget
from curation.evaluation.llm.models import resolve_model
from curation.evaluation.plan import bind_judge_model, load_evaluators
from curation.evaluation.recorded_runs import build_recorded_trajectory
from curation.evaluation.results import Score, Trial
from curation.evaluation.scoring.axes import RESERVED_AXES, choose_rubrics
from curation.evaluation.scoring.checks import CHECK_AXES, Expectation
from curation.evaluation.scoring.evaluators import build_shared_evaluators, name_evaluators
from curation.evaluation.scoring.planned_case import PlannedCase
from curation.evaluation.scoring.scorer import Scorer, TrialOutput
from curation.evaluation.suite import compute_digest, compute_evaluator_version
from curation.evaluation.target import Target
from curation.monitoring.scores import RunScores
from curation.publishing.records import build_case
from curation.settings import EvalSettings
from curation.traces.run import AgentRun

BUDGET_SETTING_BY_AXIS = {"attempts": "max_attempts", "latency": "max_latency_s", "cost": "max_trial_cost_usd"}


class _ContextWithoutSpans(EvaluatorContext[Any, Any, Any]):
    @property
    def span_tree(self) -> NoReturn:
        """Raise `LookupError`, which leaves the axis unscored. Span evaluators treat the default error as a failure."""
        raise LookupError("the run store keeps no spans")


class RecordedScorer:
    """Scores recorded runs with the checks, evaluators and judges in `settings`.

    `agents` are the agent names in the traffic. If the target is one of them, the others get only the built-in axes.
    """

    def __init__(self, settings: EvalSettings, agents: set[str]) -> None:
        self._settings = settings
        self._target = Target(import_object(settings.target, "target")) if settings.target else None
        # Custom axes and evaluators apply only to the agent that they were written for.
        self._target_agents = {self._target.name} if self._target and self._target.name in agents else agents
        get_model = cache(partial(resolve_model, concurrency=settings.concurrency))
        self._judge = create_panel(settings.judge_model, concurrency=settings.concurrency)
        self._evaluators = []
        for item in load_evaluators(settings.evaluators):
            try:
                self._evaluators += build_shared_evaluators([item], set())
            except CurationError:
                if not isinstance(item, type):  # a class may be listed only so that a dataset can instantiate it
                    raise
        self._bind_judge_model = partial(bind_judge_model, panel=self._judge, load_model=get_model, label="[eval]")

    async def score_run(self, run: AgentRun, budget: Budget, previous_scores: RunScores | None) -> RunScores:
        """Score `run`, charging judge calls to `budget`.

        If `previous_scores` is provided, only the judges that returned no verdict are called.
        """
        record, recording = build_case(run, run.run_id, "control")
        is_target_agent = run.agent in self._target_agents
        target, trajectory = (
            self._target if is_target_agent else None,
            build_recorded_trajectory(record.metadata, recording),
        )
        settings = self._settings
        if not is_target_agent:
            built_in_axes = {name: axis for name, axis in settings.axes.items() if name in RESERVED_AXES}
            settings = settings.model_copy(update={"axes": built_in_axes, "fields": {}})
        schema = (target and target.output_schema) or run.output_schema
        generated_rubric_names = {rubric.name for rubric in generate_field_rubrics(schema or {})}
        fields = {
            name: field for name, field in settings.fields.items() if field.rubric or name in generated_rubric_names
        }
        rubrics = choose_rubrics(settings.model_copy(update={"fields": fields}), schema) if self._judge else []
        case = Case[Any, Any, Any](name=record.name, inputs=record.inputs, metadata=record.metadata)
        evaluators = name_evaluators(
            self._evaluators if is_target_agent else [], {*RESERVED_AXES, *(rubric.name for rubric in rubrics)}
        )
        evaluators = [
            replace(e, evaluator=self._bind_judge_model(e), version=compute_evaluator_version(e.evaluator))
            for e in evaluators
        ]
        inputs = target.convert_inputs({record.name: case})[record.name] if target else record.inputs
        expectation = Expectation(output_schema=target.output_schema if target else None, recording=recording)
        planned_case, output = PlannedCase(case, inputs, expectation, evaluators), _parse_output(run.output, target)
        context = _ContextWithoutSpans(
            name=record.name,
            inputs=inputs,
            metadata=record.metadata,
            expected_output=None,
            output=output,
            duration=trajectory.duration_s,
            _span_tree=SpanTree(),
            attributes={},
            metrics={},
        )
        # Also judge runs that fail the checks; otherwise the pass rate would be biased.
        scorer = Scorer(settings, rubrics, self._judge, budget, judge_failed_trials=True)
        if previous_scores:
            scores = {axis: Score(status=status) for axis, status in previous_scores.statuses.items()}
            trial = Trial(case=record.name, repeat=0, trajectory=trajectory, scores=scores)
            entry = CheckpointEntry(trial=trial, axes_of=previous_scores.axes_of)
        else:
            entry = await scorer.score_with_checks(
                (record.name, 0), planned_case, TrialOutput(output, trajectory, 0), context
            )
        entry = await scorer.score_with_judges(entry, planned_case, context)

        scores = entry.trial.scores
        versions: dict[str, object] = {axis: getattr(settings, name) for axis, name in BUDGET_SETTING_BY_AXIS.items()}
        versions |= {rubric.name: [rubric.version, self._judge and self._judge.name] for rubric in rubrics}
        versions |= {axis: e.version for e in evaluators for axis in entry.axes_of.get(e.name, [e.name])}
        min_scores = {name: axis_settings.min_score for name, axis_settings in settings.axes.items()}
        return RunScores(
            run.agent,
            run.trace_id,
            {axis: score.status for axis, score in scores.items()},
            {axis: compute_digest([versions.get(axis), min_scores.get(axis)])[:8] for axis in scores},
            entry.axes_of,
            is_judged=entry.is_judged,
            paid_tries=(previous_scores.paid_tries if previous_scores else 0) + (entry.charged_usd > 0),
            is_wanting=run.outcome == "success"
            and any(score.status == "failed" for axis, score in scores.items() if axis not in CHECK_AXES),
            judge_error=not entry.is_judged and not any("cost cap" in (s.reason or "") for s in scores.values()),
        )


def _parse_output(output: Any, target: Target | None) -> Any:
    """Validate the JSON `output` into the output type of `target`, if possible, as evaluators receive it in CI."""
    for output_type in _extract_output_types(target.output_type) if target else ():
        with suppress(ValidationError, PydanticUserError):
            return TypeAdapter(output_type).validate_python(output)
    return output


def _extract_output_types(spec: Any) -> list[Any]:
    """Return the types in `spec`, unwrapping markers such as `ToolOutput`. Skip functions: validation calls them."""
    if isinstance(spec, list | tuple):
        return [output_type for member in spec for output_type in _extract_output_types(member)]
    if isinstance(spec, type) or get_args(spec):
        return [spec]
    nested_spec = getattr(spec, "outputs", None) or getattr(spec, "output", None)
    return _extract_output_types(nested_spec) if nested_spec else []
