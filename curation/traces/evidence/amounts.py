"""Decide whether an amount follows by simple arithmetic from the numbers in a text."""

import re
from collections import Counter
from collections.abc import Sequence

from curation.traces.evidence.text import has_digit

MAX_COMBINED_NUMBERS = 60  # with more distinct numbers, some combination gives almost any amount
MAX_MULTIPLIER = 12
MAX_SUM_COUNT = 4096
MAX_AMOUNT = 1e12
_UNIT_FACTORS = (100, 1000, 10_000, 1_000_000, 0.01)  # cents, "5k", "3万"

_NUMBER = re.compile(r"(?<![a-z\d_#])(?<![a-z]-)\d{1,15}(?:[.,]\d{1,6}){0,5}")
_SPACED_NUMBER = re.compile(r"\b\d{1,3}(?: \d{3}){1,4}(?:[.,]\d\d?)?\b")
_NUMBER_WORD = re.compile(
    r"\b(?:twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|dozen|grand|veint|vint"
    r"|vingt|venti|treint|trint|trent|cuarent|quar[ae]nt"
    r"|cin[cq]u[ae]nt|se[st]+[ae]nt|soixant|ochent|oitent|ottant|novent|novant|cien|cem\b"
    r"|cents?\b|cento|mil\b|mille|сто\b|двест|сорок)"
    r"|hundred|thousand|million|hundert|tausend|honderd|duizend|[a-z]{4}(?:zig|ssig"
    r"|tig)\b|[cz][i]?ent[oa]s|дцат|десят|сот\b|тысяч"
    r"|[十百千万萬백천만]"
)


def parse_numbers(text: str) -> list[float]:
    """Return the numbers in `text` that are not part of an identifier, under each possible use of `.` and `,`."""
    numbers: list[float] = []
    if not has_digit(text):  # much faster than the patterns' lookbehinds
        return numbers
    for token in (*_NUMBER.findall(text), *(match.replace(" ", "") for match in _SPACED_NUMBER.findall(text))):
        if token.isdigit():
            numbers.append(float(token))
            continue
        *groups, last_group = re.split("[.,]", token)
        numbers.append(float(f"{''.join(groups)}.{last_group}"))
        if len(last_group) == 3:
            numbers.append(float("".join(groups) + last_group))
        if "," in token:  # a list, such as [12.5,30]
            numbers += [float(item) for item in token.split(",") if item.count(".") <= 1]
    return numbers


def is_derivable(amount: float, numbers: Sequence[float], request: str) -> bool:
    """Return whether `amount` is one of `numbers`, or a conversion, sum, difference, multiple or percentage of them.

    It is also accepted if the normalized `request` spells out a number, or if there are no `numbers` to compare with.
    """
    if not numbers or not amount < MAX_AMOUNT or amount in numbers or _NUMBER_WORD.search(request):
        return True
    counts = Counter(round(number * 100) for number in numbers if 0 < number < MAX_AMOUNT)
    target = round(amount * 100)
    if any(round(target / factor) in counts for factor in _UNIT_FACTORS if target / factor % 1 < 1e-6):
        return True
    if any(target + cents in counts or target - cents in counts for cents in (0, *counts)):
        return True
    for multiplier in range(2, MAX_MULTIPLIER + 1):
        is_multiple = target % multiplier == 0 and target // multiplier in counts
        if (is_multiple and (multiplier <= 4 or multiplier * 100 in counts)) or (
            multiplier <= 4 and target * multiplier in counts
        ):
            return True
    if len(counts) > MAX_COMBINED_NUMBERS:
        return True
    for cents in counts:
        for factor in (other_cents / 100 for other_cents in counts):
            results = (
                cents * factor,
                cents / factor,
                cents * factor / 100,
                cents * (1 + factor / 100),
                cents * (1 - factor / 100),
            )
            if any(abs(result - target) <= 1 for result in results):
                return True
    return _is_subset_sum(
        target, [cents for cents, count in counts.items() if cents < target for _ in range(min(count, 2))]
    )


def _is_subset_sum(target: int, values: list[int]) -> bool:
    """Return whether some of `values` add up to `target`, or there are too many sums to tell."""
    sums = {0}
    for value in values:
        sums |= {total + value for total in sums if total + value <= target}
        if target in sums or len(sums) > MAX_SUM_COUNT:
            return True
    return False
