"""Format the title of a failure group from the fields of its signature."""

import re

from curation.sets.manifest import MASK, Manifest, Signature

TITLES = {
    "output_validation": "invalid output",
    "output_model_retry": "output rejected",
    "no_output": "no usable output",
    "tool_validation": "invalid argument",
    "tool_error": "returned an error",
    "unknown_tool": "called a tool that does not exist",
    "mcp_error": "MCP error",
    "denied": "denied by the policy",
    "blocked": "result blocked by the policy",
    "loop": "called again and again",
    "cut_off": "answer cut off at the token limit",
    "filtered": "answer filtered",
    "low_score": "wrong or low-rated answer",
    "live_score": "failed a live check",
    "wrong_write": "wrong result, with no error",
    "weekday_mismatch": "date on the wrong weekday",
    "unsupported_argument": "unsupported value",
    "false_success": "claimed a success that did not happen",
    "stall": "repeated without progress",
    "oscillation": "alternated between the same calls",
    "cost_outlier": "unusually costly",
    "latency_outlier": "unusually slow",
    "unknown": "retried, cause not recorded",
}
_TYPE_NAMES = {
    "int": "an integer",
    "float": "a number",
    "decimal": "a number",
    "bool": "a boolean",
    "string": "a string",
    "list": "a list",
    "dict": "an object",
    "model": "an object",
    "date": "a date",
    "datetime": "a date and time",
    "time": "a time",
    "uuid": "a UUID",
    "url": "a URL",
}
_VALIDATION_PROBLEMS = {
    "missing": "missing",
    "json_invalid": "not valid JSON",
    "extra_forbidden": "not in the schema",
    "enum": "not an allowed value",
    "literal_error": "not an allowed value",
    "greater_than": "too small",
    "greater_than_equal": "too small",
    "less_than": "too large",
    "less_than_equal": "too large",
    "string_pattern_mismatch": "wrong format",
}
_TYPE_ERROR = re.compile(r"([a-z]+)_(?:\w+_)?(?:type|parsing)")
# The message is truncated to a word limit, which can fall inside the link text of Pydantic or httpx.
_DOCUMENTATION_LINK = re.compile(r"\s*\bFor(?: (?:further|more)(?: information\b.*)?)?$")
_MASKED_URL = re.compile(rf" for url:? {MASK}$")
_VALIDATION_HEADER = re.compile(rf"{MASK} validation errors? for (\S+)")
_ARGUMENT_ERROR = re.compile(r"validation errors? for \w+Arguments (\S+)")  # from the MCP SDK's server
_MASKED_PHRASE = re.compile(
    rf"(?:\b(?:at|by|for|from|in|of|on|to|with|and|or|between|than|got)\s+(?:url\s+)?)?(?:\w+=)?[$#(<]*{MASK}[%)>]*"
)
_ORPHAN_PUNCTUATION = re.compile(r"[{}\[\]\"\\]|\(\W*\)|(?<!\S)[^\w\s…]+(?!\S)")
_LETTER = re.compile(r"[^\W\d_]")


def format_group_title(signature: Signature) -> str:
    """Return the title that the fields of `signature` determine. Its stored `title` is ignored."""
    message, label = _format_message(signature.message or ""), TITLES.get(signature.cause)
    if signature.cause == "error":
        description = ": ".join(filter(None, (signature.error_type or "run failed", message)))
    elif signature.error_type:
        field = (signature.field or "").removesuffix(MASK).removesuffix(".")
        problem = message or _describe_validation_error(signature.error_type)
        description = " ".join(filter(None, (label, field, f"({problem})")))
    elif signature.field:
        description = f"{label} in {signature.field}"
    elif signature.cause == "tool_error" and message:
        description = message
    else:
        description = ": ".join(filter(None, (label, message))) or "asked for a retry"
    prefix = f"{signature.tool}: " if signature.tool and not signature.cause.startswith("output") else ""
    return prefix + description + ", then gave up" * (signature.fatal and signature.cause != "error")


def replace_signatures(manifest: Manifest, signatures: list[Signature]) -> Manifest:
    """Return `manifest` with `signatures`, one for each of its own, and with their titles in the cluster names."""
    titles = {
        old.id: (old.title, new.title)
        for old, new in zip(manifest.signatures, signatures, strict=True)
        if old.title != new.title
    }
    clusters = [
        cluster.model_copy(update={"name": cluster.name.replace(*titles[cluster.signature], 1)})
        if cluster.signature in titles
        else cluster
        for cluster in manifest.clusters
    ]
    return manifest.model_copy(update={"signatures": signatures, "clusters": clusters})


def reset_description(signature: Signature) -> Signature:
    """Return `signature` with its rule-made title and no likely cause."""
    return signature.model_copy(update={"title": format_group_title(signature), "likely_cause": None})


def _describe_validation_error(error_type: str) -> str:
    if (match := _TYPE_ERROR.fullmatch(error_type)) and match[1] in _TYPE_NAMES:
        return f"not {_TYPE_NAMES[match[1]]}"
    return _VALIDATION_PROBLEMS.get(error_type) or error_type.replace("_", " ")


def _format_message(template: str) -> str:
    """Return `template` without documentation links and JSON punctuation, and without its masks if it has several."""
    if match := _ARGUMENT_ERROR.search(template):
        return f"invalid argument {match[1]}"
    text = _VALIDATION_HEADER.sub(r"invalid \1:", _DOCUMENTATION_LINK.sub("", template))
    text = _MASKED_URL.sub("", text)
    if text.count(MASK) > 1:
        text = re.sub(r"\s+(?=[,;:.](?:\s|$))", "", _MASKED_PHRASE.sub("", text))
    elif _VALIDATION_HEADER.search(template):
        text = text.removesuffix(f" {MASK}")  # the bracketed details that end a Pydantic error
    text = " ".join(_ORPHAN_PUNCTUATION.sub("", text).split()).strip(" ,;:.")
    return text if _LETTER.search(text) else ""
