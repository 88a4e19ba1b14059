"""Convert a run to a case and its recording."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from curation.privacy.redaction import RedactionOptions, redact_run
from curation.sets.cases import CaseInputs, CaseMetadata, CaseRecord, RecordedCall, RecordedRetry, Recording, Stratum
from curation.sets.golden import GoldenSet
from curation.traces.run import AgentRun, ToolCall


def build_case(run: AgentRun, name: str, stratum: Stratum, reasons: Sequence[str] = ()) -> tuple[CaseRecord, Recording]:
    """Return the case `name` and its recording for `run`, with `stratum` and `reasons` in the metadata.

    The production output may be wrong, so it is stored as `observed_output` and the case has no expected output.
    """
    inputs = CaseInputs(
        prompt=run.prompt or "",
        recorded_at=run.started_at,
        history=msgspec.to_builtins(run.history),
        attachments=msgspec.to_builtins(run.attachments),
        metadata=run.metadata,
    )
    metadata = CaseMetadata(
        trace_id=run.trace_id,
        run_id=run.run_id,
        stratum=stratum,
        represents=1,
        reasons=list(reasons),
        scores=run.scores,
        attempts=run.attempts,
        retries=[RecordedRetry(cause=r.cause, tool=r.tool, message=r.message, step=r.step) for r in run.retries],
        outcome=run.outcome,
        error=": ".join(filter(None, (run.error_type, run.error_message))) or None,
        observed_output=run.output,
        output_type=run.output_type,
        model=run.model,
        environment=run.environment,
        service_version=run.service_version,
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        cost_usd=run.cost_usd and round(run.cost_usd, 8),
        duration_s=run.duration_s and round(run.duration_s, 3),
    )
    recording = Recording(
        case=name,
        instructions=run.instructions,
        tools=msgspec.to_builtins(run.tools),
        calls=list(map(_build_recorded_call, run.tool_calls)),
        output_mode=run.output_mode,
        output_schema=run.output_schema,
        redactions=run.redactions,
        streamed=run.streamed,
        sub_agents=run.sub_agents,
        delegated_tools=msgspec.to_builtins(run.delegated_tools),
        delegated_calls=list(map(_build_recorded_call, run.delegated_calls)),
    )
    return CaseRecord(name=name, inputs=inputs, metadata=metadata), recording


def _build_recorded_call(call: ToolCall) -> RecordedCall:
    fields = msgspec.to_builtins(call)
    del fields["deferral"]
    return RecordedCall(**fields)


def reapply_redaction(golden: GoldenSet, privacy: RedactionOptions) -> GoldenSet:
    """Return `golden` with every case redacted under `privacy`, which may have changed since it was published."""
    pairs = [_redact_case(case, golden.recordings[case.name], privacy) for case in golden.records]
    return replace(golden, records=[case for case, _ in pairs], recordings={r.case: r for _, r in pairs})


def _redact_case(case: CaseRecord, recording: Recording, privacy: RedactionOptions) -> tuple[CaseRecord, Recording]:
    fields = case.inputs.model_dump() | recording.model_dump() | case.metadata.model_dump()
    fields |= {"source": "", "tool_calls": fields["calls"], "error_message": fields["error"]}
    original_run = msgspec.convert(fields | {"output": case.metadata.observed_output}, AgentRun)
    # Existing placeholders keep their numbers, because the reviewer's expected output and calls refer to them.
    if (run := redact_run(original_run, privacy, keep_placeholders=True)) == original_run:
        return case, recording
    run.started_at = case.inputs.recorded_at
    redacted_case, recording = build_case(run, case.name, case.metadata.stratum)
    changes = {key: getattr(redacted_case.metadata, key) for key in ("retries", "error", "observed_output")}
    return replace_metadata(case, **changes).model_copy(update={"inputs": redacted_case.inputs}), recording


def replace_metadata(case: CaseRecord, **changes: object) -> CaseRecord:
    """Return a copy of `case` with `changes` applied to its metadata fields."""
    return case.model_copy(update={"metadata": case.metadata.model_copy(update=changes)})
