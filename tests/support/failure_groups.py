"""Publish set versions with given daily failure counts."""

from datetime import UTC, date, datetime, time, timedelta

import polars as pl
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from curation import CaseInputs, CaseMetadata, GoldenSet
from curation.sets.cases import CaseRecord, RecordedCall, RecordedRetry, RecordedTool, Recording
from curation.sets.manifest import DailyTotals, Manifest, Signature
from curation.sets.publish import publish_version
from curation.sets.repository import SetRepository
from curation.sets.tables import MEMBERS_SCHEMA, Draft

FIRST_DAY = date(2026, 1, 1)
INVALID_AMOUNT = Signature(
    id="s-aa11", title="refund: invalid amount", cause="tool_validation", tool="refund", field="amount"
)
REFUND_TOOL = RecordedTool(
    name="refund",
    description="Refund an amount.",
    parameters={"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]},
)


def create_refund_agent(amounts):
    """Return an agent that calls `refund` with each of `amounts` in turn, then answers."""

    def respond(messages, info):
        step = len(messages) // 2
        return ModelResponse([ToolCallPart("refund", {"amount": amounts[step]}) if amounts[step:] else TextPart("Ok")])

    agent = Agent(FunctionModel(respond), name="shop")

    @agent.tool_plain
    def refund(amount: float) -> str:
        raise AssertionError("the call must be replayed")

    return agent


def build_refund_case(name, prompt, amount, signature=None):
    """Return a case and its recording. With `signature`, its first call was rejected for the value `amount`."""
    calls = [RecordedCall(name="refund", arguments={"amount": 5}, step=bool(signature), status="ok", result="done")]
    failure_fields = {"stratum": "control"}
    if signature:
        calls.insert(0, RecordedCall(name="refund", arguments={"amount": amount}, status="retried"))
        retry = RecordedRetry(cause="tool_validation", tool="refund", message="amount: Input should be a valid number")
        failure_fields = {"stratum": "failure", "signatures": [signature.id], "retries": [retry]}
    metadata = CaseMetadata(trace_id=f"trace-{name}", run_id="1", represents=1, outcome="success", **failure_fields)
    case = CaseRecord(name=name, inputs=CaseInputs(prompt=prompt), metadata=metadata)
    return case, Recording(case=name, tools=[REFUND_TOOL], calls=calls)


def publish_window(start, counts, signature=INVALID_AMOUNT, cases=(), *, has_daily_counts=True, **settings):
    """Publish the next version of `shop`, with 500 runs a day from day `start`, of which `counts` had `signature`."""
    days = [FIRST_DAY + timedelta(days=start + offset) for offset in range(len(counts))]
    daily_counts = {day: count for day, count in zip(days, counts, strict=True) if count and has_daily_counts}
    entry = signature.model_copy(update={"runs": sum(counts), "days": daily_counts})
    manifest = Manifest(
        name="shop",
        agent="shop",
        created_at=datetime.combine(days[-1], time(23), UTC),
        settings=settings,
        days=[DailyTotals(day=day, runs=500, retried=0, errors=0) for day in days],
        signatures=[entry] if entry.runs or cases else [],
    )
    cases = [*cases, build_refund_case(f"control-{start}", "Say hello", 5)]
    golden_set = GoldenSet(manifest, [case for case, _ in cases], {recording.case: recording for _, recording in cases})
    draft = Draft(golden_set, pl.DataFrame(schema=MEMBERS_SCHEMA))
    return publish_version(SetRepository("golden_sets"), "shop", lambda _: draft, lambda *_: "")[0]
