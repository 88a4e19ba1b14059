"""Types and helper functions for detection rules."""

import re
from collections.abc import Callable
from typing import NamedTuple


class Finding(NamedTuple):
    """A private value at the character offsets `start` to `end`."""

    start: int
    end: int
    type: str  # a key of PLACEHOLDERS, "media" or KEEP
    value: str  # normalized, so it is equal for all formats of a value
    is_labeled: bool = False  # detected only by its label, so other occurrences need a second pass


KEEP = "keep"  # finding type for text that is preserved but masked from later rules, such as a date
MatchCheck = Callable[[re.Match[str]], Finding | None]


class Rule(NamedTuple):
    """A `pattern`, and a `check` that converts each match to a finding or rejects it.

    Patterns must be bounded or possessive and start at a boundary, so that a search takes linear time.
    """

    pattern: re.Pattern[str]
    check: MatchCheck
    hints: tuple[str, ...]  # if any, the rule runs only when the lowercased text contains one of them


def create_rule(pattern: str, check: MatchCheck | str, *hints: str) -> Rule:
    """Return a detection rule.

    Args:
        pattern: A regular expression. It is compiled with ASCII word boundaries, because CJK text has no spaces.
        check: A function that validates a match, or a finding type to accept every match.
        *hints: Lowercase substrings, one of which must be in the text for the rule to run.
    """
    check_match = check if callable(check) else lambda match: create_finding(match, check)
    return Rule(re.compile(pattern, re.ASCII), check_match, hints)


def create_finding(match: re.Match[str], type: str, value: str | None = None, *, is_labeled: bool = False) -> Finding:
    """Return a finding of `type` for the last group of `match`, or for the entire match if it has no groups.

    `value` is the normalized value, by default the matched text. Set `is_labeled` if only a label identified it.
    """
    group = match.lastindex or 0
    return Finding(*match.span(group), type, value or match[group], is_labeled)


def is_preceded_by(match: re.Match[str], label: re.Pattern[str]) -> bool:
    r"""Return whether `label`, a pattern that ends in `\Z`, matches directly before `match`."""
    return label.search(match.string, max(0, match.start() - 48), match.start()) is not None


def normalize_identifier(text: str) -> str:
    """Return the letters and digits of `text` in uppercase."""
    return "".join(filter(str.isalnum, text)).upper()
