"""Execute a plan with the Pydantic Evals runner. Each trial is replayed, then checked, then judged."""

import asyncio
import logging
from dataclasses import dataclass, replace
from typing import Any

import anyio
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator

from curation._internal.progress import Progress
from curation._internal.tables import format_dollars
from curation._internal.text import format_count
from curation.errors import CurationError
from curation.evaluation.checkpoint import Checkpoint, CheckpointEntry
from curation.evaluation.llm.metering import Budget, Meter, add_metering
from curation.evaluation.llm.preflight import run_preflight
from curation.evaluation.llm.prompt_caching import PromptCache
from curation.evaluation.matching.resolver import CallResolver, Match
from curation.evaluation.plan import Plan
from curation.evaluation.replay.patches import install_patches
from curation.evaluation.replay.trial import bypass_replay, enable_replay, run_trial
from curation.evaluation.results import Score
from curation.evaluation.scoring.policy_scores import PolicyRecorder
from curation.evaluation.scoring.scorer import Context, Scorer, TrialKey, TrialOutput
from curation.evaluation.simulation.simulator import Simulator
from curation.sets.cases import CaseMetadata, RecordedTool

logger = logging.getLogger("curation")


def is_run_required(entry: CheckpointEntry | None) -> bool:
    """Return whether the target must run: `entry` is None, or its trial has the status `outage` or `not_run`."""
    return entry is None or entry.trial.trajectory.ending in ("outage", "not_run")


def is_trial_complete(entry: CheckpointEntry | None) -> bool:
    """Return whether the trial of `entry` has run and been judged, so that a resumed run can skip it."""
    return entry is not None and entry.is_judged and not is_run_required(entry)


class Runner:
    """Runs the incomplete trials of a plan and appends their scores to a checkpoint."""

    def __init__(
        self, plan: Plan, checkpoint: Checkpoint, progress: Progress, *, judge_failed_trials: bool = False
    ) -> None:
        """Select the trials of `plan` that are incomplete in `checkpoint`.

        `progress` is called after each trial. With `judge_failed_trials`, trials that failed a check are also judged.
        """
        self.plan, self.checkpoint, self.progress = plan, checkpoint, progress
        self.trial_keys = [(name, repeat) for repeat in range(plan.settings.repeat) for name in plan.cases]
        self.pending_keys = [key for key in self.trial_keys if not is_trial_complete(checkpoint.entries.get(key))]
        self._budget = Budget(plan.settings.max_cost_usd, checkpoint.charged_usd)
        self._scorer = Scorer(
            plan.settings,
            plan.rubrics,
            plan.panel,
            self._budget,
            catalog=plan.catalog,
            judge_failed_trials=judge_failed_trials,
        )
        self._simulator = Simulator(plan.panel.models[0], self._budget) if plan.panel else None
        self._prompt_cache, self._rerun_keys = PromptCache(), list[TrialKey]()
        self._unscored_outputs: dict[TrialKey, TrialOutput] = {}
        self._completed_count = len(self.trial_keys) - len(self.pending_keys)
        self._progress_label, self._progress_total = "Evaluating", len(self.trial_keys)

    @property
    def has_reached_cost_cap(self) -> bool:
        """Whether a request was rejected because of `max_cost_usd`."""
        return self._budget.is_exhausted

    def count_incomplete_trials(self) -> int:
        """Return the number of planned trials and requested reruns that a resumed run would have to complete."""
        keys = (*self.trial_keys, *self._rerun_keys)
        return sum(not is_trial_complete(self.checkpoint.entries.get(key)) for key in keys)

    async def run(self, *, has_baseline: bool = False) -> None:
        """Run and score all pending trials. With `has_baseline`, the cost estimate mentions reruns.

        Raises:
            CurationError: If the estimated cost exceeds the cap, a preflight request is rejected, or running or scoring
                a trial raises an unexpected exception.
        """
        _check_estimated_cost(self.plan, self.pending_keys, has_baseline=has_baseline)
        agent = target if isinstance(target := self.plan.replay.target, AbstractAgent) else None
        # The patches import the MCP client, if it is installed, which takes about as long as the preflight requests.
        await asyncio.gather(
            run_preflight(self.plan.judge_models, self.plan.agent_model, agent), asyncio.to_thread(install_patches)
        )
        await self._run_keys(self.pending_keys)

    async def rerun(self, keys: list[TrialKey]) -> None:
        """Run and score the further trials `keys`, within what is left of the cost cap."""
        pending_keys = [key for key in keys if not is_trial_complete(self.checkpoint.entries.get(key))]
        self._rerun_keys += keys
        self._progress_label, self._completed_count, self._progress_total = "Rerunning", 0, len(pending_keys)
        await self._run_keys(pending_keys)

    async def _run_keys(self, keys: list[TrialKey]) -> None:
        concurrency = self.plan.settings.concurrency
        # Synchronous tasks run in worker threads, and anyio's default limit is 40.
        thread_limiter = anyio.to_thread.current_default_thread_limiter()
        thread_limiter.total_tokens = max(thread_limiter.total_tokens, 3 * concurrency)
        if self.plan.replay.instrument and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(TracerProvider())  # span evaluators read from the global provider
        cases = [Case[TrialKey, Any, Any](name=f"{key[0]} [{key[1] + 1}]", inputs=key) for key in keys]
        dataset = Dataset[TrialKey, Any, Any](
            name=self.plan.suite.label, cases=cases, evaluators=[_AxisEvaluator(self)]
        )
        with enable_replay():
            report = await dataset.evaluate(self._run_task, max_concurrency=concurrency, progress=False)
        errors = [failure.error_message for failure in report.failures]
        errors += [failure.error_message for case in report.cases for failure in case.evaluator_failures]
        if errors:
            raise CurationError(
                f"The evaluation was aborted ({errors[0]}). Fix the error, then evaluate again with --resume."
            )

    async def _run_task(self, key: TrialKey) -> Any:
        """Run the trial `key`, unless the checkpoint has its trajectory, and return its output as JSON.

        The trajectory is not returned, because Pydantic Evals would serialize all of it into a span attribute.
        """
        if not is_run_required(self.checkpoint.entries.get(key)):
            return self.checkpoint.entries[key].trial.trajectory.output
        planned_case, meter = self.plan.cases[key[0]], Meter()
        simulation = _TrialSimulation(self._simulator, Meter(caller=meter))

        def wrap_model(model: Model) -> Model:
            return self._prompt_cache.wrap_model(add_metering(model, self._budget, meter), meter)

        policy_recorder = PolicyRecorder([*self.plan.agent_policies, *self.plan.added_policies])
        with policy_recorder.record_verdicts():
            output, trajectory = await run_trial(
                self.plan.replay,
                planned_case.inputs,
                planned_case.expectation.recording,
                wrap_model=wrap_model,
                metadata=metadata if isinstance(metadata := planned_case.case.metadata, CaseMetadata) else None,
                scope=planned_case.scope,
                simulate_result=simulation.simulate if self._simulator else None,
                outer_capabilities=[*self.plan.added_policies, policy_recorder],
                get_queued_seconds=lambda: meter.queued_s + simulation.meter.queued_s,
            )
        measurements: dict[str, Any] = {
            "models": meter.models,
            "input_tokens": meter.input_tokens,
            "output_tokens": meter.output_tokens,
            "cost_usd": meter.cost_usd if meter.models else None,
            "duration_s": max(trajectory.duration_s - meter.waited_s - simulation.meter.waited_s, 0),
            "simulator_cost_usd": simulation.meter.charged_usd,
        }
        if trajectory.ending == "timed_out" and (
            cause := _find_timeout_cause(meter, simulation, measurements["duration_s"])
        ):
            measurements |= {"ending": "outage", "error": f"timeout_s elapsed while {cause}", "duration_s": 0}
        trajectory = trajectory.model_copy(update=measurements)
        charged_usd = meter.charged_usd + simulation.meter.charged_usd
        self._unscored_outputs[key] = TrialOutput(
            output, trajectory, charged_usd, policy_recorder.compute_scores(trajectory)
        )
        return trajectory.output

    async def score_trial(self, context: Context) -> dict[str, Score]:
        """Score and checkpoint the trial whose key is `context.inputs`, and return its scores by axis name."""
        key, trial_output = context.inputs, self._unscored_outputs.pop(context.inputs, None)
        planned_case = self.plan.cases[key[0]]
        trajectory = trial_output.trajectory if trial_output else self.checkpoint.entries[key].trial.trajectory
        context = replace(
            context,
            name=key[0],
            inputs=planned_case.inputs,
            metadata=planned_case.case.metadata,
            expected_output=planned_case.case.expected_output,
            output=trial_output.output if trial_output else trajectory.output,
            duration=trajectory.duration_s,
        )
        with bypass_replay():
            if not trial_output:
                entry = self.checkpoint.entries[key]
            else:
                entry = await self._scorer.score_with_checks(key, planned_case, trial_output, context)
                has_judges = self.plan.panel or any(evaluator.is_llm_judge for evaluator in planned_case.evaluators)
                self.checkpoint.append(entry := entry.model_copy(update={"is_judged": not has_judges}))
            if not entry.is_judged:
                self.checkpoint.append(await self._scorer.score_with_judges(entry, planned_case, context))
        self._completed_count += 1
        self.progress(self._progress_label, self._completed_count, self._progress_total)
        return self.checkpoint.entries[key].trial.scores


@dataclass
class _TrialSimulation:
    """One trial's use of the simulator, whose cost and latency are not the agent's."""

    simulator: Simulator | None
    meter: Meter
    was_canceled: bool = False

    async def simulate(self, resolver: CallResolver, tool: RecordedTool, arguments: Any) -> Match | None:
        try:
            return await self.simulator.simulate(self.meter, resolver, tool, arguments) if self.simulator else None
        except asyncio.CancelledError:
            self.was_canceled = True
            raise


def _find_timeout_cause(meter: Meter, simulation: _TrialSimulation, agent_duration_s: float) -> str | None:
    """Describe what a timed-out trial was waiting for, or return None if the agent itself was slow."""
    if simulation.was_canceled or simulation.meter.is_waiting or simulation.meter.waited_s > agent_duration_s:
        return "the trial was waiting for the simulator"
    return "the model was throttled" if meter.is_waiting or meter.waited_s > agent_duration_s else None


def _check_estimated_cost(plan: Plan, pending_keys: list[TrialKey], *, has_baseline: bool) -> None:
    """Log the estimated cost of `pending_keys`, or raise `CurationError` if it exceeds `max_cost_usd`."""
    usd_by_case = {name: plan.estimate_usd(name) for name in {name for name, _ in pending_keys}}
    total_usd, cap_usd = sum(usd_by_case[name] for name, _ in pending_keys), plan.settings.max_cost_usd
    trial_count_text = format_count(len(pending_keys), "trial")
    if total_usd > cap_usd:
        raise CurationError(
            f"{trial_count_text} would cost about {format_dollars(total_usd)}, over the cap of "
            f"{format_dollars(cap_usd)}. "
            "Raise --max-cost, or lower --repeat."
        )
    cost_caveat = "" if plan.agent_model else " plus the task's own models"
    logger.info(
        "Running %s of %s: about $%.2f%s, capped at $%.2f.%s",
        trial_count_text,
        plan.suite.label,
        total_usd,
        cost_caveat,
        cap_usd,
        " Cases that look worse than in the baseline are rerun within the same cap." if has_baseline else "",
    )


@dataclass(repr=False)
class _AxisEvaluator(Evaluator[Any, Any, Any]):
    """Adapts `Runner.score` to the Pydantic Evals evaluator interface."""

    runner: Runner

    async def evaluate(self, ctx: Context) -> dict[str, bool]:
        scores = await self.runner.score_trial(ctx)
        return {
            axis: score.status == "passed" for axis, score in scores.items() if score.status in ("passed", "failed")
        }

    def build_serialization_arguments(self) -> dict[str, Any]:
        return {}
