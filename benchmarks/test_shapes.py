import pytest

import curation
from benchmarks.requests import read_labeled_rows
from benchmarks.shapes import TrafficWriter


@pytest.fixture(autouse=True)
def isolated_project(tmp_path, monkeypatch):
    """Keep the published sets out of the checkout, and skip the personal data model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CURATION_PRIVACY__NAME_MODEL", "off")


@pytest.fixture(scope="module")
def shapes():
    return TrafficWriter()


def mine_traffic(write, size, directory):
    write(directory / "traces", size)
    [result] = curation.mine(directory / "traces", since="all", size=5)
    assert result.golden.manifest.skipped_records == 0
    return result.golden


def get_funnel_counts(golden_set):
    return {step.name: step.kept for step in golden_set.manifest.funnel}


def test_distinct_prompts_share_one_signature(shapes, tmp_path):
    golden_set = mine_traffic(shapes.write_distinct_prompts, 40, tmp_path)
    assert (get_funnel_counts(golden_set)["distinct"], len(golden_set.manifest.signatures)) == (40, 1)


def test_positions_are_limited_to_largest_clusters_and_clusters_with_cases(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("curation.mining.cluster_summaries.MAX_CLUSTERS_WITH_KEYWORDS", 3)
    manifest = mine_traffic(shapes.write_distinct_signatures, 40, tmp_path).manifest
    assert len(manifest.signatures) == len(manifest.clusters) == 40
    expected_has_position = [rank < 3 or cluster.cases > 0 for rank, cluster in enumerate(manifest.clusters)]
    assert [bool(cluster.position) for cluster in manifest.clusters] == expected_has_position


def test_long_run_produces_one_case_with_full_attempt_count(shapes, tmp_path):
    [case] = mine_traffic(shapes.write_long_run, 12, tmp_path).records
    assert (case.metadata.attempts, case.metadata.outcome) == (12, "success")


def test_one_run_is_read_per_small_file(shapes, tmp_path):
    assert get_funnel_counts(mine_traffic(shapes.write_small_files, 40, tmp_path))["read"] == 40


@pytest.mark.parametrize("content", [b"", b"text;label\na;b\n", b"text,label\ncaf\xe9,a\n"])
def test_invalid_prompt_file_error_includes_file_name(content, tmp_path):
    (path := tmp_path / "requests.csv").write_bytes(content)
    with pytest.raises(SystemExit, match=r"requests\.csv"):
        read_labeled_rows(path)
