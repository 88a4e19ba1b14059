from pathlib import Path

from curation.inference import pii_model
from curation.review.session import ReviewSession, SaveLabelRequest
from curation.sets.labels import read_labels
from curation.settings import load_settings
from tests.support.shared_runs import build_run, publish_runs


def create_session(model):
    golden_set = publish_runs([build_run(1)], [])
    session = ReviewSession(golden_set, load_settings(privacy={"name_model": model}), "reviewer")
    request = SaveLabelRequest(id="a" * 32, case=golden_set.records[0].name, kind="note", value="ask Maria Gonzalez")
    return session, request


def test_label_is_accepted_while_model_is_busy_and_written_after_redaction():
    session, request = create_session("dslim/bert-base-NER-uncased")
    with pii_model._inference_lock:
        session.save_labels([request])
        session.save_labels([request])
        assert "ask Maria Gonzalez" in str(session.get_changes(0))
        assert not read_labels("golden_sets/s")
    session.sync_with_repository()
    [label] = read_labels("golden_sets/s")
    assert label.value.startswith("ask ") and "Gonzalez" not in f"{label.value} {session.get_changes(0)}"


def test_label_is_not_written_if_model_cannot_be_loaded():
    Path("empty_model").mkdir()
    session, request = create_session("empty_model")
    session.save_labels([request])
    session.sync_with_repository()
    assert "not saved yet" in session.sync_warning and not read_labels("golden_sets/s")
