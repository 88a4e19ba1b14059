"""Redaction of a published case under changed settings."""

from curation.privacy.redaction import RedactionOptions
from curation.publishing import release
from curation.publishing.records import build_case, reapply_redaction
from curation.review.editing import apply_labels
from curation.sets.golden import GoldenSet
from curation.sets.labels import Label, append_labels
from curation.settings import load_settings
from curation.traces.run import AgentRun, Part, ToolCall, ToolDefinition
from tests.support.shared_runs import build_run, publish_runs
from tests.support.traffic import NOW


def reapply_to_run(run, **options):
    case, recording = build_case(run, "a", "control")
    golden = reapply_redaction(GoldenSet(None, [case], {"a": recording}), RedactionOptions(**options))
    return golden.records[0], golden.recordings["a"]


def test_replay_fields_are_kept_and_redacted():
    image = Part("media", "AAAA", mime_type="image/png")
    call = ToolCall("refund", {"id": "ACC-1"}, status="ok", approval="approved", content=[Part("text", "ACC-2"), image])
    run = AgentRun(
        trace_id="t",
        run_id="r",
        source="",
        prompt="Refund ACC-1",
        streamed=True,
        tool_calls=[call],
        sub_agents=["orders"],
        delegated_tools=(ToolDefinition("get_order", "For example ACC-3"),),
        delegated_calls=[ToolCall("get_order", {"id": "ACC-1"}, agent="orders", result="jo@acme.org")],
    )
    case, recording = reapply_to_run(run, patterns=(r"ACC-\d", "approved"))
    assert (recording.streamed, recording.sub_agents, recording.calls[0].approval) == (True, ["orders"], "approved")
    assert recording.calls[0].content == [
        {"type": "text", "content": "redacted-value-2"},
        {"type": "media", "mime_type": "image/png"},
    ]
    [delegated_call] = recording.delegated_calls
    assert (case.inputs.prompt, delegated_call.arguments) == ("Refund redacted-value-1", {"id": "redacted-value-1"})
    assert (delegated_call.agent, delegated_call.result) == ("orders", "user1@example.com")
    assert recording.delegated_tools[0].description == "For example redacted-value-3"


def test_existing_placeholders_keep_their_numbers():
    call = ToolCall("find", {"phone": 12025550102}, result="user1@example.com, new@acme.org")
    run = AgentRun(trace_id="t", run_id="r", source="", prompt="I am user2@example.com", tool_calls=[call])
    case, recording = reapply_to_run(run)
    assert (case.inputs.prompt, recording.calls[0].arguments) == (run.prompt, call.arguments)
    assert recording.calls[0].result == "user1@example.com, user3@example.com"


def test_case_from_an_earlier_redaction_version_is_redacted_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(release, "REDACTION_VERSION", 1)
        old_set = publish_runs([build_run(1, prompt="I am jo@acme.org")], [])
    new_set, is_new = apply_labels(old_set, load_settings(), now=NOW)
    assert is_new and new_set.records[0].name == old_set.records[0].name
    assert new_set.records[0].inputs.prompt == "I am user1@example.com"
    assert not any(b"jo@acme.org" in path.read_bytes() for path in new_set.directory.iterdir())
    assert not apply_labels(new_set, load_settings(), now=NOW)[1]


def test_labels_that_predate_the_rules_are_redacted_and_still_apply():
    golden = publish_runs([build_run(1)], [])
    name, (case, recording) = golden.records[0].name, build_case(build_run(2, prompt="I am al@acme.org"), "b", "manual")
    added_case = {"record": case.model_dump(mode="json"), "recording": recording.model_dump(mode="json")}
    labels = [
        Label(by="reviewer", case=name, kind="expected_output", value="Sent to jo@acme.org"),
        Label(by="reviewer", case=name, kind="decision", value="approved"),
        Label(by="reviewer", case="b", kind="case", value=added_case),
    ]
    append_labels(golden.location, labels)
    cases = {case.name: case for case in publish_runs([build_run(1)], []).records}
    assert (cases[name].expected_output, cases[name].metadata.approved) == ("Sent to user1@example.com", True)
    assert cases["b"].inputs.prompt == "I am user1@example.com"
