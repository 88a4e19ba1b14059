"""`EvalResults`: a score per case, repeat and axis. It is the only input of the gate and the reports."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from curation.sets.cases import RecordedRetry, RecordedTool, StoredModel

RESULTS_FORMAT_VERSION = 2
DEFAULT_MIN_RATE = 0.9

TrialStatus = Literal[
    "finished",
    "crashed",  # the agent raised an exception; scored as a failure
    "timed_out",  # the trial exceeded timeout_s; scored as a failure
    "stopped",  # no source could answer a tool call
    "not_retested",  # the call crashed its tool in production, and the tool is neither live nor stubbed
    "not_replayable",  # media that production sent to the model was not kept
    "outage",  # the model provider failed
    "not_run",  # the cost cap was reached, or the deps factory raised
]
UNTESTED_STATUSES: tuple[TrialStatus, ...] = ("not_retested", "not_replayable")
"""Such a trial says nothing about the agent, so it does not count as unscored."""

AnswerSource = Literal[
    "live",
    "stub",
    "recording",  # the case's own
    "shared",  # the same read in another run
    "approximate",  # the closest recorded query of a search
    "derived",  # the tool's constant or echoed result, or the record that a write returned
    "synthesized",  # a success for an unrecorded write
    "simulator",
]
ReferenceKind = Literal["review", "recording", "approval", "baseline"]

DEFERRED_OUTPUT_KEYS = frozenset({"calls", "approvals"})
"""Identify Pydantic AI's output for a paused run, which is not an answer and has new call ids each time."""


class Call(StoredModel):
    """A tool call made by the model. Calls of the output tool or of an output function have the kind `output`."""

    name: str
    arguments: Any = None
    step: int = 0
    agent: str | None = None
    kind: Literal["function", "mcp", "output"] = "function"
    server: str | None = None
    status: Literal["ok", "retried", "failed", "fatal", "planned"] = "ok"
    result: Any = None
    answered_by: AnswerSource | None = None


class UnansweredCall(StoredModel):
    """The call at which a trial stopped."""

    name: str
    arguments: Any = None
    example_result: Any = None
    """A result that the tool returned for other arguments, if one was recorded."""


class Write(StoredModel):
    """A call that changed something, with normalized arguments and without the wording of its free text."""

    name: str
    arguments: dict[str, Any] = {}
    defaults: dict[str, Any] = Field(default={}, exclude_if=lambda defaults: not defaults)
    """The values of the parameters that `arguments` omits."""


class Behavior(StoredModel):
    """What a run did that does not depend on wording. It is redacted, because baselines store it."""

    writes: list[Write] = []
    output: dict[str, Any] | None = None
    """The fields of a structured output. None if the output is text, or if there is none."""
    output_defaults: dict[str, Any] = Field(default={}, exclude_if=lambda defaults: not defaults)
    """The values of the fields that `output` omits."""


class Trajectory(StoredModel):
    """The target's behavior in one trial, across all of its agent runs. Every value is JSON-compatible."""

    ending: TrialStatus
    error: str | None = None
    stub_to_write: str | None = None
    """A stub template. Only results in format 1 have one."""
    unanswered_call: UnansweredCall | None = None
    agents: list[str] = []
    """The names of the agents that ran."""
    instructions: str | None = None
    tools: list[RecordedTool] = []
    calls: list[Call] = []
    retries: list[RecordedRetry] = []
    attempts: int | None = None
    """None if no agent ran."""
    output: Any = None
    finish_reason: str | None = None
    models: list[str] = []
    duration_s: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    simulator_cost_usd: float = 0.0


class Score(StoredModel):
    """The result of one trial on one axis."""

    status: Literal["passed", "failed", "errored", "skipped"]
    """`errored` means unscored: an outage, a judge error or a call with no recording. `skipped` follows a failed check.
    """
    value: float | None = None
    """The numeric score, on axes that have a scale."""
    reason: str | None = None
    reference: ReferenceKind | None = None
    """On `actions` and `output_fields`: what the trial was compared with."""
    expected: Any = None
    actual: Any = None
    """On a failed comparison, the two values as JSON."""


class Trial(StoredModel):
    """One run of one case, with its scores. `repeat` is a zero-based index."""

    case: str
    repeat: int
    trajectory: Trajectory
    scores: dict[str, Score] = {}
    """By axis name. An axis that does not apply to this trial is absent."""
    judge_cost_usd: float | None = None
    behavior: Behavior | None = None
    """None if no agent ran and the output is not structured."""
    is_redacted: bool = False
    """Whether saving replaced a private value, so that the trajectory differs from the one that was scored."""


class Axis(StoredModel):
    """A scored criterion and its gate thresholds."""

    name: str
    kind: Literal["check", "judge"] = "check"
    version: str | None = None
    """The hash of the axis's rubric, or the version of its evaluator."""
    gated: bool = True
    default_min_rate: float = DEFAULT_MIN_RATE
    """Minimum pass rate if there is no baseline and neither `min_rate` nor `min_score` is set."""
    min_rate: float | None = None
    """User-defined minimum pass rate. It applies with or without a baseline."""
    min_score: float | None = None
    """User-defined minimum for the mean of `Score.value`. It applies with or without a baseline."""


class CalibrationStatus(StoredModel):
    """Agreement between an axis's judge and human labels, as calibrated when the evaluation ran."""

    status: Literal["trusted", "below_floor", "too_few", "one_class", "lapsed", "uncalibrated"]
    floor: float
    kappa: float | None = None
    n: int | None = None
    changed: Literal["rubric", "judge model"] | None = None
    """What changed since the calibration, if `status` is `lapsed`."""


class CaseSummary(StoredModel):
    """The fields of a case that reports and baseline comparisons need."""

    prompt: str
    digest: str
    """Hash of the inputs and expectations. Cases are paired across runs only if name and digest both match."""
    input_digest: str | None = None
    """Hash of the inputs alone. A baseline's writes and output stay a reference while it matches."""
    stratum: str | None = None
    group_id: str | None = None
    """The id of the case's failure group, which is its first signature."""
    cluster_id: str | None = None
    expected_output: Any = None
    recorded_output: Any = None
    """What production returned, which may be wrong."""
    incorrect_behavior: Behavior | None = None
    """What production did, if a user or a reviewer said that it was incorrect, or if it is an unrated suspect."""
    recorded_behavior: Behavior | None = None
    """What production did, if the run finished and is neither rated incorrect nor a suspect."""


class EvalResults(StoredModel):
    """The saved results of one evaluation."""

    format: int = RESULTS_FORMAT_VERSION
    created_at: datetime
    set: str
    """The set's label, such as `booking@v3`, or a dataset's file name."""
    set_digest: str
    baseline_path: str | None = None
    """The path to which `curation baseline` writes this run's baseline."""
    target: str
    models: list[str] = []
    judge_model: str | None = None
    """The judge model's name. The names of a panel's models are joined with a plus sign."""
    standings: dict[str, CalibrationStatus] = {}
    """Calibration status of each judged axis, by axis name."""
    repeat: int = 1
    is_subset: bool = False
    """Whether only selected cases of the set were run."""
    notes: list[str] = []
    """Caveats shown in every report, such as that the judge and the agent are in the same model family."""
    axes: list[Axis] = []
    """Deterministic checks first, then judged axes."""
    groups: dict[str, str] = {}
    """Failure group titles by group id."""
    clusters: dict[str, str] = {}
    """Cluster names by cluster id."""
    cases: dict[str, CaseSummary] = {}
    trials: list[Trial] = []
    """The planned trials: `repeat` for each case."""
    reruns: list[Trial] = []
    """Further trials that decide whether a case or an axis is worse than in the baseline."""
    tool_effects: dict[str, Literal["read", "write"]] = {}
    """The effect in each tool's profile, by tool name."""
    unexercised_agents: list[str] = []
    """Sub-agents that ran in production and in no trial, because the delegating calls were replayed."""

    def get_group_id(self, case_name: str) -> str | None:
        """Return the failure group of the case `case_name`.

        Results that were saved without groups use the title with which the name of the case's cluster starts.
        """
        case = self.cases[case_name]
        if case.group_id or not case.cluster_id:
            return case.group_id
        return self.clusters.get(case.cluster_id, case.cluster_id).partition(" — ")[0]

    def get_group_title(self, group_id: str) -> str:
        """Return the title of the failure group `group_id`, or `group_id` if it has none."""
        return self.groups.get(group_id, group_id)
