import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier
from typing import Any

import polars as pl
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic_evals import Dataset

from curation import CaseInputs, CaseMetadata, CurationError, load_set
from curation._internal.text import escape_markdown
from curation.sets.repository import SetRepository, derive_set_names
from curation.sets.serialization import decode_cases
from tests.support.paths import ROOT
from tests.support.sets import publish_single_case

YAML_EDGE_CASES = st.sampled_from(
    ["no", "12:30", "2026-08-15", "a\x85b", " a\n\n", "\r\n", "\0", "1e3", "~", "<<", "=", "\ufeff"]
)
TEXT = YAML_EDGE_CASES | st.text()
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(TEXT, JSON_VALUES)
@example("a\x85b", {"x": float("nan")})
def test_yaml_and_parquet_round_trip_through_third_party_readers(prompt, output):
    with tempfile.TemporaryDirectory() as output_directory:
        directory = publish_single_case(prompt, output, output_directory).directory
        [case] = Dataset[Any, Any, Any].from_file(directory / "cases.yaml").cases
        [row] = pl.read_parquet(directory / "cases.parquet").to_dicts()
    assert case.inputs["prompt"] == row["prompt"] == prompt
    assert (case.inputs, case.metadata) == (json.loads(row["inputs"]), json.loads(row["metadata"]))


@given(st.lists(JSON_VALUES, max_size=3), st.sampled_from([None, '"']))
def test_cases_with_aliases_and_explicit_tags_are_decoded_as_pyyaml_does(values, style):
    metadata = {"trace_id": "t", "run_id": "r", "stratum": "manual", "represents": 1}
    case = {"name": "a", "inputs": {"prompt": "no"}, "metadata": metadata, "expected_output": [values, values]}
    content = yaml.dump({"cases": [case]}, Dumper=yaml.CSafeDumper, default_style=style).encode()
    [expected_case], [record] = yaml.load(content, yaml.CSafeLoader)["cases"], decode_cases(content)
    assert repr(record.expected_output) == repr(expected_case["expected_output"])  # NaN is not equal to itself


def test_packaged_schema_matches_pydantic_evals_schema():
    schema = Dataset[CaseInputs, Any, CaseMetadata].model_json_schema_with_evaluators()
    packaged_schema = json.loads((ROOT / "curation/sets/cases_schema.json").read_text())
    model_names = [name for name in schema["$defs"] if name.startswith(("Case", "Recorded", "Expected", "Review"))]
    for name in model_names:
        assert packaged_schema["$defs"][name]["properties"].keys() == schema["$defs"][name]["properties"].keys(), name
    assert "CaseMetadata" in model_names


def test_load_set_accepts_name_version_or_directory():
    publish_single_case("first")
    publish_single_case("second")
    assert load_set("s").cases[0].inputs == CaseInputs(prompt="second")
    assert load_set("s@v1").dataset.cases[0].inputs.prompt == "first"
    assert load_set("golden_sets/s/v1") == load_set("golden_sets/s@v1")
    with pytest.raises(CurationError, match="from v1 to v2"):
        load_set("s@v9")
    with pytest.raises(CurationError, match="The sets there are: s"):
        load_set("t")


@pytest.mark.parametrize("name", ["cases.yaml", "recordings.jsonl", "cases.parquet", "manifest.json"])
def test_modified_file_is_rejected(name):
    path = publish_single_case("first").directory / name
    path.write_bytes(path.read_bytes() + b"#")
    with pytest.raises(CurationError, match=name):
        load_set("s")


def test_newer_format_version_raises_upgrade_error():
    path = publish_single_case("first").directory / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99, "novel": 1}))
    with pytest.raises(CurationError, match="Upgrade"):
        load_set("s")


@pytest.mark.parametrize("format_field", [{}, {"format": 0}, {"format": "2"}, {"format": None}])
def test_missing_or_invalid_format_is_reported_as_damage(format_field):
    path = publish_single_case("first").directory / "manifest.json"
    fields = json.loads(path.read_text())
    del fields["format"]
    path.write_text(json.dumps(fields | format_field))
    with pytest.raises(CurationError, match=r"corrupt \(`format` must be a positive integer\). Restore it from Git.$"):
        load_set("s")


@pytest.mark.parametrize(("prompts", "expected_versions"), [("abc", [1, 2, 3]), ("aaa", [1, 1, 1])])
def test_concurrent_publishers_do_not_overwrite_versions(prompts, expected_versions):
    barrier = Barrier(3, timeout=120)
    with ThreadPoolExecutor(3) as pool:
        published_sets = list(
            pool.map(lambda prompt: publish_single_case(prompt, before_writing=barrier.wait), prompts)
        )
    assert sorted(golden_set.manifest.version for golden_set in published_sets) == expected_versions
    assert "".join(load_set(golden_set.label).records[0].inputs.prompt for golden_set in published_sets) == prompts


def test_list_versions_tolerates_concurrently_deleted_directories(monkeypatch):
    publish_single_case("first")
    for directory in (".scratch-a", "v9"):
        Path("golden_sets/s", directory).mkdir()
    original_scandir = os.scandir

    def remove_and_scan(directory):
        if Path(directory).name in (".scratch-a", "v9"):
            Path(directory).rmdir()
        return original_scandir(directory)

    monkeypatch.setattr(os, "scandir", remove_and_scan)
    assert SetRepository("golden_sets").list_versions("s") == [1]


def test_killed_publisher_leaves_no_partial_version():
    script = (
        "import os; from curation.sets.repository import SetRepository;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "SetRepository('golden_sets').create_version('s', 1, {'cases.yaml': b'half', 'manifest.json': b'{}'})"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert not list(Path("golden_sets/s").glob("v*"))
    assert publish_single_case("whole").label == load_set("s").label == "s@v1"


def test_set_names_prevent_path_traversal_and_collisions():
    names = derive_set_names(["../../etc", "a/b", "a b", "A-B", ".."])
    assert (names["../../etc"], names[".."]) == ("etc", "agent")
    assert len({name.lower() for name in names.values()}) == 5


def test_trace_text_is_escaped_in_markdown():
    escaped_text = escape_markdown("a|b\n![x](http://x.invalid) <img> @team")
    assert escaped_text == "a\\|b \\!\\[x\\](http:\u200b//x.invalid) \\<img\\> @\u200bteam"
