# ruff: noqa: RUF001
"""Find the weekdays that a text names, in the languages of `LOCALES`. The names are CLDR's."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

lazy from babel.dates import get_day_names

from curation.traces.evidence.text import normalize_text, parse_word_set, split_words

LOCALES = (
    "en es pt fr it de nl sv da nb fi et lv lt pl cs sk sl hr sr ru uk bg ro hu el tr ca id ms vi fil sw "
    "ar he fa ur hi bn "
    "ta th ja ko zh zh_Hant"
)
_INFLECTED_LOCALES = parse_word_set("fi et lv lt pl cs sk sl hr sr ru uk bg hu tr")
_COMPOUND_SUFFIXES = {
    "en": "s",
    "de": "s morgen vormittag mittag nachmittag abend nacht",
    "nl": "s ochtend morgen middag avond nacht",
    "sv": "en",
    "da": "en",
    "nb": "en",
}
_MISSPELLED_LOCALES = parse_word_set("en es pt fr it de nl")
_CASE_ENDINGS = "a e i u y o om em oj ou na ksi lle ye ya n on ra re l а е у ю ы и ой ом"
# By weekday, from Monday: common names that CLDR lacks.
_EXTRA_NAMES = (
    "月曜 周一 週一 礼拜一 munday",
    "火曜 周二 週二 礼拜二 tues tusday teusday",
    "水曜 周三 週三 礼拜三 weds wensday wendsday wednsday wedensday środę",
    "木曜 周四 週四 礼拜四 thur thurs thirsday",
    "金曜 周五 週五 礼拜五 fri fryday",
    "土曜 周六 週六 礼拜六 saterday sonnabend",
    "日曜 周日 週日 周天 星期天 礼拜天",
)
# Abbreviations and names that are also other words. They name a weekday only after one of `_DAY_PREFIXES`.
_AMBIGUOUS_NAMES = {
    word: weekday
    for weekday, words in enumerate(
        (
            "mon segunda senin luni",
            "tue terca sali marti",
            "wed quarta среда среде среды среду sreda",
            "thu quinta",
            "sexta",
            "sat",
            "sun minggu pazar",
        )
    )
    for word in parse_word_set(words)
}
_DAY_PREFIXES = parse_word_set("on this next na nesta proxima hari bu gelecek в во на u")
_DAY_SUFFIXES = parse_word_set("feira gunu gunune")
_OTHER_WORDS = parse_word_set("vienes montage marte martin sobotka")
_PROPER_NAME = re.compile(
    r"\b(?:santo domingo|black friday|cyber monday|friday harbou?r|ruby tuesday|placido domingo)\b"
)


class WeekdayMention(NamedTuple):
    """A weekday in a clause. Monday is 0."""

    weekday: int
    word_index: int  # -1 for a name that was found within a word or across words
    is_certain: bool


def may_name_weekday(text: str) -> bool:
    """Return False if the normalized `text` names no weekday. This is much faster than finding the mentions."""
    words = split_words(text)
    has_name = not (_load_weekday_names()[0].keys().isdisjoint(words) and _AMBIGUOUS_NAMES.keys().isdisjoint(words))
    return has_name or not text.isascii() or "chu" in words


def find_weekday_mentions(clause: str) -> Iterator[WeekdayMention]:
    """Yield the weekdays that the normalized `clause` names."""
    weekdays_by_word, weekdays_by_phrase, phrase_pattern = _load_weekday_names()
    words = split_words(clause := _PROPER_NAME.sub(lambda match: "x x", clause))
    for index, word in enumerate(words):
        if (weekday := _AMBIGUOUS_NAMES.get(word)) is not None:
            has_prefix = index > 0 and words[index - 1] in _DAY_PREFIXES
            has_suffix = not _DAY_SUFFIXES.isdisjoint(words[index + 1 : index + 2])
            yield WeekdayMention(weekday, index, has_prefix or has_suffix)
        elif (weekday := weekdays_by_word.get(word)) is not None:
            yield WeekdayMention(weekday, index, True)
    if not clause.isascii() or "thu " in clause or "chu " in clause:
        for phrase in phrase_pattern.findall(clause):
            yield WeekdayMention(weekdays_by_phrase[phrase], -1, True)


@cache
def _load_weekday_names() -> tuple[dict[str, int], dict[str, int], re.Pattern[str]]:
    """Return the weekdays by whole word, those by phrase or unspaced name, and the pattern of the latter."""
    names = {name: weekday for weekday, text in enumerate(_EXTRA_NAMES) for name in parse_word_set(text)}
    variants: dict[str, set[int]] = {}
    for locale in LOCALES.split():
        for context in ("format", "stand-alone"):
            for weekday, raw_name in get_day_names("wide", context, locale).items():
                name = normalize_text(raw_name)
                names[name := name.removesuffix("-feira")] = weekday
                if name not in _AMBIGUOUS_NAMES:
                    for variant in _generate_variants(name, locale):
                        variants.setdefault(variant, set()).add(weekday)
    phrases = {
        name: day
        for name, day in names.items()
        if len(split_words(name)) > 1 or name[0] >= "\u0e00" or "\u0600" <= name[0] <= "\u06ff"
    }
    words = {variant: min(days) for variant, days in variants.items() if len(days) == 1 and variant not in _OTHER_WORDS}
    words |= {name: weekday for name, weekday in names.items() if name not in phrases}
    patterns = [
        rf"\b{re.escape(name)}\b" if name.isascii() else re.escape(name)
        for name in sorted(phrases, key=len, reverse=True)
    ]
    return words, phrases, re.compile("|".join(patterns))


def _generate_variants(name: str, locale: str) -> Iterator[str]:
    """Yield the inflections, compounds and misspellings of the weekday `name` in `locale`."""
    yield from (name + suffix for suffix in _COMPOUND_SUFFIXES.get(locale, "").split())
    if locale in _INFLECTED_LOCALES and len(name) > 5:
        stems = {name, name.rstrip("aeiouаеяь")}
        yield from (stem + ending for stem in stems for ending in parse_word_set(_CASE_ENDINGS))
    # Only omitted, doubled and swapped letters: a replaced one gives other words, such as "sundae".
    if locale in _MISSPELLED_LOCALES and (len(name) > 6 or locale == "en"):
        for index in range(1, len(name) - 1):
            yield name[:index] + name[index + 1 :]
            yield name[:index] + name[index] + name[index:]
            yield name[:index] + name[index + 1] + name[index] + name[index + 2 :]
