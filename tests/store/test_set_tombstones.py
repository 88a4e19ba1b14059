"""Erasure across clones, and of runs that were mined without a run store."""

import shutil
from pathlib import Path

import pytest
from pydantic import SecretStr

import curation
from curation import CurationError, load_set
from curation.store.set_tombstones import SetTombstones, append_set_tombstones
from tests.support.mining import mine_golden_set
from tests.support.shared_runs import build_run, publish_runs

HEADER = "trace_id,timestamp,agent,user_id,prompt,attempts,error\n"
ROWS = (
    "t1,2027-01-01 09:30:00,support,user-one,my lawyer needs the invoices,2,Lookup failed\n"
    "t2,2027-01-01 10:15:00,support,user-two,cancel the blue jacket,2,Lookup failed\n"
)
UNSEEN_ROW = "t3,2027-01-01 11:00:00,support,user-one,send the custody papers,2,Lookup failed\n"


def get_trace_ids(golden_set):
    return {case.metadata.trace_id for case in golden_set.records}


@pytest.fixture(autouse=True)
def source_path(tmp_path):
    (path := tmp_path / "runs.csv").write_text(HEADER + ROWS)
    return path


@pytest.mark.parametrize("has_store", [False, True])
def test_erased_user_is_excluded_in_another_clone(cli, source_path, has_store):
    assert get_trace_ids(mine_golden_set("runs.csv")) == {"t1", "t2"}
    (scratch_path := Path(".curation/scratch/stale.parquet")).write_text("lawyer")
    assert cli("forget", "--user", "user-one").code == 0
    assert get_trace_ids(load_set("support")) == {"t2"} and not scratch_path.exists()
    tombstones_path = Path("golden_sets/support/forgotten.jsonl")
    assert "user-one" not in tombstones_path.read_text()

    shutil.rmtree(".curation")
    source_path.write_text(HEADER + ROWS + UNSEEN_ROW)
    Path("curation.toml").write_text('sources = ["runs.csv"]')
    if has_store:  # ingested before the tombstones were pulled
        tombstones_path.rename("pending")
        curation.ingest()
        Path("pending").rename(tombstones_path)
        Path("curation.toml").unlink()
    assert get_trace_ids(mine_golden_set() if has_store else mine_golden_set("runs.csv")) == {"t2"}


def test_erasure_applies_to_sets_and_a_store_on_s3(cli, s3, bucket):
    Path("curation.toml").write_text(f'home = "s3://{bucket}/sets"\n[store]\nlocation = "s3://{bucket}/store"')
    curation.ingest("runs.csv")
    assert get_trace_ids(mine_golden_set()) == {"t1", "t2"}
    assert cli("forget", "--user", "user-one").code == 0
    assert "user-one" not in s3.get_object(Bucket=bucket, Key="sets/support/forgotten.jsonl")["Body"].read().decode()
    shutil.rmtree(".curation")
    assert get_trace_ids(load_set("support")) == get_trace_ids(mine_golden_set("runs.csv")) == {"t2"}


def test_forget_fails_until_every_case_is_attributed(cli):
    mine_golden_set("runs.csv")
    shutil.rmtree(".curation")
    result = cli("forget", "--user", "user-one")
    assert result.code != 0 and "--source" in result.err
    assert cli("forget", "--user", "user-one", "--source", "runs.csv").code == 0
    assert get_trace_ids(load_set("support")) == {"t2"}


def test_keyed_tombstones_require_the_key():
    append_set_tombstones("sets", [], SecretStr("key"), traces=[], users=["user-one"], user_traces=[])
    assert SetTombstones.load("sets", SecretStr("key")).has_user("user-one")
    with pytest.raises(CurationError, match="CURATION_PRIVACY__KEY"):
        SetTombstones.load("sets", None)


def test_forget_fails_if_only_case_metadata_holds_the_user_id(cli):
    publish_runs([build_run(1, metadata={"shopper": "user-one"})], [])
    result = cli("forget", "--user", "user-one")
    assert result.code != 0 and "privacy.user_field" in result.err
