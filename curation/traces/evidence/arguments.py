"""Detect a write argument that nothing the model was shown supports.

Only identifiers, contact details, amounts and dates are checked. Other values can come from the model's own knowledge,
as an airport code does, or are free text.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice, takewhile
from typing import Any, Literal

from curation.traces.evidence.amounts import is_derivable, parse_numbers
from curation.traces.evidence.model import Evidence
from curation.traces.evidence.text import format_value, iterate_fields, mask_digits, normalize_text, parse_word_set
from curation.traces.evidence.weekday_names import find_weekday_mentions
from curation.traces.evidence.writes import has_succeeded
from curation.traces.placeholders.dates import DATE, parse_date_candidates
from curation.traces.run import AgentRun, ToolCall
from curation.traces.tool_lexicon import NONCE_WORDS, split_name

MAX_CHECKED_WRITES = 16  # with MAX_CHECKED_VALUES, this keeps the time linear in the size of the run
MAX_CHECKED_VALUES = 32
MAX_VALUE_CHARS = 80
MAX_RECENT_RESULTS = 6
MAX_SPELLED_NUMBER = 20  # a smaller count is often written as a word, or implied

type _ValueKind = Literal["identifier", "amount", "date"]

_IDENTIFIER_WORDS = parse_word_set(
    "account address bcc cc email iban id identifier ids isbn number phone postcode recipient recipients "
    "ref reference sku to zip"
)
_AMOUNT_WORDS = parse_word_set("amount cents cost eur fee gbp price qty quantity subtotal total usd")
_DIGITS = re.compile(r"\d+")
_SEPARATORS = re.compile(r"[\W_]+")
_RELATIVE_DATE = re.compile(
    r"day|week|month|year|night|morrow|before|after|dia|semana|mes|manana|amanha"
    r"|jour|semaine|mois|demain|giorn|settiman"
    r"|domani|tag|woche|monat|morgen|dag|[^\x00-\x7f]"  # other scripts are not checked
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Sources:
    """The text that the model was shown before one call. Each derived form is computed when first needed."""

    def __init__(self, run: AgentRun, call: ToolCall) -> None:
        self.run, self.call = run, call

    @cached_property
    def results(self) -> list[Any]:
        """The results of the calls before this one, in the history and in the run."""
        run = self.run
        results = [part.result for message in run.history for part in message.parts if part.result is not None]
        for call in (*run.resumed_calls, *run.delegated_calls, *run.tool_calls):
            if call is self.call:
                break
            results += [call.result, *(part.content for part in call.content)]
        return results

    @cached_property
    def has_lookups(self) -> bool:
        """Whether any call before this one succeeded."""
        run = self.run
        earlier_calls = takewhile(lambda call: call is not self.call, run.tool_calls)
        has_earlier_result = any(part.result is not None for message in run.history for part in message.parts)
        return has_earlier_result or any(map(has_succeeded, earlier_calls))

    def has_exact_value(self, value: str, *, is_number: bool = False) -> bool:
        """Return whether `value` is in the prompt or in a recent result, as most are. This does not need `text`."""
        text = format_value([self.run.prompt, self.results[-MAX_RECENT_RESULTS:]])
        return (f":{value}," in text or f":{value}}}" in text) if is_number else value in text

    @cached_property
    def text(self) -> str:
        """The normalized prompt, instructions, metadata, history, results and tool definition."""
        run = self.run
        texts = [part.content for message in run.history for part in message.parts if part.type == "text"]
        definitions = [[tool.description, tool.parameters] for tool in run.tools if tool.name == self.call.name]
        values = [run.prompt, run.instructions, run.metadata, *texts, *self.results, *definitions]
        return normalize_text("\n".join([format_value(value) for value in values if value]))

    @cached_property
    def compact_text(self) -> str:
        """`text` without separators."""
        return _SEPARATORS.sub("", self.text)

    @cached_property
    def digit_runs(self) -> set[str]:
        """The runs of digits in `text`, without leading zeros."""
        return {digits.lstrip("0") for digits in _DIGITS.findall(self.text)}

    @cached_property
    def numbers(self) -> list[float]:
        """The numbers in `text`."""
        return parse_numbers(self.text)


def find_unsupported_arguments(run: AgentRun, writes: Sequence[ToolCall]) -> Iterator[Evidence]:
    """Yield an `unsupported_argument` for the first unsupported value of each of the successful `writes` of `run`."""
    if not run.prompt or run.prompt_gap:
        return
    for call in writes[:MAX_CHECKED_WRITES]:
        sources = _Sources(run, call)
        for path, value in islice(iterate_fields(call.arguments), MAX_CHECKED_VALUES):
            if (kind := _classify_path(path)) and not _is_supported(kind, value, sources):
                if not _has_media(run):  # the value may be in an image
                    yield Evidence("unsupported_argument", call.name, path)
                break


@lru_cache(maxsize=4096)
def _classify_path(path: str) -> _ValueKind | None:
    words = split_name(path.rpartition(".")[2])
    if not words or not NONCE_WORDS.isdisjoint(words) or words[0] in ("request", "correlation", "trace"):
        return None
    if words[-1] in _IDENTIFIER_WORDS:
        return "identifier"
    if words[-1] in _AMOUNT_WORDS:
        return "amount"
    return "date" if words[-1] in ("date", "day") else None


def _is_supported(kind: _ValueKind, value: Any, sources: _Sources) -> bool:
    text = str(value)
    if isinstance(value, bool) or len(text) > MAX_VALUE_CHARS:
        return True
    if kind == "amount":
        numbers = parse_numbers(text) if isinstance(value, str) else [abs(value)]
        if not numbers or (numbers[0] <= MAX_SPELLED_NUMBER and numbers[0] % 1 == 0):
            return True
        if sources.has_exact_value(text.removesuffix(".0"), is_number=True):
            return True
        return is_derivable(numbers[0], sources.numbers, normalize_text(sources.run.prompt or ""))
    if sources.has_exact_value(text):
        return True
    if DATE.match(text) and not text.isdigit():
        return _is_date_supported(text, sources)
    return kind == "date" or _is_identifier_supported(normalize_text(text), sources)


def _is_identifier_supported(value: str, sources: _Sources) -> bool:
    digit_runs, is_email = _DIGITS.findall(value), "@" in value
    # An agent that looked nothing up may know the value, unless it was given another of the same form.
    if not (is_email or sources.has_lookups or mask_digits(value) in mask_digits(sources.text)):
        return True
    compact_value = _SEPARATORS.sub("", value)
    if not (digit_runs or is_email) or len(compact_value) < 4 or value in sources.text:
        return True
    if compact_value in sources.compact_text:
        return True
    if is_email:  # it can be dictated, as in "ann at example dot org"
        return all(part in sources.text for part in _SEPARATORS.split(value))
    digits = "".join(digit_runs)
    if len(digits) >= 9 and digits[-8:] in sources.compact_text:  # a phone number in another format
        return True
    # A prefix or padding was added, as in "O-0042" for "order 42", or an address was reworded.
    is_reformatted = " " in value or len(digit_runs) == 1 or min(map(len, digit_runs)) > 2
    if is_reformatted and all(run.lstrip("0") in sources.digit_runs for run in digit_runs):
        return True
    return bool(_UUID.fullmatch(value)) and not {"add", "create", "insert"}.isdisjoint(split_name(sources.call.name))


def _is_date_supported(value: str, sources: _Sources) -> bool:
    """Return False only if the prompt gives complete dates, and the date `value` follows from none of them."""
    prompt = normalize_text(sources.run.prompt or "")
    requested_days = [day for text in DATE.findall(prompt) for day in parse_date_candidates(text)]
    days = [day for text in DATE.findall(value) for day in parse_date_candidates(text)]
    if not requested_days or not days or days[0].isoformat() in sources.text or any(find_weekday_mentions(prompt)):
        return True
    if any(day.isoformat() in format_value(sources.call.arguments) for day in requested_days):
        return True  # this is a second date, such as the end of a stay
    remaining_text = DATE.sub(" ", prompt)
    if _RELATIVE_DATE.search(remaining_text):
        return True
    numbers = set(map(int, _DIGITS.findall(remaining_text[:1000])))
    offsets = {abs((day - requested_day).days) for day in days for requested_day in requested_days}
    return 0 in offsets or days[0].day in numbers or not offsets.isdisjoint(numbers)


def _has_media(run: AgentRun) -> bool:
    parts = [*run.attachments, *(part for message in run.history for part in message.parts)]
    return any(part.type == "media" for part in (*parts, *(part for call in run.tool_calls for part in call.content)))
