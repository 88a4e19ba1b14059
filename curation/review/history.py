"""Conflict detection and undo, computed from the label history of one case, kind and axis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from curation.sets.labels import Label

_MISSING = object()


class LabelConflictError(Exception):
    """Raised when a write would override `label`, which its author has not seen."""

    def __init__(self, label: Label) -> None:
        super().__init__(f"{label.by} changed this label in another tab or copy.")


@dataclass(frozen=True)
class LabelHistory:
    """The `labels` of one case, kind and axis, oldest first, and the `published_value` that precedes them."""

    labels: Sequence[Label]
    published_value: Any

    @property
    def current_value(self) -> Any:
        """The value of the latest label, or `published_value` if there is none."""
        return self._get_value(len(self.labels) - 1)

    def find_index(self, label_id: str) -> int:
        """Return the index of the label `label_id`, or -1 if it is absent."""
        return next((index for index, label in enumerate(self.labels) if label.id == label_id), -1)

    def check_write(self, base_id: str, value: Any, field_names: Iterable[str] | None) -> None:
        """Raise `LabelConflictError` if writing `value` would override a label that is later than `base_id`.

        Args:
            base_id: The latest label that the writer has seen, or "" if it has seen none.
            value: The new value. Repeating the current value is not a conflict.
            field_names: The fields that the write changes, or None if it replaces the whole value.
        """
        base_index = self.find_index(base_id)
        if base_index == len(self.labels) - 1 or value == self.current_value:
            return
        if field_names is not None:
            later_changes = _diff_fields(self._get_value(base_index), self.current_value)
            overrides = _diff_fields(self.current_value, value)
            if later_changes is not None and overrides is not None and not later_changes & overrides & {*field_names}:
                return
        raise LabelConflictError(self.labels[-1])

    def revert_label(self, index: int) -> Any:
        """Return the current value without the change that the label at `index` made.

        Raises:
            LabelConflictError: If a later label changed the same value, or the same field of an expected output.
        """
        previous_value, value, current_value = self._get_value(index - 1), self._get_value(index), self.current_value
        if current_value in (value, previous_value):
            return previous_value
        changes, later_changes = _diff_fields(previous_value, value), _diff_fields(value, current_value)
        if changes is None or later_changes is None or changes & later_changes:
            raise LabelConflictError(self.labels[-1])
        retained_fields = {name: field for name, field in (current_value or {}).items() if name not in changes}
        restored_fields = {name: field for name, field in (previous_value or {}).items() if name in changes}
        return retained_fields | restored_fields or None

    def _get_value(self, index: int) -> Any:
        return self.labels[index].value if index >= 0 else self.published_value


def _diff_fields(left: Any, right: Any) -> set[str] | None:
    """Return the fields in which `left` and `right` differ, or None unless each is a dict or None."""
    if not (isinstance(left, dict | None) and isinstance(right, dict | None)):
        return None
    left, right = left or {}, right or {}
    return {name for name in left | right if left.get(name, _MISSING) != right.get(name, _MISSING)}
