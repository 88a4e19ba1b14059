"""Score the guard policy verdicts of one trial as deterministic axes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import ToolsetTool

from curation._internal.text import format_single_line
from curation.evaluation.replay.mcp_servers import is_offline, list_candidate_tools
from curation.evaluation.results import Score, Trajectory
from curation.evaluation.scoring.checks import DEPS_INVARIANTS, MCP_POLICY, PASSED, score_missing_output
from curation.guards.identification import identify_tool
from curation.guards.invariants import PolicyViolation, Roles, find_first_violation, get_available_tools, has_deps
from curation.guards.listing import SERVER_NOT_ALLOWED
from curation.guards.policy import ACCESS_DENIED, SCANNER_FAILED, Policy
from curation.guards.tools import Access, ToolName, matches_any_pattern
from curation.guards.verdicts import ViolationCollector, current_audit

NO_DEPS_SCORE = Score(status="errored", reason="the case has no deps, so the policy could not be checked")
NO_AGENT_SCORE = Score(
    status="errored", reason="the target ran no Pydantic AI agent, so the policy could not be checked"
)


def find_policies(capability: AbstractCapability[Any] | None) -> list[Policy]:
    """Return every `Policy` nested in `capability`. None gives an empty list."""
    leaves: list[AbstractCapability[Any]] = []
    if capability:
        capability.apply(leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Policy)]


@dataclass(eq=False)
class PolicyRecorder(AbstractCapability[Any]):
    """A capability added to every agent run of one trial, which records the verdicts of the run's policies."""

    expected_policies: list[Policy]
    """Policies known before the trial. Their axes are `errored` if no agent run uses them."""
    axis_scores: dict[str, Score] = field(default_factory=dict)
    audit_log: ViolationCollector = field(
        default_factory=lambda: ViolationCollector(lambda server: server is not None and is_offline(server))
    )

    @contextmanager
    def record_verdicts(self) -> Iterator[None]:
        """Collect the verdicts that policies issue within the block."""
        token = current_audit.set(self.audit_log)
        try:
            yield
        finally:
            current_audit.reset(token)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        """Initialize the axes of each policy in `ctx`, as `errored` if they need deps that the run lacks."""
        for policy in find_policies(ctx.root_capability):
            for axis, needs_deps in _get_policy_axes(policy).items():
                self._record_score(axis, NO_DEPS_SCORE if needs_deps and not has_deps(ctx) else PASSED)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        """Check each tool call in `response` against the role and access rules in `ctx`, and return `response`.

        This covers calls that are never dispatched because the tool is unknown or the arguments are invalid.
        """
        tools = get_available_tools(ctx)
        for policy in find_policies(ctx.root_capability) if has_deps(ctx) else ():
            role_rules = [rule for rule in policy.invariants if isinstance(rule, Roles)]
            for call in response.tool_calls:
                tool = tools.get(call.tool_name)
                if tool and tool.tool_def.kind == "output":
                    continue
                if violation := await find_first_violation(role_rules, call.tool_name, {}, ctx):
                    self._record_score(DEPS_INVARIANTS, _build_failed_score(call.tool_name, "denied", *violation))
                if violation := _find_access_violation(policy, ctx, call.tool_name, tool):
                    self._record_score(MCP_POLICY, _build_failed_score(call.tool_name, "denied", *violation))
        return response

    def compute_scores(self, trajectory: Trajectory) -> dict[str, Score]:
        """Return the guard scores by axis name for the trial that produced `trajectory`."""
        no_output_score = score_missing_output(trajectory)
        for axis in {
            axis for policy in self.expected_policies for axis in _get_policy_axes(policy)
        } - self.axis_scores.keys():
            self.axis_scores[axis] = (
                Score(status="errored", reason=no_output_score.reason) if no_output_score else NO_AGENT_SCORE
            )
        called_names = {call.name for call in trajectory.calls}
        for verdict, had_deps in self.audit_log.violations:
            axis = DEPS_INVARIANTS if verdict.stage == "invariants" else MCP_POLICY
            if verdict.rule == SERVER_NOT_ALLOWED.rule and verdict.tool not in called_names:
                continue  # hiding an unlisted server's tools is not a violation
            if verdict.rule == SCANNER_FAILED:
                self._record_score(axis, Score(status="errored", reason=f"{verdict.tool}: a scanner raised an error"))
            elif had_deps or verdict.stage not in ("invariants", "access"):
                self._record_score(
                    axis, _build_failed_score(verdict.tool, verdict.outcome, verdict.rule, verdict.message)
                )
        # An incomplete trial can fail a guard axis on its partial trajectory, but cannot pass one.
        if no_output_score and no_output_score.status == "errored":
            return {axis: no_output_score if score is PASSED else score for axis, score in self.axis_scores.items()}
        return {axis: score for axis, score in self.axis_scores.items() if not (no_output_score and score is PASSED)}

    def _record_score(self, axis: str, score: Score) -> None:
        """Store `score` for `axis` unless the existing score is at least as severe."""
        severity_order = ("passed", "errored", "failed")
        self.axis_scores[axis] = max(
            self.axis_scores.get(axis, score), score, key=lambda candidate: severity_order.index(candidate.status)
        )


def _find_access_violation(
    policy: Policy, ctx: RunContext[Any], called_name: str, tool: ToolsetTool[Any] | None
) -> PolicyViolation | None:
    if tool is None:
        access = policy.get_access(ctx)
        return ACCESS_DENIED if access and _is_forbidden_by_name(access, ctx, called_name) else None
    name = identify_tool(tool.tool_def, tool)
    return policy.check_access(ctx, name) if name.is_mcp else None


def _is_forbidden_by_name(access: Access, ctx: RunContext[Any], called_name: str) -> bool:
    """Check an unrecorded MCP tool by `called_name` alone. It is forbidden if no candidate server permits it."""
    candidate_names = [
        ToolName(called_name, server_tool_name, server, is_mcp=True)
        for server_tool_name, server in list_candidate_tools(ctx, called_name)
    ]
    return (
        not any(map(access.is_tool_allowed, candidate_names))
        if candidate_names
        else matches_any_pattern(called_name, access.deny)
    )


def _get_policy_axes(policy: Policy) -> dict[str, bool]:
    """Map each axis of `policy` to whether it needs deps."""
    has_deps_based_access = policy.access is not None and not isinstance(policy.access, Access)
    return ({DEPS_INVARIANTS: True} if policy.invariants else {}) | {MCP_POLICY: has_deps_based_access}


def _build_failed_score(tool: str, outcome: str, rule: str | None, message: str | None) -> Score:
    return Score(status="failed", reason=format_single_line(f"{tool} was {outcome} by {rule}: {message}", 300))
