"""Rebuild an evaluator's context from a saved trial, which has no spans and holds its output as JSON."""

import inspect
import typing
from collections import UserDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json
from pydantic_evals.evaluators import EvaluatorContext
from pydantic_evals.otel import SpanTree

from curation.evaluation.replay.run_log import to_json_value
from curation.evaluation.results import Trajectory
from curation.evaluation.scoring.planned_case import PlannedCase


@dataclass(kw_only=True)
class SavedContext(EvaluatorContext[Any, Any, Any]):
    """A context that records whether an evaluator read data that is not saved."""

    unsaved_reads: set[str] = field(default_factory=set)
    """The names of the properties that were read. Copies of the context share it."""

    @property
    def span_tree(self) -> SpanTree:
        """An empty tree."""
        self.unsaved_reads.add("spans")
        return SpanTree()


class _UnsavedMapping(UserDict[str, Any]):
    """An empty mapping that adds `name` to `reads` when it is read."""

    def __init__(self, name: str, reads: set[str]) -> None:
        self._name, self._reads = name, reads

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        self._reads.add(self._name)
        return {}


def create_saved_context(planned_case: PlannedCase, trajectory: Trajectory, output: Any) -> SavedContext:
    """Return the context of the trial of `planned_case` that has `trajectory` and returned `output`."""
    reads: set[str] = set()
    return SavedContext(
        name=planned_case.case.name,
        inputs=planned_case.inputs,
        metadata=planned_case.case.metadata,
        expected_output=planned_case.case.expected_output,
        output=output,
        duration=trajectory.duration_s,
        _span_tree=SpanTree(),
        attributes=typing.cast("Any", _UnsavedMapping("attributes", reads)),
        metrics=typing.cast("Any", _UnsavedMapping("metrics", reads)),
        unsaved_reads=reads,
    )


class OutputRestorer:
    """Converts saved outputs back to the target's output type."""

    def __init__(self, output_type: Any) -> None:
        """Use the types in `output_type`, which is an agent's output specification, an annotation or None."""
        self._types = list(_iter_types(output_type))
        self._adapters: dict[int, TypeAdapter[Any]] = {}

    def restore(self, output: Any, expected_output: Any) -> tuple[Any, bool]:
        """Return the JSON `output` as its original type, and whether that type is known.

        The type of `expected_output` is tried too, if it is a model or a dataclass.
        """
        is_typed = isinstance(expected_output, BaseModel) or is_dataclass(expected_output)
        for output_type in [*self._types, *([type(expected_output)] if is_typed else [])]:
            with suppress(Exception):  # validators are the user's code
                if id(output_type) not in self._adapters:
                    self._adapters[id(output_type)] = TypeAdapter(output_type)
                restored_output = self._adapters[id(output_type)].validate_json(to_json(output), by_name=True)
                if to_json_value(restored_output) == output:
                    return restored_output, True
        return output, False


def _iter_types(specification: Any) -> Iterator[Any]:
    """Skip output functions, which validation would call."""
    if isinstance(specification, list | tuple):
        for item in specification:
            yield from _iter_types(item)
    elif inspect.isclass(specification) or typing.get_origin(specification):
        yield specification
    elif wrapped_outputs := getattr(specification, "outputs", None) or getattr(specification, "output", None):
        yield from _iter_types(wrapped_outputs)  # `NativeOutput`, `PromptedOutput` or `ToolOutput`
