"""Private values reach no saved result, report or alert, and working files are readable only by their owner."""

from dataclasses import replace
from pathlib import Path

import pytest
from pydantic_evals import Case, Dataset

import curation
from curation._internal.storage import open_storage
from curation.cli.evaluation import export_evaluation
from curation.evaluation.gate.storage import accept_baseline
from curation.mining.signatures import _build_message_template
from curation.monitoring.alerts import strip_markup
from curation.privacy.outputs import redact_error, redact_output
from curation.publishing.signature_masking import mask_signatures
from curation.report.gate.text import format_gate_summary
from curation.store.run_store import RunStore

PRIVATE_VALUES = ("Zx9vQ2mLp", "jo.bloggs", "EMP-123456", "Larkspur")
MESSAGE = "postgres://app:Zx9vQ2mLp@db.internal/main refused jo.bloggs@fastmail.com, EMP-123456, 4821 Larkspur Avenue"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("curation.toml").write_text("[privacy]\npatterns = ['EMP-\\d{6}']\nallow = ['help@acme\\.com']\n")


def find_leaks(text):
    return [value for value in PRIVATE_VALUES if value in text]


def test_exception_text_reaches_no_output():
    def raise_error(prompt):
        raise ConnectionError(MESSAGE)

    evaluation = curation.evaluate(Dataset(name="cases", cases=[Case(name="a", inputs="hello")]), raise_error)
    paths = {name: Path(name) for name in ("save", "junit", "markdown", "html")}
    export_evaluation(evaluation, **paths)

    texts = [path.read_text() for path in (*paths.values(), Path(evaluation.path))]
    for text in (*texts, format_gate_summary(evaluation.results, evaluation.gate)):
        assert "ConnectionError" in text
        assert find_leaks(text) == []
    assert Path(".curation").stat().st_mode & 0o077 == 0


def test_redacted_results_can_be_rescored_and_used_as_a_baseline():
    output = {"email": "jo.bloggs@fastmail.com", "employee": "EMP-123456"}
    cases = [Case(name="a", inputs="hello", expected_output=output), Case(name="b", inputs="hi")]
    dataset = Dataset(name="cases", cases=cases)
    first = curation.evaluate(dataset, lambda prompt: output)
    baseline_path = accept_baseline(first.path, "baseline.json")

    assert find_leaks(Path(first.path).read_text() + Path(baseline_path).read_text()) == []
    assert curation.evaluate(dataset, lambda prompt: output, baseline=baseline_path).gate.verdict == "pass"
    rescored = curation.evaluate(dataset, rescore=first.path, baseline=baseline_path)
    assert {score.status for trial in rescored.results.trials for score in trial.scores.values()} == {"passed"}
    changed = curation.evaluate(dataset, lambda prompt: output | {"employee": "EMP-654321"}, baseline=baseline_path)
    assert changed.results.trials[1].scores["output_fields"].status == "failed"


def test_placeholders_and_allowed_values_are_kept():
    value = {"email": "user7@example.com", "note": "Ask help@acme.com about 3 Example Street and redacted-value-4"}
    assert redact_output(value) == value


def test_alert_text_is_redacted():
    assert find_leaks(strip_markup("EMP-123456 at 4821 Larkspur Avenue")) == []


def test_error_is_redacted_with_invalid_settings():
    Path("curation.toml").write_text("[privacy")
    assert find_leaks(redact_error(MESSAGE)) == ["EMP-123456"]


def test_signature_has_no_street():
    assert _build_message_template("Cannot deliver to 4821 Larkspur Avenue", None) == "Cannot deliver to …"


def test_only_the_run_store_is_private():
    RunStore("store").storage.write("day", b"text")
    open_storage("sets").write("cases", b"text")
    Path("reference").touch()

    assert Path("store/day").stat().st_mode & 0o077 == 0
    assert Path("sets/cases").stat().st_mode == Path("reference").stat().st_mode


def test_signature_keeps_only_the_words_of_its_redacted_cases():
    golden = curation.load_set(Path(__file__).parents[2] / "golden_sets/booking/v1")
    case = golden.records[0]
    inputs = case.inputs.model_copy(update={"prompt": "No account for user1@example.com"})
    signature = next(item for item in golden.manifest.signatures if item.id == case.metadata.signatures[0])
    message = "No account for priya raman"
    signatures = [signature.model_copy(update={"message": message, "title": f"invalid output total_eur ({message})"})]
    manifest = golden.manifest.model_copy(update={"signatures": signatures})

    masked_set = mask_signatures(
        replace(golden, manifest=manifest, records=[case.model_copy(update={"inputs": inputs})])
    )

    assert masked_set.manifest.signatures[0].title == "invalid output total_eur (No account for …)"
