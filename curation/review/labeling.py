"""Validate and redact labels from the review page, CSV imports and the CLI."""

from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from pydantic import TypeAdapter, ValidationError

from curation.errors import CurationError, format_validation_error
from curation.privacy.detection.entities import find_text_entities
from curation.privacy.detection.free_text import collect_free_text
from curation.privacy.entity_replacement import EntityReplacer
from curation.privacy.redaction import RedactionOptions, redact_value
from curation.privacy.traversal import collect_strings
from curation.review.schemas import find_label_error, get_output_schema
from curation.sets.cases import CaseRecord, ExpectedCall, Recording
from curation.sets.golden import GoldenSet
from curation.sets.labels import CaseLabels, Label, LabelKind
from curation.settings import PrivacySection
lazy from curation.privacy.application_terms import exclude_application_terms
lazy from curation.privacy.entity_model import detect_entities

ALLOWED_VALUES = {"decision": ("approved", "rejected"), "axis": ("pass", "fail")}
_expected_calls_adapter = TypeAdapter(list[ExpectedCall])


def make_label(
    golden_set: GoldenSet,
    case: str | CaseRecord,
    kind: LabelKind,
    value: Any,
    *,
    author: str,
    privacy: PrivacySection,
    axis: str | None = None,
    use_model: bool = True,
) -> Label:
    """Validate and redact `value`, and return it as a label.

    Args:
        golden_set: The set that contains the case.
        case: The case, or its name.
        kind: Label type.
        value: Label value. None clears the label.
        author: Recorded as the label's author.
        privacy: Redaction rules.
        axis: Axis name. Required if `kind` is "axis", and invalid otherwise.
        use_model: If False, the caller must pass the label to `redact_with_model` before it is written.

    Raises:
        CurationError: If `axis` is inconsistent with `kind`, or `value` is invalid for `kind` or the recorded schema.
    """
    if (kind == "axis") != bool(axis):
        raise CurationError("`axis` is required when `kind` is 'axis', and is not allowed otherwise.")
    record = _find_record(golden_set, case) if isinstance(case, str) else case
    if value is not None:
        value = _validate_value(golden_set.recordings[record.name], kind, value)
        if kind not in ALLOWED_VALUES:  # Labels are committed to Git, so free text is redacted.
            value = redact_value(value, RedactionOptions.from_section(privacy))
            texts = collect_strings(value) - _collect_published_strings(golden_set, record)
            entities = {entity for text in texts for entity in find_text_entities(text)}
            value = EntityReplacer(entities, allow=privacy.allow).replace_entities(value)
    trace_id = record.metadata.trace_id if axis else None
    label = Label(by=author, case=record.name, kind=kind, axis=axis, value=value, trace_id=trace_id)
    return redact_with_model(label, golden_set, privacy) if use_model else label


def select_model_texts(label: Label, golden_set: GoldenSet, privacy: PrivacySection) -> set[str]:
    """Return the texts of `label`, a label of `golden_set`, that the model in `privacy` must read."""
    if label.kind in ALLOWED_VALUES or not privacy.name_model or not find_spec("transformers"):
        return set()
    return collect_free_text(label.value) - _collect_published_strings(golden_set, _find_record(golden_set, label.case))


def redact_with_model(label: Label, golden_set: GoldenSet, privacy: PrivacySection) -> Label:
    """Return `label`, a label of `golden_set`, without the values that the model in `privacy` detects."""
    if not (texts := select_model_texts(label, golden_set, privacy)):
        return label
    recording = golden_set.recordings[label.case]
    definitions = recording.model_dump(include={"tools", "delegated_tools", "output_schema"})
    calls = [call.model_dump() for call in recording.all_calls]
    entities_by_text = exclude_application_terms(detect_entities(texts, privacy.name_model), definitions, calls)
    replacer = EntityReplacer(set().union(*entities_by_text.values()), allow=privacy.allow)
    return label.model_copy(update={"value": replacer.replace_entities(label.value)})


def order_after_previous(label: Label, case_labels: CaseLabels) -> Label:
    """Return `label` with a timestamp later than that of the label it replaces in `case_labels`.

    The latest timestamp takes precedence, and the previous label may come from a machine with clock skew.
    """
    previous_label = case_labels.latest_labels.get((label.kind, label.axis))
    if not previous_label:
        return label
    return label.model_copy(update={"at": max(label.at, previous_label.at + timedelta(microseconds=1))})


def _find_record(golden_set: GoldenSet, name: str) -> CaseRecord:
    return next(record for record in golden_set.records if record.name == name)


def _collect_published_strings(golden_set: GoldenSet, record: CaseRecord) -> set[str]:
    """Return the strings of the case `record`. They are not scanned in a label, so that expectations still match."""
    return collect_strings([record.model_dump(), golden_set.recordings[record.name].model_dump()])


def _validate_value(recording: Recording, kind: LabelKind, value: Any) -> Any:
    if kind in ALLOWED_VALUES and value not in ALLOWED_VALUES[kind]:
        raise CurationError(f"The value must be {' or '.join(ALLOWED_VALUES[kind])}.")
    if kind in ("prompt", "note") and not (isinstance(value, str) and value.strip()):
        raise CurationError(f"The {kind} must be text.")
    if kind == "expected_output" and (
        message := find_label_error(value, get_output_schema(recording), "The expected output")
    ):
        raise CurationError(message)
    if kind != "expected_tools":
        return value
    try:
        calls = _expected_calls_adapter.validate_python(
            [{"name": call} if isinstance(call, str) else call for call in value] if isinstance(value, list) else value
        )
    except ValidationError as error:
        raise CurationError(
            f"Expected tools are a list of name and arguments ({format_validation_error(error)})."
        ) from None
    tools = {tool.name: tool for tool in recording.all_tools if tool.kind != "output"}
    for call in calls if tools else ():
        if call.name not in tools:
            raise CurationError(f"The agent had no tool {call.name!r}. It had: {', '.join(tools)}.")
        if message := find_label_error(call.arguments, tools[call.name].parameters or {}, "the call"):
            raise CurationError(f"{call.name}: {message}")
    return [call.model_dump(exclude_defaults=True) for call in calls]
