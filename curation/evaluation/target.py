"""Infer a target's input and output types from its annotations."""

import inspect
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_ai.agent import AbstractAgent

from curation.errors import CurationError, format_validation_error
from curation.evaluation.suite import AnyCase
from curation.sets.cases import CaseInputs

AnyTarget = str | AbstractAgent[Any, Any] | Callable[[Any], Any]


class Target:
    """The name, input type and output schema of an agent or a task function."""

    def __init__(self, target: Any) -> None:
        """Inspect `target`. Raises `CurationError` unless it is an agent or a function of one argument."""
        self.agent = target if isinstance(target, AbstractAgent) else None
        self.output_schema: dict[str, Any] | None = None
        self.output_type: Any = self.agent.output_type if self.agent else None
        self._input_type: Any = Any
        if self.agent:
            self.name = self.agent.name or "agent"
            with suppress(PydanticUserError):
                self.output_schema = self.agent.output_json_schema()
            return
        if not callable(target):
            raise CurationError(f"The target is a {type(target).__name__}. Give a Pydantic AI Agent or a function.")
        self.name = getattr(target, "__name__", type(target).__name__)
        if not is_unary_callable(target):
            raise CurationError(f"The task {self.name} must take one argument, the case's inputs.")
        try:
            parameter_name = next(iter(inspect.signature(target).parameters))
        except ValueError:  # a built-in with no signature
            return
        type_hints = _get_type_hints(target)
        self._input_type = type_hints.get(parameter_name, Any)
        if type_hints.get("return", Any) is not Any:
            self.output_type = type_hints["return"]
            with suppress(PydanticUserError):
                self.output_schema = TypeAdapter(type_hints["return"]).json_schema(mode="serialization")

    def convert_inputs(self, cases: dict[str, AnyCase]) -> dict[str, Any]:
        """Return the inputs of `cases` by case name, converted to the task's parameter type.

        A task annotated with `str` receives a mined case's prompt.

        Raises:
            CurationError: If a case's inputs fail validation against that type.
        """
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(self._input_type)
        except PydanticUserError:
            adapter = TypeAdapter(Any)
        inputs_by_case = {}
        for name, case in cases.items():
            inputs = case.inputs
            if isinstance(inputs, CaseInputs) and self._input_type not in (Any, object, CaseInputs):
                inputs = inputs.prompt if self._input_type is str else inputs.model_dump()
            try:
                inputs_by_case[name] = adapter.validate_python(inputs)
            except ValidationError as error:
                raise CurationError(
                    f"Case {name}: its inputs do not match the parameter type of {self.name} "
                    f"({format_validation_error(error)}). "
                    "Correct the case, or the task's annotation."
                ) from None
        return inputs_by_case


def is_unary_callable(function: Any) -> bool:
    """Return whether `function` accepts one positional argument. A built-in with no signature is assumed to."""
    try:
        with suppress(ValueError):  # a built-in with no signature
            inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def _get_type_hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return typing.get_type_hints(function)
    except NameError, TypeError:  # imported only for type checking, or not a plain function
        return {}
