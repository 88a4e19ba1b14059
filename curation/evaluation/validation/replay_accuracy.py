"""Measure how well replay answers calls that a case did not record, without running the agent."""

import asyncio
import logging
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import get_args

from pydantic_ai.models import Model

from curation._internal.progress import Progress, ignore_progress
from curation._internal.tables import format_dollars
from curation._internal.text import format_count
from curation.errors import CurationError
from curation.evaluation.call_library import build_call_library, get_run_scope
from curation.evaluation.judges.panel import JudgeModels, create_panel
from curation.evaluation.llm.metering import Budget, Meter
from curation.evaluation.llm.preflight import run_preflight
from curation.evaluation.replay.error_classification import classify_exception
from curation.evaluation.results import AnswerSource
from curation.evaluation.simulation.simulator import Simulator
from curation.evaluation.suite import Suite
from curation.evaluation.validation.hidden_calls import HiddenCall, iterate_hidden_calls
from curation.evaluation.validation.result_comparison import Accuracy, AccuracyCounter, compare_answer
from curation.sets.cases import StoredModel
from curation.settings import EvalSettings
from curation.traces.tool_lexicon import Effect

MAX_SIMULATED_CALLS = 50
MAX_WRONG_ANSWERS = 100

logger = logging.getLogger("curation")


class ToolAccuracy(Accuracy):
    """The accuracy on one tool's calls. The inherited fields exclude the simulator."""

    effect: Effect
    is_live: bool
    sources: dict[AnswerSource, Accuracy]


class WrongAnswer(StoredModel):
    """A read that was answered with something other than its recorded result."""

    case: str
    tool: str
    step: int
    source: AnswerSource


class Simulation(StoredModel):
    """The size, cost and errors of the sample of held-out calls that was sent to the simulator."""

    model: str
    cost_usd: float
    unfinished: int
    """Calls of the sample that the cost cap or an outage left unmeasured."""
    error: str | None = None


class ReplayAccuracy(StoredModel):
    """The result of `measure_replay`. The field names are the keys of `curation check-replay --json`."""

    set: str
    cases: int
    total: Accuracy
    """All sources except the simulator."""
    sources: dict[AnswerSource, Accuracy]
    """For the simulator, `calls` is the size of its sample."""
    tools: dict[str, ToolAccuracy]
    wrong_answers: list[WrongAnswer]
    """The first `MAX_WRONG_ANSWERS`, without the simulator's."""
    simulation: Simulation | None = None


@dataclass
class _Totals:
    """The totals of one tool, or of all."""

    call_count: int = 0
    write_count: int = 0
    simulated_count: int = 0
    overall: AccuracyCounter = field(default_factory=AccuracyCounter)
    by_source: dict[AnswerSource, AccuracyCounter] = field(default_factory=lambda: defaultdict(AccuracyCounter))

    def compute_source_accuracy(self) -> dict[AnswerSource, Accuracy]:
        return {
            source: self.by_source[source].compute_accuracy(
                self.simulated_count if source == "simulator" else self.call_count
            )
            for source in get_args(AnswerSource)
            if source in self.by_source or (source == "simulator" and self.simulated_count)
        }


def measure_replay(
    suite: Suite,
    settings: EvalSettings,
    *,
    judge_model: JudgeModels | None = None,
    progress: Progress = ignore_progress,
) -> ReplayAccuracy:
    """Hide each recorded call from its case, answer it from what remains, and compare the two results.

    Args:
        suite: The set.
        settings: The `[eval]` settings.
        judge_model: Overrides `settings.judge_model`. If either is set, the simulator is measured on a sample of
            the calls that no other source answers.
        progress: Receives progress updates.

    Raises:
        CurationError: If the set has no recorded tool result, or the judge model cannot be used.
    """
    panel = create_panel(judge_model or settings.judge_model, concurrency=settings.concurrency)
    library = build_call_library(suite, settings, has_deps=settings.deps is not None)
    set_totals, tool_totals = _Totals(), defaultdict[str, _Totals](_Totals)
    wrong_answers: list[WrongAnswer] = []
    sampler, live_tools = _Sampler(), set[str]()
    case_names = [name for name in suite.cases if name in suite.recordings]
    for case_number, name in enumerate(case_names, 1):
        for hidden_call in iterate_hidden_calls(suite.recordings[name], library, get_run_scope(suite, name)):
            call, tool = hidden_call.call.call, hidden_call.call.tool
            match = hidden_call.create_resolver().resolve(tool, call.arguments)
            comparison = compare_answer(match, call) if match and match.call.status != "fatal" else None
            for totals in (set_totals, tool_totals[call.name]):
                totals.call_count += 1
                totals.write_count += hidden_call.call.is_write
                if comparison:
                    totals.overall.add_comparison(comparison)
                    totals.by_source[comparison.source].add_comparison(comparison)
            if {call.name, tool.server}.intersection(settings.live):
                live_tools.add(call.name)
            elif not match:
                sampler.add_call(hidden_call)
            if comparison and not (comparison.is_equal or hidden_call.call.is_write):
                wrong_answers.append(WrongAnswer(case=name, tool=call.name, step=call.step, source=comparison.source))
                del wrong_answers[MAX_WRONG_ANSWERS:]
        progress("Checking replay", case_number, len(case_names))
    if not set_totals.call_count:
        raise CurationError(
            f"{suite.label} has no recorded tool result. Mine it from traces that include tool arguments and results."
        )
    simulation = None
    if panel and (sample := sampler.select_calls()):
        simulation = asyncio.run(_simulate_calls(panel.models[0], sample, settings, set_totals, tool_totals, progress))
    return ReplayAccuracy(
        set=suite.label,
        cases=len(case_names),
        total=set_totals.overall.compute_accuracy(set_totals.call_count),
        sources=set_totals.compute_source_accuracy(),
        tools={
            name: ToolAccuracy(
                **totals.overall.compute_accuracy(totals.call_count).model_dump(),
                effect="write" if totals.write_count else "read",
                is_live=name in live_tools,
                sources=totals.compute_source_accuracy(),
            )
            for name, totals in sorted(tool_totals.items(), key=lambda item: (-item[1].call_count, item[0]))
        },
        wrong_answers=wrong_answers,
        simulation=simulation,
    )


class _Sampler:
    """A reservoir sample for each tool. It is seeded, so that a second check is answered from the cache."""

    def __init__(self) -> None:
        self._random = random.Random(0)
        self._call_counts = Counter[str]()
        self._reservoirs: dict[str, list[HiddenCall]] = defaultdict(list)

    def add_call(self, hidden_call: HiddenCall) -> None:
        name = hidden_call.call.call.name
        self._call_counts[name] += 1
        # Inserting at a random index keeps each prefix of the reservoir a uniform sample.
        self._reservoirs[name].insert(self._random.randrange(self._call_counts[name]), hidden_call)
        del self._reservoirs[name][MAX_SIMULATED_CALLS:]

    def select_calls(self) -> list[HiddenCall]:
        """Take calls from each tool in turn, so that a rare tool is measured too."""
        return list(filter(None, chain.from_iterable(zip_longest(*self._reservoirs.values()))))[:MAX_SIMULATED_CALLS]


async def _simulate_calls(
    model: Model,
    sample: list[HiddenCall],
    settings: EvalSettings,
    set_totals: _Totals,
    tool_totals: dict[str, _Totals],
    progress: Progress,
) -> Simulation:
    """Add the simulator's answers for `sample` to `set_totals` and `tool_totals`."""
    budget = Budget(settings.max_cost_usd)
    simulator, semaphore = Simulator(model, budget), asyncio.Semaphore(settings.concurrency)
    sample, estimated_usd = _limit_to_cost_cap(simulator, sample, settings.max_cost_usd)
    logger.info(
        "Simulating %s with %s: about $%.2f, capped at $%.2f.",
        format_count(len(sample), "call"),
        model.model_name,
        estimated_usd,
        settings.max_cost_usd,
    )
    if estimated_usd:
        await run_preflight([model])
    errors: list[str] = []

    async def simulate_call(hidden_call: HiddenCall) -> None:
        call = hidden_call.call.call
        async with semaphore:
            if errors:  # each further request would wait out its own backoff
                return
            try:
                match = await simulator.simulate(
                    Meter(), hidden_call.create_resolver(), hidden_call.call.tool, call.arguments
                )
            except Exception as error:
                errors.append(classify_exception(error)[1])
                return
        for totals in (set_totals, tool_totals[call.name]):
            totals.simulated_count += 1
            if match:
                totals.by_source["simulator"].add_comparison(compare_answer(match, call))
        progress("Simulating", set_totals.simulated_count, len(sample))

    await asyncio.gather(*map(simulate_call, sample))
    return Simulation(
        model=model.model_name,
        cost_usd=budget.spent_usd,
        unfinished=len(sample) - set_totals.simulated_count,
        error=next(iter(errors), None),
    )


def _limit_to_cost_cap(
    simulator: Simulator, sample: list[HiddenCall], cap_usd: float
) -> tuple[list[HiddenCall], float]:
    """Return the longest prefix of `sample` whose estimated cost is within `cap_usd`, and that cost."""
    total_usd = 0.0
    for index, hidden_call in enumerate(sample):
        call_usd = simulator.estimate_usd(
            hidden_call.create_resolver(), hidden_call.call.tool, hidden_call.call.call.arguments
        )
        if total_usd + call_usd > cap_usd:
            if not index:
                raise CurationError(
                    f"Simulating one call would cost about {format_dollars(call_usd)}, over the cap of "
                    f"{format_dollars(cap_usd)}. Raise --max-cost."
                )
            return sample[:index], total_usd
        total_usd += call_usd
    return sample, total_usd
