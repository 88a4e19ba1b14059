"""One call to simulate: what the model is given, and which of its answers are valid."""

from typing import Any

from curation.evaluation.matching.calls import NormalizedCall, has_tool_result, is_successful, parse_retry
from curation.evaluation.matching.resolver import CallResolver
from curation.evaluation.simulation.output_schema import build_object_schema
from curation.evaluation.simulation.prompt import build_evidence
from curation.evaluation.simulation.record_identity import find_identity_error, restore_identifiers
from curation.evaluation.simulation.result_format import ResultFormat
from curation.sets.cases import RecordedCall, RecordedTool
from curation.sets.json_values import Schema, encode_sorted, iterate_objects

MAX_EXAMPLES = 200


class SimulationTask:
    """The evidence, the output schema and the validation for one call in one state of a trial."""

    def __init__(self, resolver: CallResolver, call: NormalizedCall) -> None:
        """Collect what `resolver` knows about `call`."""
        self._call = call
        self._case_calls = [
            resolver.normalize_call(
                resolver.tools.get(recorded_call.name) or RecordedTool(name=recorded_call.name), recorded_call
            )
            for recorded_call in filter(has_tool_result, resolver.recording.all_calls)
        ]
        self._examples = resolver.get_examples(call.call.name, MAX_EXAMPLES)[:MAX_EXAMPLES]
        case_call_ids = {id(case_call.call) for case_call in self._case_calls}
        other_examples = [example for example in self._examples if id(example.call) not in case_call_ids]
        self.evidence = build_evidence(call, self._case_calls, other_examples, resolver.writes)
        self._result_format = ResultFormat.infer([example.call.result for example in self._examples])
        self._recorded_error = next(
            filter(self._is_error_of_tool, (other_call.call for other_call in self._case_calls)), None
        )
        self._error_format = self._recorded_error and ResultFormat.infer([_get_error_value(self._recorded_error)])

    @property
    def schema(self) -> Schema:
        """The schema of the model's answer. It allows an error only if the case shows how the tool reports one."""
        if not self._error_format:
            return build_object_schema({"result": self._result_format.schema})
        null: Schema = {"type": "null"}
        error_options, result_options = (
            [option for option in schema.get("anyOf", [schema]) if option != null]
            for schema in (self._error_format.schema, self._result_format.schema)
        )
        return build_object_schema(
            {"error": {"anyOf": [null, *error_options]}, "result": {"anyOf": [*result_options, null]}}
        )

    @property
    def result_sizes(self) -> list[int]:
        """The size in characters of each recorded result."""
        return [len(encode_sorted(example.call.result)) for example in self._examples]

    @property
    def returns_media(self) -> bool:
        """Whether a recorded result holds inline media, which a text model cannot produce."""
        return any(
            part.get("type") in ("blob", "binary", "media") or part.get("kind") == "binary"
            for example in self._examples
            for part in iterate_objects([example.call.result, example.call.content])
            if "mime_type" in part or "media_type" in part
        )

    def parse_answer(self, answer: Any) -> RecordedCall:
        """Return the call with the status and the result that the model's `answer` gives it.

        Raises:
            ValueError: If `answer` is invalid. The message tells the model why.
        """
        if not isinstance(answer, dict):
            raise ValueError("The answer is not a JSON object.")
        if self._recorded_error and self._error_format and answer.get("error"):
            status, result = self._recorded_error.status, self._error_format.parse_output(answer["error"], "error")
            if is_successful(status, result):
                raise ValueError("`error` is not written like the tool's recorded error.")
            return self._call.call.model_copy(update={"status": status, "result": result})
        if "result" not in answer:
            raise ValueError("The answer lacks the key result.")
        result = self._result_format.parse_output(answer["result"], "result")
        if error := find_identity_error(self._call, result, self._examples, self._case_calls):
            raise ValueError(error)
        result = restore_identifiers(self._call, result, self._examples)
        return self._call.call.model_copy(update={"status": "ok", "result": result})

    def _is_error_of_tool(self, call: RecordedCall) -> bool:
        is_crash = call.status == "fatal"
        return call.name == self._call.call.name and not is_crash and not is_successful(call.status, call.result)


def _get_error_value(call: RecordedCall) -> Any:
    return parse_retry(call).message or "" if call.status == "retried" else call.result
