"""Replace rule-made group titles with a judge's title and likely cause.

The previous version's manifest is the cache, so a group is described once, in any clone of the set.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from curation.privacy.outputs import redact_output
from curation.privacy.redaction import RedactionOptions
from curation.sets.cases import CaseRecord
from curation.sets.golden import GoldenSet
from curation.sets.group_titles import replace_signatures
from curation.sets.groups import collect_groups
from curation.sets.manifest import Signature
from curation.settings import PrivacySection

MAX_DESCRIBED_GROUPS = 40
MAX_EXAMPLES = 4
MAX_CALLS_PER_EXAMPLE = 8
MAX_VALUE_CHARS = 500
MAX_TITLE_CHARS, MAX_CAUSE_CHARS = 100, 500

GroupDescriber = Callable[[Sequence[str]], Sequence[tuple[str, str] | None]]
"""Takes a JSON document per group. Returns each group's title and likely cause, or None if its request failed."""

_URL = re.compile(r"\b[a-z][a-z+]*://|\bwww\.", re.IGNORECASE)


def describe_groups(
    golden: GoldenSet, previous_set: GoldenSet | None, *, privacy: PrivacySection, describer: GroupDescriber | None
) -> GoldenSet:
    """Return `golden` with the descriptions of `previous_set`, and new ones for its largest groups that have none.

    Pass it to `release_version` as `describe_set`, with `privacy` and `describer` bound.

    Args:
        golden: The anonymized set. Only its text is sent to `describer`.
        previous_set: The previous version, if any.
        privacy: The redaction settings for the text that `describer` returns.
        describer: None if no judge is configured.
    """
    previous_signatures = previous_set.manifest.signatures if previous_set else []
    descriptions = {s.id: (s.title, s.likely_cause) for s in previous_signatures if s.likely_cause}
    pending_groups = [
        group
        for group in collect_groups(golden.manifest, golden.records)[:MAX_DESCRIBED_GROUPS]
        if group.cases and group.signature.id not in descriptions
    ]
    if describer and pending_groups:
        options = RedactionOptions.from_section(privacy)
        answers = describer([_serialize_group(group.signature, group.cases, golden) for group in pending_groups])
        for group, answer in zip(pending_groups, answers, strict=True):
            if answer and (description := _sanitize_description(*redact_output(list(answer), options))):
                descriptions[group.signature.id] = description
    signatures = [
        s.model_copy(update=dict(zip(("title", "likely_cause"), descriptions[s.id], strict=True)))
        if s.id in descriptions
        else s
        for s in golden.manifest.signatures
    ]
    return replace(golden, manifest=replace_signatures(golden.manifest, signatures))


def _serialize_group(signature: Signature, cases: Sequence[CaseRecord], golden: GoldenSet) -> str:
    examples = [
        {
            "request": _truncate_value(case.inputs.prompt),
            "recorded_at": case.inputs.recorded_at and f"{case.inputs.recorded_at:%A %Y-%m-%d}",
            "flagged_for": case.metadata.reasons,
            "last_calls": [
                {
                    "tool": call.name,
                    "arguments": _truncate_value(call.arguments),
                    "status": call.status,
                    "result": _truncate_value(call.result),
                }
                for call in golden.recordings[case.name].calls[-MAX_CALLS_PER_EXAMPLE:]
            ],
            "retry_messages": [_truncate_value(retry.message) for retry in case.metadata.retries[:3]],
            "error": _truncate_value(case.metadata.error),
            "output": _truncate_value(case.metadata.observed_output),
        }
        for case in cases[:MAX_EXAMPLES]
    ]
    recording = golden.recordings[cases[0].name]
    tool = next((tool for tool in recording.all_tools if tool.name == signature.tool), None)
    document = {
        "signature": signature.title,
        "agent_instructions": _truncate_value(recording.instructions),
        "tool_description": _truncate_value(tool and tool.description),
        "tool_parameters": _truncate_value(tool and tool.parameters),
        "examples": examples,
    }
    return json.dumps(document, ensure_ascii=False)


def _truncate_value(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return value if len(text) <= MAX_VALUE_CHARS else f"{text[:MAX_VALUE_CHARS]}…"


def _sanitize_description(title: str, likely_cause: str) -> tuple[str, str] | None:
    """Return both as single printable lines, or None if one is empty or has a URL, or if `title` is too long.

    A trace can steer the judge, and its text is posted to pull requests.
    """
    title, likely_cause = (
        " ".join("".join(c if c.isprintable() else " " for c in text).split()) for text in (title, likely_cause)
    )
    if not title or not likely_cause or len(title) > MAX_TITLE_CHARS or _URL.search(f"{title} {likely_cause}"):
        return None
    if len(likely_cause) > MAX_CAUSE_CHARS:
        likely_cause = f"{likely_cause[: MAX_CAUSE_CHARS - 1]}…"
    return title, likely_cause
