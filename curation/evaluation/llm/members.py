"""Find and replace the models that answer requests, inside wrappers and fallback chains."""

from collections.abc import Callable
from copy import copy

from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel


def unwrap_model(model: Model) -> Model:
    """Return the innermost model of `model`, without any `WrapperModel` layers."""
    return unwrap_model(model.wrapped) if isinstance(model, WrapperModel) else model


def is_fallback_chain(model: Model) -> bool:
    """Return whether `model` is a `FallbackModel`, possibly wrapped."""
    return isinstance(unwrap_model(model), FallbackModel)


def list_members(model: Model) -> list[Model]:
    """Return the unwrapped models that can answer a request to `model`, in the order in which they are tried."""
    if isinstance(model := unwrap_model(model), FallbackModel):
        return [member for child in model.models for member in list_members(child)]
    return [model]


def wrap_members(model: Model, wrap_member: Callable[[Model], Model]) -> Model:
    """Apply `wrap_member` to `model`, or to each member of a copy if `model` is a fallback chain."""
    if not is_fallback_chain(model):
        return wrap_member(model)
    model = copy(model)  # keeps `fallback_on`, which has no public accessor
    if isinstance(model, FallbackModel):
        model.models = [wrap_members(child, wrap_member) for child in model.models]
    elif isinstance(model, WrapperModel):
        model.wrapped = wrap_members(model.wrapped, wrap_member)
    return model
