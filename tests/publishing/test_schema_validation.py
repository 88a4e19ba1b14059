from datetime import UTC, datetime

import pytest

from curation.publishing.anonymization import anonymize_set
from curation.publishing.records import build_case
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Manifest
from curation.settings import load_settings
from curation.traces.run import ToolCall, ToolDefinition
from tests.support.redaction import build_redacted_run


@pytest.mark.parametrize(
    ("pattern", "status", "is_dropped"), [(r"^\+44", "ok", True), (r"^\+\d+$", "ok", False), ("^0", "retried", False)]
)
def test_case_is_dropped_only_if_a_placeholder_violates_its_schema(pattern, status, is_dropped, caplog):
    run = build_redacted_run(
        prompt="Send the code",
        tools=(ToolDefinition("send", parameters={"properties": {"phone": {"pattern": pattern}}}),),
        tool_calls=[ToolCall("send", {"phone": "+447911123456"}, status=status)],
    )
    case, recording = build_case(run, "case-0", "failure")
    golden = GoldenSet(Manifest(name="s", created_at=datetime.now(UTC), agent="a"), [case], {case.name: recording})
    anonymized_set = anonymize_set(golden, None, load_settings(privacy={"name_model": False}).privacy)
    assert anonymized_set.records == ([] if is_dropped else [case])
    assert ("case-0 was dropped: a placeholder violates `pattern`" in caplog.text) == is_dropped
