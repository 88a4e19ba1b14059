import pytest

from curation.traces.sources import http


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    durations = []
    monkeypatch.setattr(http, "sleep", durations.append)
    return durations
