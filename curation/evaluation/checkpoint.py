"""Checkpoint of an evaluation's trials, so that a resumed run does not repeat paid requests."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from curation.evaluation.fingerprint.hashing import Fingerprint
from curation.evaluation.results import Trial
from curation.sets.cases import StoredModel


class CheckpointEntry(StoredModel):
    """One line of a checkpoint: the state of a trial after its checks or after its judges."""

    trial: Trial
    charged_usd: float = 0.0
    """Amount charged against the cost cap since the trial's previous entry."""
    is_judged: bool = False
    axes_of: dict[str, list[str]] = {}
    """Axis names that each evaluator reported, by evaluator name."""


class Checkpoint:
    """An append-only JSON Lines file of trial entries and of the hashes of what they depend on.

    A trial's last entry supersedes its earlier ones.
    """

    def __init__(self, path: Path) -> None:
        """Load the entries in `path`, creating the file if it does not exist."""
        self.path = path
        self.entries: dict[tuple[str, int], CheckpointEntry] = {}
        self.charged_usd = 0.0
        self.fingerprint: Fingerprint = {}
        self.collect_hashes: Callable[[], dict[str, str]] = dict
        """Returns the hashes that have to be stored before the next entry, in case the process is killed."""
        with path.open("a+b") as file:
            file.seek(0)
            for line in file:
                with suppress(ValueError):  # a line truncated by an interrupted write
                    if line.startswith(b'{"fingerprint"'):
                        self._index_fingerprint(json.loads(line)["fingerprint"])
                    else:
                        self._index_entry(CheckpointEntry.model_validate_json(line))

    def append(self, entry: CheckpointEntry) -> None:
        """Append `entry` to the file, and update `entries` and `charged_usd`."""
        self.extend_fingerprint({name: {digest} for name, digest in self.collect_hashes().items()})
        self._write_line(entry.model_dump_json(exclude_defaults=True))
        self._index_entry(entry)

    def extend_fingerprint(self, fingerprint: Fingerprint) -> None:
        """Store the hashes in `fingerprint` that are new."""
        new_hashes = {
            name: hashes for name, hashes in fingerprint.items() if not hashes <= self.fingerprint.get(name, set())
        }
        if new_hashes:
            self._write_line(json.dumps({"fingerprint": {name: sorted(hashes) for name, hashes in new_hashes.items()}}))
            self._index_fingerprint(new_hashes)

    def _write_line(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"\n{text}")

    def _index_fingerprint(self, fingerprint: Fingerprint) -> None:
        for name, hashes in fingerprint.items():
            self.fingerprint.setdefault(name, set()).update(hashes)

    def _index_entry(self, entry: CheckpointEntry) -> None:
        self.entries[entry.trial.case, entry.trial.repeat] = entry
        self.charged_usd += entry.charged_usd
