import gzip
import json
import re
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import pytest

import curation
from curation.errors import CurationError
from curation.privacy.redaction import RedactionOptions, redact_run
from curation.publishing.anonymization import anonymize_set, remove_private_keywords
from curation.publishing.records import build_case, reapply_redaction
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Cluster, Manifest, Signature
from curation.settings import load_settings
from curation.traces.run import Retry, ToolCall, ToolDefinition
from tests.support.paths import PUBLIC_DATA_DIRECTORY, ROOT, requires_public_data
from tests.support.reading import read_all_runs
from tests.support.redaction import build_redacted_run, make_run

NOW = datetime(2026, 3, 10, tzinfo=UTC)
CUSTOMER = {
    "name": {"first_name": "Mia", "last_name": "Li"},
    "address": {"address1": "975 Sunset Drive", "address2": "Suite 217", "city": "Austin", "zip": "78750"},
    "dob": "1990-04-05",
}


def build_golden_set(*runs, **manifest):
    pairs = [build_case(run, f"case-{index}", "failure") for index, run in enumerate(runs)]
    set_manifest = Manifest(name="s", created_at=NOW, agent="a", **manifest)
    return GoldenSet(set_manifest, [case for case, _ in pairs], {recording.case: recording for _, recording in pairs})


def read_unredacted_runs(path):
    with mock.patch("curation.store.rows.redact_run", lambda run, _: run):
        return read_all_runs(path)


def build_anonymized_set(*runs, **manifest):
    """Anonymize a set built from `runs`, asserting that repeating redaction and anonymization changes nothing."""
    golden_set = anonymize_set(build_golden_set(*runs, **manifest), None, load_settings().privacy)
    assert anonymize_set(reapply_redaction(golden_set, RedactionOptions()), None, load_settings().privacy) == golden_set
    return golden_set


@pytest.mark.parametrize(
    ("original_text", "redacted_text"),
    [
        ("I am mia_li_3668, MIA LI or Li, Mia", "I am alsample_bosample_3668, ALSAMPLE BOSAMPLE or Bosample, Alsample"),
        ("Thanks, Mia. Ms. Li flies to MIA <li>", "Thanks, Alsample. Ms. Bosample flies to MIA <li>"),
        ("April 5th, 1990 or 5 Apr 1990", "January 13th, 1990 or 13 Jan 1990"),
        ("04/05/1990, 05.04.90, 19900405, 2024-04-05", "01/13/1990, 13.01.90, 19900113, 2024-04-05"),
        ("975 sunset dr, Suite 217, Austin 78750", "1 Example Street, Example Unit 2, Austin 00001"),
        ("Pay $78750 for the limit in Miami", "Pay $78750 for the limit in Miami"),
    ],
)
def test_entities_from_fields_are_redacted_throughout_run(original_text, redacted_text):
    run = build_redacted_run(prompt=original_text, tool_calls=[ToolCall("get_user", {}, result=json.dumps(CUSTOMER))])
    assert run.prompt == redacted_text
    assert not re.search(r"Mia|Li\b|Sunset|217|78750|04-05", run.tool_calls[0].result)
    assert json.loads(run.tool_calls[0].result)["address"]["city"] == "Austin"
    assert run.redactions.keys() == {"name", "address", "birth_date"}


def test_ambiguous_names_are_redacted_only_in_name_context():
    preserved_text = "Will you book May 20th, or in May? I may, and it will. may_fail(will)"
    run = build_redacted_run(
        prompt=f"Will May here. {preserved_text} Ask Will today.", output={"firstName": "Will", "surname": "May"}
    )
    assert run.prompt == f"Alsample Bosample here. {preserved_text} Ask Alsample today."
    assert run.output == {"firstName": "Alsample", "surname": "Bosample"}


def test_name_field_is_redacted_only_in_person_records():
    non_person_records = [{"name": "Grand Hotel", "stars": 4, "email": "user1@example.com"}, {"name": "Blue Kettle"}]
    non_person_records += [{"file_name": "Read Me", "full_name": "org/repo", "address": "0x7f00", "zip": "a.zip"}]
    assert build_redacted_run(output=non_person_records, tools=(ToolDefinition("search"),)).output == non_person_records
    person_records = [
        {"passengers": [{"name": "Ana Ruiz"}]},
        {"name": "Tom Okafor", "age": 40},
        "Got {'last_name': 'Ruiz'}",
    ]
    assert not re.search("Ana|Ruiz|Tom|Okafor", str(build_redacted_run(output=person_records).output))


def test_name_inside_user_id_is_redacted():
    run = build_redacted_run(
        prompt="Hi Omar, is it omar_rossi_1241?", output={"user_id": "omar_rossi_1241", "login": "test_user_1"}
    )
    assert run.prompt == "Hi Alsample, is it alsample_bosample_1241?"
    assert run.output == {"user_id": "alsample_bosample_1241", "login": "test_user_1"}


def test_custom_patterns_are_redacted_and_allowlist_is_preserved():
    settings = load_settings(privacy={"patterns": [r"EMP-\d+", r"\b\d\b"], "allow": [r".*@ours\.com", "Ada Byron"]})
    run = make_run(prompt="EMP-12 help@ours.com jo@x.net", output={"customer_name": "Ada Byron"})
    redacted_run = redact_run(run, RedactionOptions.from_section(settings.privacy))
    assert (redacted_run.prompt, redacted_run.output) == (
        "redacted-value-1 help@ours.com user1@example.com",
        run.output,
    )
    assert redacted_run.redactions == {"custom": 1, "email": 1}
    assert redact_run(redacted_run, RedactionOptions.from_section(settings.privacy)) == redacted_run
    with pytest.raises(CurationError, match=r"privacy\.patterns.*entry 1 is not a regular expression"):
        load_settings(privacy={"patterns": ["("]})


def test_name_in_free_text_is_redacted_throughout_case(name_model):
    golden_set = build_anonymized_set(
        make_run(
            prompt="Book HAT069 to Paris on May 20 for Priya Raman, for $120.",
            tool_calls=[ToolCall("book", {"who": "priya raman"}, result="ok priya_raman_12")],
            retries=[Retry("tool_model_retry", "book", "No account for Raman")],
            output={"first_name": "Alsample"},
        ),
        make_run(prompt="my name is john smith, born on 3 May 1984. I live at 12 Elm Road, Apt 4, Leeds LS1 4AB."),
    )
    first_case, second_case = golden_set.records
    assert first_case.inputs.prompt == "Book HAT069 to Paris on May 20 for Bosample Cysample, for $120."
    assert golden_set.recordings["case-0"].calls[0].arguments == {"who": "bosample cysample"}
    assert not re.search("(?i)priya|raman", repr((golden_set.records, golden_set.recordings)))
    assert second_case.inputs.prompt == (
        "my name is alsample bosample, born on 13 January 1984. I live at 1 Example Street, Example Unit 2, Leeds "
        "ZZ1 9ZZ."
    )
    assert golden_set.recordings["case-1"].redactions == {"name": 2, "birth_date": 1, "address": 3}
    assert not any(b"Priya" in path.read_bytes() for path in Path.cwd().glob(".curation/embeddings/*"))


def test_names_are_redacted_from_signatures_and_keywords(name_model):
    title = "book: No account for Maria Gonzalez"
    signature = Signature(id="s-1", title=title, cause="tool_model_retry", message=title[6:])
    words = ["london", "ingrid", "refund"]
    cluster = Cluster(id="c", signature="s-1", name=f"{title} — {', '.join(words)}", keywords=words, runs=1, cases=0)
    manifest = build_anonymized_set(signatures=[signature], clusters=[cluster]).manifest
    manifest = remove_private_keywords(manifest, ["Refund Ingrid Olsen's trip to London"], load_settings().privacy)
    assert manifest.clusters[0].name == "book: No account for Alsample Bosample — london, refund"
    assert not re.search("(?i)maria|gonzalez|ingrid", manifest.model_dump_json())


def test_model_load_failure_raises_unless_model_is_disabled(tmp_path, name_model):
    golden_set = build_golden_set(make_run(prompt="Write to Priya Raman."))
    with pytest.raises(CurationError, match="name model"):
        anonymize_set(golden_set, None, load_settings(privacy={"name_model": str(tmp_path)}).privacy)
    set_without_model = anonymize_set(golden_set, None, load_settings(privacy={"name_model": False}).privacy)
    assert set_without_model.records == golden_set.records
    assert anonymize_set(set_without_model, set_without_model, load_settings().privacy).records != golden_set.records


def test_torch_is_not_imported_without_uncached_sentences(name_model):
    build_anonymized_set(make_run(prompt="Write to Priya Raman."))
    script = (
        "import os, sys; from tests.privacy.test_names import *; os.chdir(sys.argv[1]);"
        "build_anonymized_set(make_run(prompt='HAT069'), make_run(prompt='Write "
        "to Priya Raman.'));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, Path.cwd()], cwd=ROOT, check=True)


@requires_public_data
def test_airline_customer_data_is_redacted_from_published_cases():
    path = PUBLIC_DATA_DIRECTORY / "runs/tau_bench/gpt-4o-airline.json.gz"
    records = json.loads(gzip.decompress(path.read_bytes()))
    results = " ".join(
        message["content"] for record in records for message in record["traj"] if message["role"] == "tool"
    )
    [mining_result] = curation.mine(path, since="all", size=12, control=5)
    golden_set, runs = mining_result.golden, {(run.trace_id, run.run_id): run for run in read_unredacted_runs(path)}
    unredacted_set = build_golden_set(
        *(runs[case.metadata.trace_id, case.metadata.run_id] for case in golden_set.records)
    )
    original_text, redacted_text = (
        " ".join(
            f"{golden_case.inputs} {golden_case.metadata.observed_output} {case_set.recordings[golden_case.name].calls}"
            for golden_case in case_set.records
        )
        for case_set in (unredacted_set, golden_set)
    )
    for fields in ("first_name|last_name", "address1|address2|zip", "email", "dob"):
        values = set(re.findall(rf'"(?:{fields})": "([^"]+)"', results))
        values = {value for value in values if not re.search(r"-0[17]-1[34]$", value)}  # the placeholders' dates
        private_pattern = re.compile(rf"(?<![^\W_])(?!MIA)(?i:{'|'.join(map(re.escape, values))})(?![^\W_])")
        original_count, remaining_count = (
            len(private_pattern.findall(original_text)),
            len(private_pattern.findall(redacted_text)),
        )
        assert original_count > 5
        assert remaining_count <= 0.02 * original_count
    task_pattern = re.compile(r"HAT\d+|\$[\d,]+|(?:price|amount|economy|business)\W+\d+|2024-\d\d-\d\d")
    assert task_pattern.findall(redacted_text) == task_pattern.findall(original_text)


@requires_public_data
def test_anonymization_preserves_code_tokens():
    runs = read_unredacted_runs(PUBLIC_DATA_DIRECTORY / "runs/pydantic_ai_histories/histories")[::23]
    golden_set = anonymize_set(
        build_golden_set(*(redact_run(run, RedactionOptions()) for run in runs)), None, load_settings().privacy
    )
    original_counts, redacted_counts = (
        Counter(re.findall(r"\w+", repr((case_set.records, case_set.recordings))))
        for case_set in (build_golden_set(*runs), golden_set)
    )
    assert original_counts.total() > 10_000
    assert (original_counts - redacted_counts).total() < 0.01 * original_counts.total()


def test_name_redaction_does_not_change_demo_verdicts(tmp_path, monkeypatch, name_model):
    from curation.demo.evaluation import evaluate_demo_agents
    from curation.demo.traffic import write_traffic

    write_traffic(tmp_path / "traces", runs=60, now=NOW)
    verdicts, texts = [], []
    for output_directory, model in (("named", "off"), ("redacted", name_model)):
        monkeypatch.setenv("CURATION_PRIVACY__NAME_MODEL", model)
        [mining_result] = curation.mine(tmp_path / "traces", out=output_directory, control=15, now=NOW)
        texts.append(" ".join(case.inputs.prompt for case in mining_result.golden.records))
        trials = [
            (title, trial)
            for title, evaluation in evaluate_demo_agents(mining_result.golden)
            for trial in evaluation.results.trials
        ]
        verdicts.append(
            {
                (trial_title, trial.case, axis): score.status
                for trial_title, trial in trials
                for axis, score in trial.scores.items()
            }
        )
    name_pattern = re.compile("Alice|Bruno|Carla|Dmitri|Elena|Farid|Testwell|Mockett|Placeholder|Demoson")
    assert name_pattern.search(texts[0])
    assert not name_pattern.search(texts[1])
    assert verdicts[0] == verdicts[1]
    assert {"passed", "failed"} <= set(verdicts[0].values())
    assert not curation.mine(tmp_path / "traces", out="redacted", control=15, now=NOW)[0].is_new
