"""State of a review session: the set, its labels on disk, and their synchronization with the set repository."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from threading import Event, Lock, RLock, Thread
from typing import Any, Literal

from pydantic import Field

from curation._internal.storage import LocalStorage, open_storage
from curation.errors import CurationError, require_extra, translate_os_errors
from curation.evaluation.judges.rubrics import BUILT_IN_RUBRICS
from curation.evaluation.recorded_runs import judge_recorded_run
from curation.evaluation.results import Score
from curation.evaluation.scoring.axes import choose_rubrics
from curation.review.case_forms import CaseForms
from curation.review.forms import parse_form_value
from curation.review.history import LabelConflictError, LabelHistory
from curation.review.labeling import make_label, order_after_previous, redact_with_model, select_model_texts
from curation.review.priority import rank_cases
from curation.review.views import assign_groups, describe_case, describe_groups, describe_labels, describe_run
from curation.sets.cases import CaseRecord, StoredModel
from curation.sets.golden import GoldenSet
from curation.sets.label_application import VERDICT_AXIS, get_label_value
from curation.sets.labels import (
    LABELS_FILENAME,
    CaseLabels,
    Label,
    append_labels,
    group_labels_by_case,
    read_labels,
    sync_labels,
)
from curation.settings import Settings
lazy from curation.review.editing import add_case_from_prompt

SYNC_INTERVAL_S = 20
logger = logging.getLogger(__name__)


class InvalidRequestError(CurationError):
    """A request that cannot succeed on retry, unlike one that failed because of a full disk or an outage."""


class SaveLabelRequest(StoredModel):
    """One label to save. The client generates `id`, which makes retries idempotent."""

    id: str = Field(pattern="^[0-9a-f]{32}$")
    case: str
    kind: Literal["decision", "prompt", "expected_output", "expected_tools", "note", "axis"]
    axis: str | None = None
    value: str | dict[str, str] | None = None
    base_id: str | None = None
    """The latest label of this kind and axis that the client has seen, or "" if none. None skips the conflict check."""
    reverts: str | None = None
    """The label to undo. The value then comes from the label history, and `value` and `base_id` are ignored."""


class SaveLabelsRequest(StoredModel):
    """Body of `POST /labels`: the labels of one action, at most one per case, kind and axis."""

    labels: list[SaveLabelRequest]


class AddCaseRequest(StoredModel):
    """Body of `POST /cases`. The client generates `id`, which makes retries idempotent."""

    id: str
    prompt: str


class ReviewSession:
    """Thread-safe review state for `golden_set`. New labels are attributed to `author`.

    `settings` supplies the rubrics, the judge and the privacy rules.

    Attributes:
        created_label_count: Number of labels created in this session.
        sync_warning: Message describing the failure of the last sync, or None if it succeeded.
    """

    def __init__(self, golden_set: GoldenSet, settings: Settings, author: str) -> None:
        self.created_label_count = 0
        self.sync_warning: str | None = None
        self._golden_set = replace(golden_set, records=list(golden_set.records), recordings=dict(golden_set.recordings))
        self._settings, self._author, self._location = settings, author, str(golden_set.location)
        self._storage = open_storage(self._location)
        self._rubrics = choose_rubrics(settings.eval, golden_set.output_schema)
        if all(rubric.name != VERDICT_AXIS for rubric in self._rubrics):  # A verdict needs it, even if no judge does.
            self._rubrics += [rubric for rubric in BUILT_IN_RUBRICS if rubric.name == VERDICT_AXIS]
        self._forms = CaseForms(self._golden_set, settings.eval)
        self._cases = {case.name: case for case in golden_set.records}
        self._descriptions: dict[str, dict[str, Any]] = {}
        self._label_histories: dict[tuple[str, str, str | None], list[Label]] = {}
        self._labels: dict[str, CaseLabels] = {}
        self._labels_content: bytes | None = None
        self._label_ids: set[str] = set()
        self._pending_labels: dict[str, Label] = {}  # shown on the page, but not written until the model has run
        self._pending_lock = Lock()
        self._revision = 1
        self._label_revisions: dict[str, int] = {}
        self._creation_revisions = dict.fromkeys(self._cases, 1)
        self._added_case_names: dict[str, str] = {}
        self._verdict_cache: dict[str, dict[str, Score]] = {}
        self._lock, self._judge_lock, self._add_case_lock = RLock(), Lock(), Lock()
        self._reload_labels()

    @property
    def key(self) -> str:
        """A stable hash of the set's location, which selects the default port and prefixes localStorage keys."""
        location = self._storage.root.resolve() if isinstance(self._storage, LocalStorage) else self._location
        return hashlib.sha256(str(location).encode()).hexdigest()[:16]

    def get_metadata(self) -> dict[str, Any]:
        """Return the data that is constant for the session: key, set label, author, case groups and rubrics."""
        return {
            "key": self.key,
            "label": self._golden_set.label,
            "by": self._author,
            "groups": describe_groups(self._golden_set.manifest),
            "rubrics": {rubric.name: rubric.text for rubric in self._rubrics},
        }

    def get_changes(self, since_revision: int) -> dict[str, Any]:
        """Return the current revision, any sync warning, and the cases changed by any writer after `since_revision`.

        New cases are complete and in priority order. The others have only their labels.
        """
        with self._lock:
            if isinstance(self._storage, LocalStorage):  # S3 is read on save and sync, not on every poll.
                self._reload_labels()
            new_names = [name for name, revision in self._creation_revisions.items() if revision > since_revision]
            changes = {name: self._describe_case(name) for name in self._rank_cases(new_names)}
            for name, revision in self._label_revisions.items():
                if revision > since_revision:
                    changes.setdefault(name, {})
            return {
                "revision": self._revision,
                "cases": [
                    description | describe_labels(self._cases[name], self._get_case_labels(name))
                    for name, description in changes.items()
                ],
                "warning": self.sync_warning,
                "redaction_count": len(self._pending_labels),
            }

    def get_run(self, name: str) -> dict[str, Any]:
        """Return the recorded run of the case `name`. Raise `InvalidRequestError` if the case does not exist."""
        return describe_run(self._get_case(name), self._golden_set.recordings[name])

    def save_labels(self, requests: Sequence[SaveLabelRequest]) -> dict[str, str]:
        """Validate, redact and append the labels in `requests`, except those whose id is already saved.

        A label that needs the personal data model is written by a background thread, because loading the model is slow.

        Returns:
            A message by case name for each case that another writer changed first. None of its labels is saved.

        Raises:
            InvalidRequestError: If any case, axis or value is invalid. Nothing is saved.
        """
        with self._lock:
            self._reload_labels()
            labels, conflicts = [], {}
            for request in requests:
                try:
                    if request.id not in self._label_ids and (label := self._create_label(request)):
                        labels.append(label)
                except LabelConflictError as error:
                    conflicts[request.case] = str(error)
            labels = [label for label in labels if label.case not in conflicts]
            pending_labels = {
                label.id: label
                for label in labels
                if select_model_texts(label, self._golden_set, self._settings.privacy)
            }
            append_labels(self._location, [label for label in labels if label.id not in pending_labels])
            self.created_label_count += len(labels)
            if pending_labels:
                self._pending_labels |= pending_labels
                Thread(target=self._write_pending_labels).start()
            self._reload_labels(force=bool(pending_labels))
        return conflicts

    def add_case(self, request: AddCaseRequest) -> str:
        """Add an approved case with the prompt in `request`, once per request id, and return the case name."""
        with self._add_case_lock, require_extra("pipeline"):
            if request.id not in self._added_case_names:
                now = datetime.now(UTC)
                self._added_case_names[request.id] = add_case_from_prompt(
                    self._golden_set, request.prompt, self._settings, author=self._author, now=now
                )
                self.created_label_count += 2  # The case label and the approval label.
        self._reload_labels()
        return self._added_case_names[request.id]

    def get_verdicts(self, name: str) -> dict[str, Any]:
        """Return the judge's score, or None, for each labeled axis of the case `name`.

        Axes without a saved label are omitted, so that the judge cannot bias the reviewer.
        """
        if not self._get_case_labels(self._get_case(name).name).axes:
            return {}
        with self._judge_lock:
            if (scores := self._verdict_cache.get(name)) is None:
                scores = judge_recorded_run(self._golden_set, name, self._settings)
                if all(score.status != "errored" for score in scores.values()):
                    self._verdict_cache[name] = scores
        return {
            axis: scores[axis].model_dump() if axis in scores else None for axis in self._get_case_labels(name).axes
        }

    def sync_with_repository(self) -> None:
        """Sync labels with the set repository. On failure, set `sync_warning` instead of raising."""
        is_complete = self._write_pending_labels()
        try:
            with translate_os_errors():
                sync_labels(self._location)
                self._reload_labels()
            if is_complete:
                self.sync_warning = None
        except CurationError as error:
            if not self.sync_warning:
                logger.warning("Cannot sync labels to the set repository. %s", error)
            self.sync_warning = f"Cannot sync labels to the set repository. They are saved in {self._location}. {error}"

    def sync_periodically(self, stop_event: Event) -> None:
        """Sync labels immediately, and then every `SYNC_INTERVAL_S` seconds until `stop_event` is set."""
        self.sync_with_repository()
        while not stop_event.wait(SYNC_INTERVAL_S):
            self.sync_with_repository()

    def _write_pending_labels(self) -> bool:
        """Redact and append the pending labels. On failure, set `sync_warning` and return False; a sync retries."""
        with self._pending_lock:
            try:
                for label in list(self._pending_labels.values()):
                    with translate_os_errors():
                        redacted_label = redact_with_model(label, self._golden_set, self._settings.privacy)
                        with self._lock:
                            append_labels(self._location, [redacted_label])
                            del self._pending_labels[label.id]
                            self._reload_labels()
            except CurationError as error:
                warning = f"Labels with free text are not saved yet, and are lost if the server stops. {error}"
                if warning != self.sync_warning:
                    logger.warning("%s", warning)
                self.sync_warning = warning
                return False
        return True

    def _get_case(self, name: str) -> CaseRecord:
        if name not in self._cases:
            raise InvalidRequestError(f"{self._golden_set.label} has no such case.")
        return self._cases[name]

    def _get_case_labels(self, name: str) -> CaseLabels:
        return self._labels.get(name, CaseLabels()).filter_by_trace(self._cases[name].metadata.trace_id)

    def _describe_case(self, name: str) -> dict[str, Any]:
        if name not in self._descriptions:
            new_cases = [case for case in self._cases.values() if case.name not in self._descriptions]
            for new_name, group_id in assign_groups(new_cases, self._golden_set.manifest).items():
                self._descriptions[new_name] = describe_case(
                    self._cases[new_name], self._golden_set.recordings[new_name], group_id, self._rubrics, self._forms
                )
        return self._descriptions[name]

    def _rank_cases(self, names: Sequence[str]) -> list[str]:
        group_ids = {name: self._describe_case(name)["group"] for name in names}
        ratable_names = {name for name in names if self._describe_case(name)["axes"]}
        return rank_cases([self._cases[name] for name in names], group_ids, ratable_names)

    def _create_label(self, request: SaveLabelRequest) -> Label | None:
        """Return the label for `request`, or None if it reverts a label that was never saved."""
        case = self._get_case(request.case)
        if request.axis and request.axis not in self._describe_case(case.name)["axes"]:
            raise InvalidRequestError("That axis does not apply to this case.")
        labels = self._label_histories.get((case.name, request.kind, request.axis), [])
        history = LabelHistory(
            [label for label in labels if label.trace_id in (None, case.metadata.trace_id)],
            get_label_value(case, CaseLabels(), request.kind),
        )
        if request.reverts is None:
            label = self._parse_label(request, case, history.current_value)
            if request.base_id is not None:
                field_names = request.value if isinstance(request.value, dict) else None
                history.check_write(request.base_id, label.value, field_names)
        elif (index := history.find_index(request.reverts)) >= 0:
            # The restored value is not validated again: it may predate a stricter check.
            label = history.labels[index].model_copy(
                update={"value": history.revert_label(index), "by": self._author, "at": datetime.now(UTC)}
            )
        else:
            return None
        label = order_after_previous(label, self._labels.get(case.name, CaseLabels()))
        return label.model_copy(update={"id": request.id})

    def _parse_label(self, request: SaveLabelRequest, case: CaseRecord, current_value: Any) -> Label:
        recording = self._golden_set.recordings[case.name]
        try:
            return make_label(
                self._golden_set,
                case,
                request.kind,
                parse_form_value(request.kind, request.value, recording=recording, current_value=current_value),
                author=self._author,
                privacy=self._settings.privacy,
                axis=request.axis,
                use_model=False,
            )
        except CurationError as error:
            raise InvalidRequestError(str(error)) from None

    def _reload_labels(self, *, force: bool = False) -> None:
        """Reload the labels file and, if it changed or `force` is set, increment the revision."""
        with self._lock:
            if (content := self._storage.read(LABELS_FILENAME)) == self._labels_content and not force:
                return
            labels = [*read_labels(self._location), *self._pending_labels.values()]
            previous_labels, self._labels = self._labels, group_labels_by_case(labels)
            self._labels_content, self._label_ids = content, {label.id for label in labels}
            self._label_histories = defaultdict(list)
            for label in sorted(labels, key=lambda label: (label.at, label.id)):
                self._label_histories[label.case, label.kind, label.axis].append(label)
            self._revision += 1
            for name, case_labels in self._labels.items():
                if name not in self._cases and (added_case := case_labels.added_case):
                    self._cases[name], self._golden_set.recordings[name] = added_case.record, added_case.recording
                    self._golden_set.records.append(self._cases[name])
                    self._creation_revisions[name] = self._revision
            for name in self._cases:
                if previous_labels.get(name) != self._labels.get(name):
                    self._label_revisions[name] = self._revision
