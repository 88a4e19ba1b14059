"""Failure signatures: the cause, tool, field, error type and message, with the variable parts masked."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from curation.privacy.detection.entities import find_text_entities
from curation.sets.group_titles import TITLES, format_group_title
from curation.sets.groups import DIAGNOSTIC_KINDS, MESSAGE_WORD
from curation.sets.manifest import MASK, Signature
from curation.traces.denials import parse_denial
from curation.traces.evidence.detection import find_evidence
from curation.traces.evidence.writes import list_write_calls
from curation.traces.run import AgentRun, Retry
from curation.traces.signals import find_repeated_call, get_tool_error

MAX_MESSAGE_CHARS = 400
MAX_MESSAGE_WORDS = 16
MIN_SENTENCE_WORDS = 4  # a shorter sentence, such as "Error.", does not distinguish failures
MIN_VARIANTS_TO_MERGE = 4
MAX_VARIABLE_WORDS = 2
RETRIES_EXHAUSTED = re.compile(r"RetriesExceeded|exceeded max(imum)?( \w+)? retries", re.IGNORECASE)
# Constrained decoding enforces types, required keys and enums, but not bounds or validators.
SCHEMA_ERROR = re.compile(r"missing|json_invalid|enum|literal_error|extra_forbidden|union_tag_\w+|\w+_(type|parsing)")

_VARIABLE = re.compile(
    r"""
      (?P<http_status>                                             # not variable: it distinguishes causes
        (?:(?<=error\ )|(?<=response\ ))'[345]\d\d\ [A-Za-z\ -]*'
      | (?:(?<=HTTP\ )|(?<=HTTP\ Error\ )|(?<=status\ )|(?<=status\ code\ )|(?<=Error\ code:\ ))[45]\d\d(?![\w-]|[.,]\d)
      )
    | (?<!\w)'[^']*(?:'(?!\w)|$) | "[^"]*(?:"|$) | `[^`]*(?:`|$)   # quoted
    | \[[^\]]*(?:\]|$) | \{[^}]*(?:\}|$)                           # lists and objects
    | [\w.:/@+-]*[\d/@][\w/@+-]*(?:[.:,][\w/@+-]+)*                # numbers, ids, dates, paths and addresses
    | (?<!\w)_\w+ | (?<=\w:)\w+                                    # names from code
    """,
    re.VERBOSE | re.ASCII,
)
_CONSECUTIVE_MASKS = re.compile(rf"{MASK}(?:[\s,]*{MASK})+")
_STANDALONE_SENTINEL = re.compile(r"(?<![\w\0])\0(?![\w\0])")
_HTTP_STATUS_WORD = re.compile(r"'?[345][0-9]{2}\b")
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")
_HTTP_ERROR = re.compile(r"status_code: (\d{3}), .*?body: (.*)", re.DOTALL)
_EXPLANATION = re.compile(r"""message['"]: (['"])(.*?)\1[,}]""", re.IGNORECASE)
# In order of preference. They also match a Python repr, and JSON that was truncated.
_JSON_EXPLANATIONS = [
    re.compile(rf"""['"](?:{keys})['"]:\s*(['"])((?:\\.|[^\\])+?)\1""", re.IGNORECASE)
    for keys in (r"(?:error_?)?(?:message|msg|description)|detail", "error|reason", r"(?:error_?)?(?:code|type)")
]
_MCP_PREFIX = re.compile(r"^Error (?:executing|calling) tool \S+: ")
_KEY_ERROR_MESSAGE = re.compile(r"'[a-z_]{1,40}'")
_NOTIFICATION_TOOL = re.compile(
    r"(?:^|[\W_])(?:notify|log|track)|send.?(?:e?mail|sms|message|notif|confirm)", re.IGNORECASE
)


class FailureSignature(NamedTuple):
    """A normalized description of one failure. The field values are hashed in order into the stored `id`."""

    cause: str
    tool: str = ""
    field: str = ""
    error_type: str = ""
    message: str = ""
    fatal: bool = False

    @property
    def id(self) -> str:
        """The stable identifier that manifests and cases store."""
        return "s-" + hashlib.sha256("\0".join(map(str, self)).encode()).hexdigest()[:10]

    @property
    def group(self) -> FailureSignature:
        """The signature of the failure group. A retry cause is one group, whether or not the run recovered."""
        return self._replace(fatal=False) if self.fatal and self.cause != "error" else self

    @property
    def is_schema_violation(self) -> bool:
        """Whether this is an output schema violation that constrained decoding would prevent."""
        is_type_error = self.cause == "output_validation" and bool(SCHEMA_ERROR.fullmatch(self.error_type))
        return is_type_error or self.cause == "no_output"

    def to_manifest_entry(self, run_count: int) -> Signature:
        """Return the manifest entry for this signature, which occurred in `run_count` runs."""
        details: dict[str, Any] = {key: value for key, value in self._asdict().items() if value}
        entry = Signature(id=self.id, title="", runs=run_count, **details)
        return entry.model_copy(update={"title": format_group_title(entry)})


def build_suspect_signature(run: AgentRun, risk_cause: Mapping[str, Any] | None = None) -> FailureSignature:
    """Return the signature of `run`, which went wrong without an error.

    The signature depends on what the run did, not on how the failure was noticed: a complaint, a low score and a high
    risk give the same one. It is the run's diagnostic evidence or, without any, the tool that the run wrote with.

    Args:
        run: The failed or suspect run.
        risk_cause: The `kind`, `tool` and `field` of triage's strongest reason, used if `run` shows no evidence.
    """
    causes = [(item.kind, item.tool, item.field) for item in find_evidence(run) if item.turn_offset == 0]
    if risk_cause:
        causes.append((risk_cause["kind"], risk_cause["tool"], risk_cause["field"]))
    for diagnostic_kind in DIAGNOSTIC_KINDS:
        for kind, tool, field in causes:
            if kind == diagnostic_kind:
                return FailureSignature(kind, tool or "", field or "")
    # Later writes and notifications are often optional, so including them would split one cause.
    if write_tools := [call.name for call in list_write_calls(run)]:
        return FailureSignature("wrong_write", min(write_tools, key=lambda name: bool(_NOTIFICATION_TOOL.search(name))))
    return FailureSignature("low_score")  # the id that released sets store for a wrong answer


def extract_signatures(
    run: AgentRun, reasons: Sequence[str] = (), risk_cause: Mapping[str, Any] | None = None
) -> tuple[FailureSignature, ...]:
    """Return the distinct failure signatures of `run`. The fatal one, if any, is first.

    `reasons` lists the signals that apply to the run; signatures are not derived from other signals. With the
    reason `suspect`, `risk_cause` is passed to `build_suspect_signature`.
    """
    arguments = {(call.step, call.name): call.arguments for call in run.tool_calls}
    retry_signatures = [
        _build_retry_signature(retry, arguments.get((retry.step, retry.tool or "")), run) for retry in run.retries
    ]
    signatures = list(dict.fromkeys(retry_signatures))
    signatures += [
        signature
        for signature in dict.fromkeys(_extract_signal_signatures(run, reasons))
        if signature not in signatures
    ]
    if run.outcome != "error":
        if "complaint" in reasons or "suspect" in reasons or ("low_score" in reasons and not signatures):
            suspect_signature = build_suspect_signature(run, risk_cause if "suspect" in reasons else None)
            # A hallucinated tool already has its group, and its name varies.
            if not any(r.cause == "unknown_tool" and r.tool == suspect_signature.tool for r in run.retries):
                signatures.append(suspect_signature)
        return tuple(signatures) or (FailureSignature(next((r for r in reasons if r in TITLES), "unknown")),)
    fatal_call = next((call for call in run.tool_calls if call.status == "fatal" and call.kind != "output"), None)
    if not run.error_type or RETRIES_EXHAUSTED.search(f"{run.error_type} {run.error_message}"):
        last_tools = [call.name for call in run.tool_calls if call.step == run.requests - 1]
        for retry, signature in zip(reversed(run.retries), reversed(retry_signatures), strict=True):
            if (retry.tool in last_tools if last_tools else retry.tool is None) or not run.error_type:
                return signature._replace(fatal=True), *(
                    other_signature for other_signature in signatures if other_signature != signature
                )
    message = _build_error_template(run.error_message or "", fatal_call and fatal_call.arguments)
    return FailureSignature(
        "error", fatal_call.name if fatal_call else "", "", run.error_type or "", message, True
    ), *signatures


def _extract_signal_signatures(run: AgentRun, reasons: Sequence[str]) -> Iterator[FailureSignature]:
    if "denied" in reasons:
        for call in run.tool_calls:
            if denial := parse_denial(call.result):
                verdict, _, rule = denial.partition(": ")
                yield FailureSignature(verdict, call.name, message=rule)
    if "tool_error" in reasons:
        for call in run.tool_calls:
            if error := get_tool_error(call):
                yield FailureSignature("tool_error", call.name, message=_build_message_template(error, call.arguments))
    if "loop" in reasons:
        yield FailureSignature("loop", find_repeated_call(run.tool_calls) or "")
    if "cut_off" in reasons:
        yield FailureSignature("cut_off" if run.finish_reason == "length" else "filtered")


def _build_error_template(message: str, arguments: Any) -> str:
    if http_match := _HTTP_ERROR.match(message):
        explanation = _EXPLANATION.search(http_match[2])
        body_template = _build_message_template(explanation[2] if explanation else http_match[2], arguments)
        return f"HTTP {http_match[1]} {body_template}".removesuffix(" …")
    if _KEY_ERROR_MESSAGE.fullmatch(message):  # the key is the entire message of a KeyError
        return message
    return _build_message_template(message, arguments)


def _normalize_field_path(retry: Retry, run: AgentRun) -> str:
    """Return the field path of `retry`, with list indices or dict keys that the schema does not declare as `*`."""
    schema = next((tool.parameters for tool in run.tools if tool.name == retry.tool), run.output_schema)
    schema_json = msgspec.json.encode(schema).decode() if schema else ""
    if '"additionalProperties":{' in schema_json or '"patternProperties"' in schema_json:
        return ".".join(part if f'"{part}"' in schema_json else "*" for part in (retry.field or "").split(".") if part)
    return _INDEX.sub("*", retry.field or "")


def _build_retry_signature(retry: Retry, arguments: Any, run: AgentRun) -> FailureSignature:
    if retry.cause in ("unknown_tool", "no_output"):  # omit the tool name: hallucinated names vary
        return FailureSignature(retry.cause)
    if not retry.error_type:
        return FailureSignature(
            retry.cause, retry.tool or "", message=_build_message_template(retry.message, arguments)
        )
    field = _normalize_field_path(retry, run)
    if retry.error_type == "extra_forbidden":  # mask the last key: hallucinated keys vary
        field = "".join(field.rpartition(".")[:2]) + MASK
    # Pydantic's built-in messages are determined by the error type. Only a custom validator's message adds information.
    validator_message = (retry.message or "").partition(" error, ")[2] if retry.error_type == "value_error" else None
    return FailureSignature(
        retry.cause, retry.tool or "", field, retry.error_type, _build_message_template(validator_message, arguments)
    )


def _build_message_template(message: str | None, arguments: Any) -> str:
    """Return `message` with the string values of `arguments` and other variable parts masked."""
    if not message:
        return ""
    message = _MCP_PREFIX.sub("", _mask_entities(_unwrap_json_message(message)[:MAX_MESSAGE_CHARS])).replace("\0", " ")
    for value in sorted(
        {v for v in _extract_strings(arguments) if 2 < len(v) < 80 and v in message}, key=len, reverse=True
    ):
        # Substituting a NUL sentinel avoids compiling a regex for each value.
        message = _STANDALONE_SENTINEL.sub(MASK, message.replace(value, "\0")).replace("\0", value)
    return _mask_variables(message)


def _unwrap_json_message(message: str) -> str:
    """Return the explanation in `message` if it is a JSON object, which would otherwise be masked entirely."""
    if (body := _MCP_PREFIX.sub("", message).lstrip()).startswith("{"):
        for pattern in _JSON_EXPLANATIONS:
            if match := pattern.search(body):
                return match[2].replace('\\"', '"')
    return message


@lru_cache(maxsize=4096)
def _mask_entities(message: str) -> str:
    """Mask addresses and birth dates first: without its house number, a street is no longer detected."""
    for text in sorted({entity.text for entity in find_text_entities(message)}, key=len, reverse=True):
        message = message.replace(text, MASK)
    return message


def _extract_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _extract_strings(item)


@lru_cache(maxsize=4096)
def _mask_variables(message: str) -> str:
    message = _VARIABLE.sub(lambda match: match["http_status"] or MASK, message)
    words = MESSAGE_WORD.findall(_CONSECUTIVE_MASKS.sub(MASK, message))[:MAX_MESSAGE_WORDS]
    end = next(
        (
            word_count
            for word_count, word in enumerate(words, 1)
            if word_count >= MIN_SENTENCE_WORDS and word.endswith((".", "。"))
        ),
        None,
    )
    return " ".join(words[:end]).rstrip(".")


def merge_variants(signatures: Iterable[FailureSignature]) -> dict[FailureSignature, FailureSignature]:
    """Map each of `signatures` to itself or to a generalized signature.

    If at least `MIN_VARIANTS_TO_MERGE` messages differ in only one word or proper name, it is masked: "No flights to
    Rome" and "No flights to New York" become "No flights to …". This is repeated on the result, for
    messages with several variable words.
    """
    merged_signatures = _merge_one_variable(signatures)
    for _ in range(MAX_VARIABLE_WORDS - 1):
        if len(templates := set(merged_signatures.values())) == len(merged_signatures):
            break
        merged_templates = _merge_one_variable(templates)
        merged_signatures = {signature: merged_templates[template] for signature, template in merged_signatures.items()}
    return merged_signatures


def _merge_one_variable(signatures: Iterable[FailureSignature]) -> dict[FailureSignature, FailureSignature]:
    merged_signatures = {signature: signature for signature in signatures}
    signatures_by_base = defaultdict(list)
    for signature in merged_signatures:
        signatures_by_base[signature._replace(message="")].append(signature)
    for base_signature, members in signatures_by_base.items():
        variants = defaultdict(list)
        for signature in members if len(members) >= MIN_VARIANTS_TO_MERGE else ():
            for template in _generate_masked_variants(signature.message):
                variants[template].append(signature)
        common_templates = [template for template, group in variants.items() if len(group) >= MIN_VARIANTS_TO_MERGE]
        for template in sorted(common_templates, key=lambda template: (len(variants[template]), template)):
            merged_signatures.update(dict.fromkeys(variants[template], base_signature._replace(message=template)))
    return merged_signatures


def _generate_masked_variants(message: str) -> Iterator[str]:
    """Yield `message` with each word, and each non-initial sequence of capitalized words, masked in turn."""
    words = MESSAGE_WORD.findall(message)
    for start in range(len(words)):
        if _HTTP_STATUS_WORD.match(words[start]):
            continue
        for stop in range(start + 1, len(words) + 1):
            if stop > start + 1 and not (start and words[start][0].isupper() and words[stop - 1][0].isupper()):
                break
            if len(masked_words := [*words[:start], MASK, *words[stop:]]) >= MIN_SENTENCE_WORDS:
                yield " ".join(masked_words)
