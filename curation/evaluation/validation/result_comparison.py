"""Compare replay's answer to a call with the recorded result, and aggregate the comparisons."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from curation.evaluation.matching.calls import is_successful
from curation.evaluation.matching.resolver import Match
from curation.evaluation.results import AnswerSource
from curation.evaluation.simulation.shapes import find_shape_error, infer_shape
from curation.sets.cases import RecordedCall, StoredModel
from curation.sets.json_values import decode_json_text

GENERATED_SOURCES: tuple[AnswerSource, ...] = ("derived", "synthesized", "simulator")


class Accuracy(StoredModel):
    """Replay's answer and match rates over `calls` held-out tool calls. A rate is None if its denominator is zero."""

    calls: int
    answered: int
    answered_rate: float | None
    equal_rate: float | None
    """Of the answers, the share that equal the recorded result."""
    same_shape_rate: float | None
    """Of the generated answers, the share with the types and keys of the recorded result."""
    equal_field_rate: float | None
    """The mean, over the generated answers, of the share of scalar fields that equal the recorded result's."""


@dataclass(frozen=True)
class Comparison:
    """One answer, compared with the hidden result."""

    source: AnswerSource
    is_equal: bool
    has_same_shape: bool
    equal_field_rate: float


@dataclass
class AccuracyCounter:
    """Running totals of comparisons."""

    answered_count: int = 0
    equal_count: int = 0
    generated_count: int = 0
    same_shape_count: int = 0
    equal_field_rate_sum: float = 0.0

    def add_comparison(self, comparison: Comparison) -> None:
        """Count `comparison`."""
        self.answered_count += 1
        self.equal_count += comparison.is_equal
        if comparison.source in GENERATED_SOURCES:
            self.generated_count += 1
            self.same_shape_count += comparison.has_same_shape
            self.equal_field_rate_sum += comparison.equal_field_rate

    def compute_accuracy(self, call_count: int) -> Accuracy:
        """Return the rates, given that `call_count` calls were hidden."""
        return Accuracy(
            calls=call_count,
            answered=self.answered_count,
            answered_rate=_compute_rate(self.answered_count, call_count),
            equal_rate=_compute_rate(self.equal_count, self.answered_count),
            same_shape_rate=_compute_rate(self.same_shape_count, self.generated_count),
            equal_field_rate=_compute_rate(self.equal_field_rate_sum, self.generated_count),
        )


def compare_answer(match: Match, recorded_call: RecordedCall) -> Comparison:
    """Compare the answer `match` with the `recorded_call` call. JSON text is compared by its value."""
    answer = match.call
    if is_successful(answer.status, answer.result) != is_successful(recorded_call.status, recorded_call.result):
        return Comparison(match.source, is_equal=False, has_same_shape=False, equal_field_rate=0.0)
    actual, expected = decode_json_text(answer.result), decode_json_text(recorded_call.result)
    actual_fields, expected_fields = dict(_iterate_fields(actual)), dict(_iterate_fields(expected))
    equal_count = sum(path in actual_fields and actual_fields[path] == leaf for path, leaf in expected_fields.items())
    has_same_encoding = isinstance(answer.result, str) == isinstance(recorded_call.result, str)
    return Comparison(
        match.source,
        is_equal=actual == expected and answer.content == recorded_call.content,
        has_same_shape=has_same_encoding and find_shape_error(actual, infer_shape([expected])) is None,
        equal_field_rate=equal_count / len(actual_fields.keys() | expected_fields.keys()),
    )


def _iterate_fields(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """An empty object or array counts as one field."""
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iterate_fields(item, (*path, key))
    else:
        yield path, value


def _compute_rate(numerator: float, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
