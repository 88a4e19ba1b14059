"""Inspect a run store."""

from curation.store.run_store import RunStore
from curation.traces.window import Window


def read_stored_rows(location=".curation/store"):
    return RunStore(location).load_table(Window()).rows
