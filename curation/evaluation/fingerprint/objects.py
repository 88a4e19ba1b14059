"""Hash agents, functions and other objects by value, so that equal objects have equal hashes in every process."""

import marshal
import re
import string
import sys
import typing
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, partial
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from curation.evaluation.fingerprint.dependencies import DependencyRecorder
from curation.evaluation.fingerprint.hashing import CREDENTIAL_NAME, Fingerprint, hash_text

MAX_DEPTH = 60
MAX_OBJECTS = 200_000
MIN_MARSHALED_LENGTH = 50
DERIVED = "derived"
"""An extra hash for a value that is equivalent to any other value with this hash."""

_SCALAR_TYPES = (
    *(type(None), int, float, complex, str, bytes, range),
    *(Decimal, Fraction, date, time, timedelta, UUID, PurePath, Enum),
)
_TRANSPARENT_PACKAGES = frozenset({"curation", "pydantic_ai", "pydantic_evals"})
"""Their instances hold configuration. Those of other libraries, such as clients and locks, hold per-process state."""
_ATTRIBUTES_BY_TYPE: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinFunctionType: ("__qualname__",),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    cached_property: ("func",),
    re.Pattern: ("pattern", "flags"),
    string.Template: ("template",),
    FieldInfo: ("annotation", "default", "default_factory", "alias", "description", "metadata"),
}
_RUN_STATE = re.compile(r"_(entered|exit_stack|selected_models|capability_resolutions|override|state$)|last_model_req")
_AGENT_PARTS = {"instructions": "instruction|system_prompt", "output type": "output", "tools": "tool", "model": "model"}


def hash_objects(objects: Mapping[str, Any], recorder: DependencyRecorder) -> Fingerprint:
    """Hash `objects`, which are keyed by description, and each module variable that their code refers to.

    `recorder` tells the user's code from libraries.
    """
    hasher, fingerprint = _Hasher(recorder), Fingerprint()
    pending_objects = hasher.pending
    pending_objects.extend((description, value, False) for description, value in objects.items())
    while pending_objects:
        description, value, is_derived = pending_objects.popleft()
        if issubclass(type(value), AbstractAgent):
            for part, attributes in _split_agent(value).items():
                fingerprint[f"the {part} of {description}"] = {hasher.hash_value(attributes)}
        else:
            fingerprint[description] = {hasher.hash_value(value), *([DERIVED] if is_derived else [])}
    return fingerprint


class _Hasher:
    def __init__(self, recorder: DependencyRecorder) -> None:
        self.pending: deque[tuple[str, Any, bool]] = deque()
        self._recorder = recorder
        self._visited_variables: set[str] = set()
        self._hashes: dict[int, tuple[Any, str]] = {}  # holds each object, so that its id is not reused

    def hash_value(self, value: Any, depth: int = 0) -> str:
        if entry := self._hashes.get(id(value)):
            return entry[1]
        digest = type(value).__qualname__
        if depth < MAX_DEPTH and len(self._hashes) < MAX_OBJECTS:
            self._hashes[id(value)] = value, digest  # ends cycles
            with suppress(Exception):  # properties and iterators run arbitrary code
                digest = hash_text(digest, *self._describe_value(value, depth + 1))
            self._hashes[id(value)] = value, digest
        return digest

    def _describe_value(self, value: Any, depth: int) -> list[str | bytes]:
        value_type = type(value)
        if issubclass(value_type, _SCALAR_TYPES):
            return [repr(value), repr(value.value) if isinstance(value, Enum) else ""]
        if value_type in (list, tuple, dict) and len(value) >= MIN_MARSHALED_LENGTH:
            with suppress(ValueError):  # it holds more than plain data
                return [marshal.dumps(value, 2)]  # later versions depend on reference counts
        if issubclass(value_type, dict) or (issubclass(value_type, Mapping) and value_type.__module__ == "builtins"):
            return sorted(
                self.hash_value(key, depth) + self.hash_value(item, depth)
                for key, item in list(value.items())
                if not (isinstance(key, str) and isinstance(item, str) and CREDENTIAL_NAME.search(key))
            )
        if issubclass(value_type, set | frozenset):
            return sorted(self.hash_value(item, depth) for item in list(value))
        if hasattr(value_type, "__buffer__"):
            return [bytes(value)]
        return [self.hash_value(part, depth) for part in self._list_parts(value)]

    def _list_parts(self, value: Any) -> list[Any]:
        value_type = type(value)
        if issubclass(value_type, list | tuple | deque):
            return list(value)
        if value_type is FunctionType:
            return self._list_function_parts(value)
        if value_type is CodeType:
            return [value.co_code, value.co_names, value.co_varnames, *value.co_consts]
        if issubclass(value_type, type):
            return self._list_class_parts(value)
        if issubclass(value_type, ModuleType):
            return [value.__name__]
        if origin := typing.get_origin(value):
            return [origin, typing.get_args(value)]
        if names := _ATTRIBUTES_BY_TYPE.get(value_type):
            return [getattr(value, name) for name in names]
        if value_type.__module__ == "unittest.mock":
            return [vars(value).get(name) for name in ("_mock_return_value", "_mock_side_effect")]
        is_user_class = self._is_user_module(value_type.__module__)
        if issubclass(value_type, Model) and not (is_user_class or isinstance(value, FunctionModel | TestModel)):
            return [value.system, value.model_name, value.settings, *map(vars(value).get, ("wrapped", "models"))]
        if is_user_class or value_type.__module__.partition(".")[0] in _TRANSPARENT_PACKAGES:
            return [value_type, _get_attributes(value, is_user_class=is_user_class)]
        if issubclass(value_type, BaseModel | SimpleNamespace | Namespace):
            return [vars(value)]
        if is_dataclass(value_type):
            return [{field.name: getattr(value, field.name, None) for field in fields(value) if field.init}]
        return [value.__wrapped__] if callable(value) and hasattr(value, "__wrapped__") else []

    def _list_function_parts(self, function: FunctionType) -> list[Any]:
        parts: list[Any] = [function.__qualname__, function.__defaults__, function.__kwdefaults__]
        closure = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                closure[name] = cell.cell_contents
        if self._recorder.is_user_path(function.__code__.co_filename):
            parts.append(function.__code__)
            names = sorted(set(_iter_names(function.__code__)))
            self._queue_variables(function.__globals__, names)
            for module in (*closure.values(), *map(sys.modules.get, names)):  # imports inside the function
                self._queue_module_variables(module, names, set())
        return [*parts, closure]

    def _list_class_parts(self, cls: type) -> list[Any]:
        if not self._is_user_module(cls.__module__):
            return [cls.__module__, cls.__qualname__]
        members = {
            name: member
            for name, member in vars(cls).items()
            if not name.startswith(("__", "_abc_")) or name in ("__doc__", "__init__", "__call__", "__post_init__")
        }
        return [cls.__qualname__, cls.__bases__, members, cls.model_fields if issubclass(cls, BaseModel) else None]

    def _queue_variables(
        self, namespace: dict[str, Any], names: list[str], visited_module_ids: set[int] | None = None
    ) -> None:
        module_name = namespace.get("__name__", "")
        for name in names:
            if (
                name not in namespace
                or name.startswith("__")
                or type(value := namespace[name]).__name__ == "lazy_import"
            ):
                continue
            self._queue_module_variables(value, names, set() if visited_module_ids is None else visited_module_ids)
            description = f"{module_name}.{name}"
            if description in self._visited_variables or (isinstance(value, str) and CREDENTIAL_NAME.search(name)):
                continue
            self._visited_variables.add(description)
            # If the import was observed, a scalar can differ only by the clock or a random id. Text may be fetched.
            is_scalar = issubclass(type(value), _SCALAR_TYPES) and not (isinstance(value, str) and " " in value)
            self.pending.append((description, value, is_scalar and self._recorder.was_import_observed(module_name)))

    def _queue_module_variables(self, module: Any, names: list[str], visited_module_ids: set[int]) -> None:
        if (
            type(module) is ModuleType
            and id(module) not in visited_module_ids
            and self._is_user_module(module.__name__)
        ):
            visited_module_ids.add(id(module))
            self._queue_variables(vars(module), names, visited_module_ids)

    def _is_user_module(self, name: str) -> bool:
        if (module := sys.modules.get(name)) is None:
            return False
        path = vars(module).get("__file__")
        return self._recorder.is_user_path(path) if path else name == "__main__"


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _get_attributes(value: Any, *, is_user_class: bool) -> dict[str, Any]:
    """Return the instance attributes of `value`, without caches, and without a library's per-run state."""
    state = object.__getstate__(value)
    attributes = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}
    return {
        name: item
        for name, item in typing.cast("dict[str, Any]", attributes).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
        and (is_user_class or not _RUN_STATE.match(name))
    }


def _split_agent(agent: Any) -> dict[str, dict[str, Any]]:
    """Group the attributes of `agent`, so that a change can be named."""
    parts: dict[str, dict[str, Any]] = {part: {} for part in (*_AGENT_PARTS, "configuration")}
    for name, value in _get_attributes(agent, is_user_class=False).items():
        part = next((part for part, pattern in _AGENT_PARTS.items() if re.search(pattern, name)), "configuration")
        parts[part][name] = value
    return parts
