"""The form in which a tool returns its results, and in which the model writes one."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from curation.evaluation.simulation.output_schema import build_schema, decode_value, is_expressible, parse_json
from curation.evaluation.simulation.shapes import Shape, find_shape_error, infer_shape
from curation.sets.json_values import Schema, decode_json_text


@dataclass(frozen=True)
class ResultFormat:
    """Inferred from a tool's recorded results. Without any, it allows any JSON value."""

    shape: Shape
    output_shape: Shape
    """What the model fills in: `shape`, or JSON text if Bedrock cannot express that."""
    is_json_text: bool
    """Whether the tool returns its JSON encoded as a string."""

    @classmethod
    def infer(cls, results: Sequence[Any]) -> ResultFormat:
        """Return the format of the recorded `results`."""
        try:
            values = [parse_json(result) for result in results]  # includes numbers as text, such as "42.0"
        except TypeError, ValueError, RecursionError:
            values = list(map(decode_json_text, results))
        shape = infer_shape(values)
        is_json_text = any(value is not result for value, result in zip(values, results, strict=True))
        return cls(shape, shape if is_expressible(shape) else Shape(), is_json_text)

    @property
    def schema(self) -> Schema:
        """The schema for the model's output."""
        return build_schema(self.output_shape)

    def parse_output(self, output: Any, path: str) -> Any:
        """Return the tool result that the model's `output`, which is in the field `path`, encodes.

        Raises:
            ValueError: If it does not have the recorded shape.
        """
        if isinstance(output, str) and self.output_shape.types and "string" not in self.output_shape.types:
            output = decode_value(output, Shape())  # without constrained decoding, a model may still write JSON text
        value = decode_value(output, self.output_shape)
        if error := find_shape_error(value, self.shape, path):
            raise ValueError(error)
        return json.dumps(value, ensure_ascii=False) if self.is_json_text and not isinstance(value, str) else value
