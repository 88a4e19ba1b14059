"""Classify the spans of one trace, and group them by the run that they belong to."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from curation.traces.conventions import frameworks, pydantic_ai
from curation.traces.conventions.convention import SpanKind
from curation.traces.spans import CONTENT_ATTRIBUTE, LOGGED_MESSAGE_SCOPE, Span

INVOCATION_SCOPE = "bedrock-invocation-log"
MCP_CALL_PREFIXES = "tools/call", "MCP send tools/"
_INPUT_KEY_MARKERS = "input", "prompt", "request", "events"
_get_interval = attrgetter("start_ns", "end_ns")


class RunSpans(NamedTuple):
    """The spans of one run, in start order."""

    first_span: Span
    """The run span or, if there is none, the first request."""
    run_span: Span | None
    requests: list[Span]
    tools: list[Span]
    is_native: bool
    """Whether Pydantic AI emitted the spans."""


def classify_span(span: Span) -> SpanKind | None:
    """Decode the attributes of `span` and return its kind, or None if it is not part of an agent run."""
    span.unpack_attributes()
    if span.origin.scope in (INVOCATION_SCOPE, LOGGED_MESSAGE_SCOPE):
        return "request"
    return pydantic_ai.classify_span(span) or _classify_framework_span(span)


def _classify_framework_span(span: Span) -> SpanKind | None:
    """Classify a `span` from another framework. MCP protocol spans are excluded, although they are marked as tool
    calls.
    """
    if span.origin.scope in (pydantic_ai.SCOPE, INVOCATION_SCOPE):
        return None
    return (
        None
        if "mcp.method.name" in span.attributes or span.name.startswith(MCP_CALL_PREFIXES)
        else frameworks.classify_span(span)
    )


def _measure_input(request: Span) -> int:
    """Return the size of the input of `request`. It orders requests with equal timestamps, as each extends the last."""
    request.unpack_attributes()
    keys = (key for key in request.attributes if any(marker in key for marker in _INPUT_KEY_MARKERS))
    return len(request.events) + sum(len(request.get_encoded(key)) for key in keys)


class SpanGroups:
    """A trace's `spans`, by span ID, grouped by run. The conventions parse their attributes."""

    def __init__(self, spans: dict[str, Span]) -> None:
        self.spans = spans
        self.kinds: dict[str, SpanKind] = {}
        self.native_span_ids: set[str] = set()
        self.invocations: dict[str, Span] = {}
        self.has_content_records = False
        self.mcp_span_ids: set[str | None] = set()
        self.spans_by_run: dict[str, list[Span]] = {}
        self.nested_requests: dict[str, list[Span]] = defaultdict(list)
        native_members, other_members = list[Span](), list[Span]()
        for id, span in spans.items():
            if span.name.startswith(MCP_CALL_PREFIXES):
                self.mcp_span_ids.add(span.parent_id)
                continue
            # Pydantic AI request spans are decoded lazily.
            if span.origin.scope != pydantic_ai.SCOPE or not span.name.startswith("chat "):
                span.unpack_attributes()
            if kind := pydantic_ai.classify_span(span):
                self.native_span_ids.add(id)
                members = native_members
            elif span.origin.scope == INVOCATION_SCOPE:
                self.invocations[id] = span
                continue
            elif kind := _classify_framework_span(span):
                members = other_members
            else:
                self.has_content_records |= CONTENT_ATTRIBUTE in span.attributes
                continue
            self.kinds[id] = kind
            if kind == "run":
                self.spans_by_run[id] = []
            else:
                members.append(span)
        # Pydantic AI spans come first, because other spans may be assigned to their runs.
        for span in native_members + other_members:
            if self.kinds.get(parent_id := span.parent_id or "") == "run":
                self.spans_by_run[parent_id].append(span)
            else:
                self._assign_span(span)

    def get_run_spans(self, id: str) -> RunSpans | None:
        """Return the spans of the run that span `id` represents, or None if it has no run or request span."""
        members, native_ids = sorted(self.spans_by_run[id], key=_get_interval), self.native_span_ids
        run_span = self.spans[id] if self.kinds.get(id) == "run" else None
        native_span = run_span if id in native_ids else None
        if not run_span:
            native_span = next((span for span in members if span.span_id in native_ids), None)
        requests, tools = list[Span](), list[Span]()
        for span in members:
            if not native_span or span.span_id in native_ids or span.origin.scope == native_span.origin.scope:
                (requests if self.kinds[span.span_id] == "request" else tools).append(span)
        if len(requests) > 1 and len(set(map(_get_interval, requests))) < len(requests):
            requests.sort(key=lambda span: (_get_interval(span), _measure_input(span)))
        if not (first_span := run_span or next(iter(requests), None)):
            return None
        first_span.unpack_attributes()
        return RunSpans(first_span, run_span, requests, tools, native_span is not None)

    def is_run(self, id: str | None) -> bool:
        """Return whether span `id` is a run span."""
        return self.kinds.get(id or "") == "run"

    def iter_ancestors(self, span: Span) -> Iterator[Span]:
        """Yield the ancestors of `span`, nearest first."""
        for _ in range(len(self.spans)):  # parent IDs can form a cycle
            if (parent := self.spans.get(span.parent_id or "")) is None:
                return
            yield (span := parent)

    def collect_model_calls(self, request: Span) -> list[list[Span]]:
        """Return the nested spans of each model call under `request`, innermost first.

        The framework, its model client and the provider's SDK can each emit a span for the same call.
        """
        nested_requests = sorted(self.nested_requests.get(request.span_id, ()), key=_get_interval)
        return [[*call, request] for span in nested_requests for call in self.collect_model_calls(span)] or [[request]]

    def get_enclosing_spans(self, id: str, first_span: Span) -> list[Span]:
        """Return the run span and its ancestors or, without a run span, the spans from the run's root to its first
        request.
        """
        ancestors = list(self.iter_ancestors(first_span))
        if self.is_run(id):
            return [first_span, *ancestors]
        boundary_index = next(
            (index for index, span in enumerate(ancestors) if span.span_id in self.kinds), len(ancestors)
        )
        return ancestors[:boundary_index][::-1]

    def _assign_span(self, span: Span) -> None:
        """Assign `span` to its run or, if that run has no span, to the span ID that represents the run."""
        owner_id = span.parent_id or span.span_id
        kind, ancestors = self.kinds[span.span_id], list(self.iter_ancestors(span))
        # Some frameworks nest a tool span inside the span of the request that called the tool.
        skipped_kinds = (None, "request") if kind == "tool" else (None,)
        nearest_id = next((s.span_id for s in ancestors if self.kinds.get(s.span_id) not in skipped_kinds), None)
        if nearest_id is None:
            if span.span_id not in self.native_span_ids and owner_id not in self.spans_by_run:
                root = ancestors[-1] if ancestors else span
                owner_id = root.parent_id or root.span_id
        elif self.is_run(nearest_id):
            owner_id = nearest_id
        elif span.origin.scope == pydantic_ai.SCOPE:
            owner_id = span.span_id  # a direct model call from a tool is not one of the agent's requests
        elif self.kinds[nearest_id] == "request":
            self.nested_requests[nearest_id].append(span)
            return
        else:
            owner_id = span.span_id if span.span_id in self.native_span_ids else nearest_id
        self.spans_by_run.setdefault(owner_id, []).append(span)
