"""Assemble the spans of one trace into agent runs."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime

from curation.traces.assembly.delegation import attach_sub_agent
from curation.traces.assembly.grouping import MCP_CALL_PREFIXES, RunSpans, SpanGroups
from curation.traces.conventions import frameworks, pydantic_ai
from curation.traces.conventions.content_records import merge_content_records
from curation.traces.conventions.run_summary import RunSummary, read_run_summary
from curation.traces.conventions.scores import collect_scores
from curation.traces.conventions.truncation import has_truncated_content
from curation.traces.run import EVALUATION_ATTRIBUTE, AgentRun
from curation.traces.spans import Span
lazy from curation.traces.assembly.invocations import assemble_invocation_runs

_RunsById = dict[str, tuple[AgentRun, Span]]
"""Each run and its first span, by the ID of the span that represents the run."""


class TraceAssembler:
    """Builds the runs in `spans`, the spans of one trace by span ID."""

    def __init__(self, spans: dict[str, Span]) -> None:
        self._spans, self._groups = spans, SpanGroups(spans)
        self._scores = collect_scores(spans.values())
        groups = self._groups
        self._can_summarize = not (
            groups.has_content_records or self._scores or len(groups.native_span_ids) < len(groups.kinds)
        )
        if not self._can_summarize:
            for span in spans.values():
                span.unpack_attributes()
            if groups.has_content_records:
                self._groups = SpanGroups(merge_content_records(spans))

    def summarize_runs(self, *, with_usage: bool) -> dict[str, RunSummary]:
        """Return the summaries of the clean runs, by span ID. See `read_run_summary` for `with_usage`."""
        summaries, run_ids = {}, set()
        for id in self._groups.spans_by_run if self._can_summarize else ():
            if (spans := self._groups.get_run_spans(id)) and spans.run_span:
                run = _create_run(id, spans)
                if run.run_id in run_ids:  # the consumer matches a summary to its full run by this ID
                    return {}
                run_ids.add(run.run_id)
                if summary := read_run_summary(run, spans.run_span, spans.requests, spans.tools, with_usage=with_usage):
                    summaries[id] = summary
        return summaries

    def build_runs(self, summaries: Mapping[str, RunSummary] = frozendict()) -> list[AgentRun]:
        """Return the runs, with their parents and sub-agents linked.

        A run in `summaries` is not parsed in full, unless it is a sub-agent of a run that is.
        """
        groups, runs_by_id = self._groups, _RunsById()
        for id in groups.spans_by_run:
            if id in summaries:
                runs_by_id[id] = summaries[id].run, groups.spans[id]
            elif run_and_span := self._parse_run(id):
                runs_by_id[id] = run_and_span
        if not self._can_summarize:
            for id in [id for id in runs_by_id if id not in groups.native_span_ids and not groups.spans_by_run[id]]:
                if self._is_wrapper_span(id, runs_by_id):
                    del runs_by_id[id]
        if nested_ids := [id for id, (_, span) in runs_by_id.items() if span.parent_id]:
            self._link_runs(runs_by_id, nested_ids, set(summaries))
        runs = [run for run, _ in runs_by_id.values()]
        if groups.invocations:
            runs += assemble_invocation_runs(groups.invocations)
        for span in self._spans.values():
            # An MCP span's user is the server's user, not the run's.
            has_user = "user.id" in span.attributes or "enduser.id" in span.attributes
            if has_user and not span.name.startswith(MCP_CALL_PREFIXES):
                for run in runs:
                    run.user_id = run.user_id or span.get_string("user.id") or span.get_string("enduser.id")
        if self._scores:
            self._assign_scores(runs_by_id, runs)
        return runs

    def _parse_run(self, id: str) -> tuple[AgentRun, Span] | None:
        """Return the run that span `id` represents and its first span, or None if it has no run or request span."""
        groups = self._groups
        if not (spans := groups.get_run_spans(id)):
            return None
        run, (first_span, run_span, requests, tools, is_native) = _create_run(id, spans), spans
        if is_native:
            for span in requests:
                span.unpack_attributes()
            pydantic_ai.read_run(run, run_span, requests, tools, groups.mcp_span_ids)
        else:
            calls = [call for span in requests for call in groups.collect_model_calls(span)]
            frameworks.read_run(run, run_span, calls, tools, groups.get_enclosing_spans(id, first_span))
        if any(map(has_truncated_content, (first_span, *requests, *tools))):
            run.attempts, run.prompt_gap = None, "truncated"
        return run, first_span

    def _link_runs(self, runs: _RunsById, nested_ids: list[str], summarized_ids: set[str]) -> None:
        """Link the `runs` of `nested_ids` to their parents. Those of `summarized_ids` have no content."""
        groups = self._groups
        ancestors_by_run = {id: list(groups.iter_ancestors(runs[id][1])) for id in nested_ids}
        delegations = []
        for id, ancestors in sorted(ancestors_by_run.items(), key=lambda item: len(item[1])):
            parent_id = next((s.span_id for s in ancestors if s.span_id in runs and groups.is_run(s.span_id)), None)
            if parent_id and parent_id != id and parent_id not in summarized_ids and groups.is_run(id):
                if id in summarized_ids:  # its calls are part of the parent's content
                    summarized_ids.remove(id)
                    runs[id] = self._parse_run(id) or runs[id]
                delegations.append((id, parent_id))
            run = runs[id][0]
            run.parent_run_id = runs[parent_id][0].run_id if parent_id else None
            run.from_evaluation |= any(
                span.origin.scope == "pydantic-evals" or EVALUATION_ATTRIBUTE in span.attributes for span in ancestors
            )
        # Deepest first, so that a sub-agent already has its own sub-agents when it is attached.
        delegations.sort(key=lambda ids: (-len(ancestors_by_run[ids[0]]), groups.spans[ids[0]].start_ns))
        for id, parent_id in delegations:
            parent = runs[parent_id][0]
            attach_sub_agent(parent, runs[id][0], self._find_delegating_step(parent, parent_id, id))

    def _assign_scores(self, runs_by_id: _RunsById, runs: list[AgentRun]) -> None:
        """Add each score to the top-level runs nearest to its span, or to all top-level `runs` if it names no span.

        The nearest of `runs_by_id` are the run that contains the span, or else those under its closest ancestor that
        has any.
        """
        groups = self._groups
        runs_by_span: defaultdict[str, dict[str, AgentRun]] = defaultdict(dict)
        for id, (run, _) in runs_by_id.items():
            if run.parent_run_id is None:
                for span in [groups.spans[id]] if groups.is_run(id) else groups.spans_by_run[id]:
                    for related_span in (span, *groups.iter_ancestors(span)):
                        runs_by_span[related_span.span_id][id] = run
        for span, name, score in self._scores:
            candidates = (runs_by_span.get(s.span_id) for s in (span, *groups.iter_ancestors(span)))
            nearest_runs = next(filter(None, candidates), None)
            for run in nearest_runs.values() if nearest_runs else runs:
                if run.parent_run_id is None:
                    run.scores = run.scores | {name: score}

    def _find_delegating_step(self, parent: AgentRun, parent_id: str, child_id: str) -> int:
        """Return the step of `parent`, the run of span `parent_id`, in which the run of span `child_id` started."""
        child_span, member_spans = self._groups.spans[child_id], self._groups.spans_by_run[parent_id]
        start_times = [span.start_ns for span in member_spans if self._groups.kinds[span.span_id] == "request"]
        step_by_time = child_span.find_step(start_times)
        member_ids = {span.span_id for span in member_spans}
        call_ids = {
            span.get_string(pydantic_ai.CALL_ID_ATTRIBUTE) or span.span_id
            for span in self._groups.iter_ancestors(child_span)
            if span.span_id in member_ids
        }
        steps = [call.step for call in (*parent.resumed_calls, *parent.tool_calls) if call.id in call_ids]
        # Some providers reuse call IDs, and some conventions record none.
        return min(steps, key=lambda step: abs(step - step_by_time), default=step_by_time)

    def _is_wrapper_span(self, id: str, runs: _RunsById) -> bool:
        """Return whether the agent span `id`, which has no calls, only proxies or wraps another run."""
        run = runs[id][0]
        other_runs = [pair for span_id, pair in runs.items() if span_id != id]
        child_runs = [
            other_run
            for other_run, first_span in other_runs
            if next((s.span_id for s in self._groups.iter_ancestors(first_span) if s.span_id in runs), None) == id
        ]
        if run.outcome == "error" and not any(other_run.outcome == "error" for other_run in child_runs):
            return False
        return len(child_runs) == 1 or (run.prompt is None and any(other_run.requests for other_run, _ in other_runs))


def _create_run(id: str, spans: RunSpans) -> AgentRun:
    """Return the run that span `id` represents, with only the IDs, origin and timing from its `spans`."""
    first_span, run_span, requests, tools, is_native = spans
    run = AgentRun(
        trace_id=first_span.trace_id,
        run_id=(run_span and is_native and run_span.get_string("gen_ai.agent.call.id")) or id,
        source=first_span.origin.source,
        started_at=datetime.fromtimestamp(first_span.start_ns / 1e9, UTC) if first_span.start_ns else None,
        environment=first_span.origin.environment,
        service_version=first_span.origin.service_version,
        from_evaluation=EVALUATION_ATTRIBUTE in first_span.attributes,
    )
    if run_span or not is_native:
        end_ns = run_span.end_ns if run_span else max(span.end_ns for span in (*requests, *tools))
        run.duration_s = max(end_ns - first_span.start_ns, 0) / 1e9
    return run
