"""Formatting and parsing of the error that a guard policy sends to the model instead of a tool result."""

import json
import re
from typing import Any

VERDICT_ATTRIBUTE = "curation.guard.verdict"
RULE_ATTRIBUTE = "curation.guard.rule"
WITHHELD_ATTRIBUTE = "curation.guard.withheld"

# In a trace, the denial is a string, an object, or a string nested in an `error` object.
_DENIAL_PATTERN = re.compile(r"""\W*(?:error\W+)?policy\W+(denied|blocked)\W+rule\W+([\w.:-]+)""")


def format_denial(outcome: str, rule: str, message: str) -> str:
    """Return the JSON error with the `outcome` (`denied` or `blocked`), the `rule` name and the `message`."""
    return json.dumps({"policy": outcome, "rule": rule, "message": message}, ensure_ascii=False)


def parse_denial(result: Any) -> str | None:
    """Return the outcome and rule, such as `denied: roles`, if the tool `result` is a policy denial, else None."""
    if isinstance(result, dict) and ("policy" in result or "error" in result):
        result = str(result)
    match = isinstance(result, str) and _DENIAL_PATTERN.match(result, 0, 300)
    return f"{match[1]}: {match[2]}" if match else None
