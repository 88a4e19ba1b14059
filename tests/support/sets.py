"""Publish minimal golden sets."""

import polars as pl

from curation import CaseInputs, CaseMetadata, GoldenSet
from curation.sets.cases import CaseRecord, Recording
from curation.sets.manifest import Manifest
from curation.sets.publish import publish_version
from curation.sets.repository import SetRepository
from curation.sets.tables import MEMBERS_SCHEMA, Draft
from tests.support.traffic import NOW


def publish_single_case(prompt, output=None, out="golden_sets", before_writing=lambda: None):
    """Publish the set `s` with one case. `before_writing` is called only if the set has no version yet."""
    metadata = CaseMetadata(trace_id="1", run_id="1", stratum="failure", represents=1, observed_output=output)
    case = CaseRecord(name="a", inputs=CaseInputs(prompt=prompt), metadata=metadata)
    golden_set = GoldenSet(Manifest(name="s", agent="s", created_at=NOW), [case], {"a": Recording(case="a")})

    def build_draft(previous_version):
        if previous_version is None:
            before_writing()
        return Draft(golden_set, pl.DataFrame(schema=MEMBERS_SCHEMA))

    return publish_version(SetRepository(out), "s", build_draft, lambda *_: "")[0]
