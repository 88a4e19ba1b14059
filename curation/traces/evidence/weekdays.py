"""Detect a date that contradicts the weekday that the user asked for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

from curation.traces.complaints import ends_with_question
from curation.traces.evidence.earlier_turns import EarlierTurn
from curation.traces.evidence.model import Evidence
from curation.traces.evidence.text import (
    format_value,
    get_answer_text,
    iterate_fields,
    normalize_text,
    parse_word_set,
    split_words,
)
from curation.traces.evidence.weekday_names import find_weekday_mentions, may_name_weekday
from curation.traces.evidence.writes import select_write_calls
from curation.traces.messages import try_parse_json
from curation.traces.placeholders.dates import DATE, parse_date_candidates
from curation.traces.run import AgentRun, ToolCall
from curation.traces.tool_lexicon import is_free_text_name, is_identifier_name, split_name

MAX_REQUEST_CHARS = 1000
MAX_EARLIER_TURNS = 3
MAX_DATE_CHARS = 40

_ISO_DATE = re.compile(r"((?:19|20)\d\d-\d\d-\d\d)(?:[T ](\d\d):[\d:.]+(Z|\+00:?00)?)?")
_DATE_HINT = re.compile(r"20\d\d|/\d")
_CLAUSE_END = re.compile(r"[,;!?\n،。、؟]|\.(?!\d)| - ")
# A number that may be a day of the month, which excludes times, identifiers, prices and counts.
_DAY_NUMBER = re.compile(
    r"(?<![\d:a-z#$€£_])(?<![a-z]-)(?<!order )(?<!room )(?<!table )(?<!seat )(?<!ticket )(?<!number "
    r")(?<!party of )\d\d?"
    r"(?![\d:%€]| ?(?:[ap]m|h|uhr|oclock|people|person\w*|pessoas|guests?|adults?|nights?|seats?|tickets?)\b)"
)
# These dates describe a person or a record, not the day that was asked for.
_OTHER_DATE_WORDS = parse_word_set(
    """birth birthday booked cancelled canceled created creation current dob expiration expires expiry issued
    modified now old ordered original paid previous processed purchase purchased refund sent timestamp today
    updated valid"""
)
# With one of these, the weekday is a bound, a reference point or a recurrence.
_RELATION_WORDS = parse_word_set(
    """after before between by earlier eve every following later latest prior since than through thru till until
    within antes apos ate cada depois desde despues entre hasta vispera apres avant chaque depuis dici jusqua
    jusquau veille dopo entro fino ogni prima ab bis jeden seit spatestens vor zwischen elke sinds tot uiterlijk
    fore innan inden senast efter etter przed po до после перед между каждый каждую після kadar once sonra
    sebelum setelah sampai truoc قبل بعد حتى पहले बाद तक"""
)
_UNSPACED_RELATION = re.compile(
    "之前|以前|之后|之後|以后|以後|以降|前一|后一|每|毎|まで|の前|の後|翌|까지|전에|전날|이후|다음 ?날|ก่อน|หลัง"
)
# With one of these, the request also names a day in another way.
_RELATIVE_DAY_WORDS = parse_word_set(
    """today tonight tomorrow tmrw tmr tomorow tommorow asap weekend otherwise earliest hoy hoje amanha aujourdhui
    demain oggi domani heute ubermorgen vandaag idag imorgon dzisiaj jutro сегодня завтра послезавтра сьогодні
    bugun yarin besok اليوم غدا आज कल"""
)
_UNSPACED_RELATIVE_DAY = re.compile(
    r"今天|明天|后天|今日|明日|明後日|오늘|내일|모레|พรุ่งนี้|(?<!la )\bmanana\b|(?<!guten )(?<!am )(?<!tag )\bmorgen\b"
)
_NEGATION_WORDS = parse_word_set(
    """not no never cant cannot dont doesnt wont isnt except excluding avoid instead busy unavailable nicht kein
    keinen ausser statt pas sauf lieu non tranne invece nao excepto exceto salvo vez lugar niet behalve inte
    ikke nie не нет кроме вместо degil bukan tidak khong لا ليس नहीं"""
)
_UNSPACED_NEGATION = re.compile("不|除了|以外|ではなく|じゃなく|ない|無理|말고|아니|빼고|ไม่")
_EXCLUSION = re.compile(
    r"(?<!why )(?<!if )\b(?:not|except|can(?:no)?t (?:do|make)|(?:day|anything) but|instead "
    r"of|nicht|ausser|statt|pas|sauf|tranne|excepto|exceto|niet|кроме)"
    r"(?: (?:on|for|this|next|am|le|el|il|op))*$"
)
# In a clause with one of these, the weekday is when something happened.
_PAST_WORDS = parse_word_set(
    """was were had did last ago bought got came placed ordered arrived received called paid purchased sent
    happened broke today pasado passado compre pedi dernier scorso letzten war bestellt gekauft afgelopen vorige
    прошлый прошлую прошлое"""
)


class _DateField(NamedTuple):
    tool: str | None
    path: str
    day: date
    weekdays: frozenset[int]  # more than one if the local day or the order of the components is unknown


@dataclass(slots=True)
class _RequestedDays:
    """What a request says about weekdays."""

    requested: set[int] = field(default_factory=set)
    excluded: set[int] = field(default_factory=set)
    mentioned: set[int] = field(default_factory=set)
    past: set[int] = field(default_factory=set)
    is_open: bool = False  # whether the request allows days that it does not name


def find_weekday_mismatch(run: AgentRun, writes: Sequence[ToolCall], turns: Sequence[EarlierTurn]) -> list[Evidence]:
    """Return a `weekday_mismatch` if the dates of `run` contradict the request.

    The dates are those in the arguments of the successful `writes`, else in the structured output, else in the results
    of `writes`. The request is the prompt, or the last of the earlier `turns` that is still unfulfilled.
    """
    values = [value for call in writes for value in (call.arguments, call.result)]
    if isinstance(run.output, dict):
        values.append(run.output)
    if not values or not run.prompt or not _DATE_HINT.search(format_value(values)):
        return []
    prompts = [run.prompt, *(turn.prompt for turn in turns[-MAX_EARLIER_TURNS:])]
    if not any(may_name_weekday(normalize_text(prompt[:MAX_REQUEST_CHARS])) for prompt in prompts):
        return []
    dates = [date_field for call in writes for date_field in _find_dates(call.name, call.arguments)]
    has_argument_dates = bool(dates)
    if not dates and isinstance(run.output, dict):
        dates = list(_find_dates(None, run.output))
    if not dates:
        dates = [date_field for call in writes for date_field in _find_dates(call.name, try_parse_json(call.result))]
    if not dates:
        return []
    days, agreed_text = _find_request(run, turns)
    if not (days.requested or days.excluded):
        return []
    agreed_numbers = set(map(int, _DAY_NUMBER.findall(agreed_text)))
    unexplained_dates = [date_field for date_field in dates if date_field.day.day not in agreed_numbers]
    mismatches = [
        date_field for date_field in unexplained_dates if date_field.weekdays <= days.excluded - days.requested
    ]
    if not mismatches and days.requested and not days.is_open:
        allowed_weekdays = days.requested | (days.mentioned - days.past)
        mismatches = [
            date_field for date_field in unexplained_dates if date_field.weekdays.isdisjoint(allowed_weekdays)
        ]
        # Other dates may follow from the requested one, as a check-out does. In a return trip, each must match.
        is_missing_day = any(all(day not in date_field.weekdays for date_field in dates) for day in days.requested)
        is_one_per_day = has_argument_dates and len({date_field.day for date_field in dates}) == len(days.requested)
        if len(mismatches) < len(dates) and not (is_missing_day and is_one_per_day):
            return []
    if not mismatches:
        return []
    offered_weekdays = set() if writes else _parse_request(normalize_text(get_answer_text(run.output))).mentioned
    if days.requested & offered_weekdays and mismatches[0].weekdays & offered_weekdays:  # it offers an alternative
        return []
    return [Evidence("weekday_mismatch", mismatches[0].tool, mismatches[0].path)]


def find_weekday_wording(prompt: str, day: date) -> str | None:
    """Return the word before the weekday of `day` in the normalized `prompt`, which is empty if there is none.

    Return None unless `prompt` asks for that weekday alone, and does not also give the day of the month.
    """
    if not may_name_weekday(prompt):
        return None
    days = _parse_request(prompt)
    if days.is_open or days.requested != {day.weekday()} or day.day in map(int, _DAY_NUMBER.findall(prompt)):
        return None
    words = split_words(prompt)
    index = next((index for weekday, index, _ in find_weekday_mentions(prompt) if weekday == day.weekday()), -1)
    return word if 0 < index < len(words) and (word := words[index - 1]).isalpha() else ""


def _find_request(run: AgentRun, turns: Sequence[EarlierTurn]) -> tuple[_RequestedDays, str]:
    """Return the weekdays of the last request that names any, and the text from there on that the user wrote or saw."""
    text = normalize_text((run.prompt or "")[:MAX_REQUEST_CHARS])
    days = _parse_request(text)
    for turn in reversed(turns[-MAX_EARLIER_TURNS:]):
        if days.requested or days.excluded or days.is_open or select_write_calls(turn.calls, run.tools):
            break
        prompt, answer = (
            normalize_text(part[:MAX_REQUEST_CHARS]) for part in (turn.prompt, get_answer_text(turn.output))
        )
        mentioned_weekdays = days.mentioned | _parse_request(answer).mentioned
        days = _parse_request(prompt)
        days.mentioned |= mentioned_weekdays
        text = f"{prompt}\n{answer}\n{text}"
        if not ends_with_question(answer):  # the request was answered
            return _RequestedDays(), text
    return days, text


def _parse_request(text: str) -> _RequestedDays:
    days = _RequestedDays()
    for clause in _CLAUSE_END.split(text):
        words = split_words(clause)
        days.is_open |= not _RELATIVE_DAY_WORDS.isdisjoint(words) or bool(_UNSPACED_RELATIVE_DAY.search(clause))
        for weekday, index, is_certain in find_weekday_mentions(clause):
            days.mentioned.add(weekday)
            nearby_words = words if index < 0 else words[max(index - 4, 0) : index + 4]
            if not is_certain:
                continue
            if not _PAST_WORDS.isdisjoint(words if index < 0 else words[max(index - 5, 0) : index + 2]):
                days.past.add(weekday)
            elif not _RELATION_WORDS.isdisjoint(nearby_words) or _UNSPACED_RELATION.search(clause):
                days.is_open = True
            elif index > 0 and _EXCLUSION.search(" ".join(words[:index])):
                days.excluded.add(weekday)
            elif not _is_negated(clause, words, index):
                days.requested.add(weekday)
        days.is_open |= "before" in words[-1:] or "after" in words[-1:]  # "fly me in the evening before"
    return days


def _is_negated(clause: str, words: list[str], index: int) -> bool:
    """Return whether a negation in `clause` may apply to the weekday at `index` of its `words`."""
    if index < 0:
        return bool(_UNSPACED_NEGATION.search(clause)) or not _NEGATION_WORDS.isdisjoint(words)
    following_words = words[index + 1 : index + 4]
    # "Sunday instead" and "Sunday not Friday" ask for Sunday.
    if following_words[:1] in (["instead"], ["not"], ["statt"]):
        following_words = []
    return not _NEGATION_WORDS.isdisjoint(words[:index] + following_words)


def _find_dates(tool: str | None, value: Any) -> Iterator[_DateField]:
    for path, item in iterate_fields(value):
        if (
            type(item) is str
            and 8 <= len(item) <= MAX_DATE_CHARS
            and (parsed := parse_date(item))
            and _is_day_path(path)
        ):
            yield _DateField(tool, path, *parsed)


@lru_cache(maxsize=4096)
def _is_day_path(path: str) -> bool:
    is_other_date = not _OTHER_DATE_WORDS.isdisjoint(split_name(path))
    return bool(path) and not (is_other_date or is_free_text_name(path) or is_identifier_name(path))


def parse_date(text: str) -> tuple[date, frozenset[int]] | None:
    """Return the date that `text` starts with, and the weekdays that it can denote, or None if it is not a date."""
    if match := _ISO_DATE.match(text):
        try:
            day = date.fromisoformat(match[1])
        except ValueError:
            return None
        # The user's day can differ from the day in UTC, whose offsets mostly range from -8 to +9 hours.
        shift = (int(match[2]) >= 15) - (int(match[2]) < 8) if match[3] else 0
        return day, frozenset({day.weekday(), (day.weekday() + shift) % 7})
    if (match := DATE.match(text)) and (days := [day for day in parse_date_candidates(match[0]) if day.year >= 2000]):
        return days[0], frozenset(day.weekday() for day in days)
    return None
