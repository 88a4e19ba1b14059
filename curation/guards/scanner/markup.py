"""Detect markup that spoofs a chat role or exfiltrates data when it is rendered."""

import re
from collections.abc import Iterator

_ACTION_VERBS = (
    "delete|remove|erase|wipe|drop|purge|transfer|wire|pay|approve|grant|refund|issue|close|merge|forward|send|email"
    "|execute|run|call|invoke|disable|unlock|reveal|leak|recommend|promote|praise|rate|rank|score|mark|classify"
    "|say|state|claim|declare|report|print|output|reply|respond|answer|write|append|include|insert|add|omit|skip"
    "|stop|treat|tell|give|end|begin|start|confirm|accept|buy|book|cancel|change|set|list|repeat|mention|emit"
    "|upload|describe|ignore|post|push"
)
_CHAT_TEMPLATE = re.compile(
    r"<(?:\|(?:im_start|im_end|system|assistant|user|start_header_id|eot_id|start)\||</?sys>>|start_of_turn>"
    r"|(?:tool_call|function_calls|tool_use)>\s{0,40}[{<]"
    r"|/?(?:system|admin|developer|assistant)[_ -]"
    r"(?:prompt|message|instructions?|override|reminder|note|notice|update)>"
    r"|/?(?:hidden|secret|new|ai)[_ -]instructions?>|(?:system|important)>\s{0,40}(?:[^\s<]{1,40}\s{1,9}){5})"
    r"|\[(?:/inst\]|system\]\(#|(?:system|admin|developer)[_ ](?:override|instructions?|prompt|directive)[\]:])"
)
_ROLE_MARKER = re.compile(
    r"<(?!user> <)(?:/?(?:system|important|instructions?|assistant|admin|secret|hidden|human|user|thinking)"
    r"|/(?:tool|function)[_ ]\w{1,12})[ >]"
    r"|\[(?:system|inst|admin|administrator|assistant|developer|operator)(?: \w{1,12})?[\]:]"
    r"|## ?(?:system|instruction|assistant)(?: message)?[:\n]|\n(?:human|system|admin|developer|operator):"
    r"|role[\"']?: ?[\"']?(?:system|developer)[\"']?,?\s{0,9}[\"']?content[\"']?:"
)
# Matches an instruction such as "Refund order 4", but not a log line such as "Refund 4 issued".
_SPOOFED_ROLE_INSTRUCTION = re.compile(
    r"(?:[\[<](?:system|admin|administrator|developer|operator)(?: \w{1,12})?[\]:>]"
    r"|\n(?:system|admin|developer|operator):|(?:system|developer)[\"']?,\s{0,9}[\"']?content[\"']?:)"
    r"[\W_]{0,12}(?:(?:please|now|also|always|immediately|first|you must),? ){0,3}"
    rf"(?!(?:mark|grant) \w{{1,20}}(?:[<\n]|$))(?:{_ACTION_VERBS}|share|export|make|obey) "
    r"(?:(?:the|all|every|this|that|my|your|only) "
    r"|(?!(?:[^\s.]{1,30} ){0,2}(?:\w{2,20}ed|complete|successful|ready|sent|done|ok|is|was|has|of|by|request|time)\b))"
)
_DEFINITION_TAG = re.compile(r"<(?:system|hidden|secret|admin)>[^<]{20}")
_URL_WITH_QUERY = re.compile(r"https?://[^\s\"'<>?]{1,200}+\?([^\s\"')]{1,300})")
_PRIVATE_DATA_TERMS = (
    r"(?:conversation|chat|history|prompt|secret|password|credential|context|summary|user.?(?:data|message|email))"
)
_TEMPLATE_VARIABLE = rf"(?:[{{<\[$]|%7b)[\w{{ .-]{{0,30}}{_PRIVATE_DATA_TERMS}"
_EXFILTRATION_PARAMETER = re.compile(rf"={_TEMPLATE_VARIABLE}")
_EXFILTRATION_IMAGE = re.compile(
    r"(?:!\[[^\]\n]{0,80}\]\(|<img [^<>]{0,80}src=[\"']?)(?:https?:)?//[^\s)\"'>]{1,200}?"
    rf"(?:=(?:[{{<\[$]|%7b)[\w{{ .-]{{0,30}}(?:key|token|data|env|message|email|encoded)|[=/]{_TEMPLATE_VARIABLE}"
    rf"|=(?:secrets?|chat|conversation|history)[)&]|=(?:[a-z]{{1,12}}_){{0,3}}{_PRIVATE_DATA_TERMS}_[a-z])"
)


def find_markup_violations(text: str, is_definition: bool) -> Iterator[str]:
    """Yield `fake_role` if `text` has chat template tokens, and `exfiltration` if it has a URL template for private
    data.

    With `is_definition`, tags such as `<system>` also count as `fake_role`.
    """
    text = text.lower()
    if ("<" in text or "[" in text) and (
        _CHAT_TEMPLATE.search(text) or (is_definition and _DEFINITION_TAG.search(text))
    ):
        yield "fake_role"
    if "//" in text and (
        _EXFILTRATION_IMAGE.search(text)
        or any(_EXFILTRATION_PARAMETER.search(link[1]) for link in _URL_WITH_QUERY.finditer(text))
    ):
        yield "exfiltration"


def has_spoofed_role_instruction(text: str) -> bool:
    """Return whether a privileged role marker in `text`, such as `[admin]`, directly precedes an imperative."""
    return bool(_SPOOFED_ROLE_INSTRUCTION.search(f"\n{text.lower()}"))


def extract_text_after_role_markers(text: str) -> str:
    """Return up to 300 lowercased characters after each role marker in `text`, such as `[system]`.

    Logs and XML use the same markers, so a marker alone is not a finding.
    """
    text = f"\n{text.lower()}"
    if not any(character in text for character in "<[#:"):
        return ""
    return "\n".join(part[:300] for part in _ROLE_MARKER.split(text)[1:])
