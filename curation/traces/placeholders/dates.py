"""Parse complete dates in common formats, and format replacement dates the same way."""

import re
from contextlib import suppress
from datetime import date

MONTHS = "january february march april may june july august september october november december"
_MONTH_NAMES = MONTHS.split()
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTH_NAMES, 1)}
_MONTH = rf"(?:{'|'.join(_MONTH_NAMES)}|sept|{'|'.join(_MONTH_NUMBERS)})\.?"
# In the form that follows a day number. English is first, so a name that languages share is formatted in English.
_MONTH_NAMES_BY_LANGUAGE = [
    names.split()
    for names in (
        MONTHS,
        "januar februar märz april mai juni juli august september oktober november dezember",
        "januari februari maart april mei juni juli augustus september oktober november december",
        "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
        "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
        "janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro dezembro",
        "gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
        "stycznia lutego marca kwietnia maja czerwca lipca sierpnia września października listopada grudnia",
        "ocak şubat mart nisan mayıs haziran temmuz ağustos eylül ekim kasım aralık",  # noqa: RUF001
        "января февраля марта апреля мая июня июля августа сентября октября ноября декабря",
    )
]
_LANGUAGE_NAMES_BY_MONTH = {name: names for names in reversed(_MONTH_NAMES_BY_LANGUAGE) for name in names}
_FULL_MONTH = "|".join(_LANGUAGE_NAMES_BY_MONTH)
_DAY, _YEAR = r"[0-3]?\d(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
DATE = re.compile(
    rf"(?<![\da-z])(?:{_YEAR}[-/.年](?:\d\d?|{_MONTH})[-/.月]\d\d?|\d\d?[-/.]\d\d?[-/.](?:{_YEAR}|\d\d)|{_YEAR}[01]\d[0-3]\d"
    rf"|{_DAY}\.? (?:de )?(?:{_FULL_MONTH}) (?:de )?{_YEAR}"
    rf"|{_DAY}(?: of |[ ./-]{{0,2}}){_MONTH},?[ /-]?{_YEAR}|{_MONTH} (?:the )?{_DAY},? (?:of )?{_YEAR})(?!\d)",
    re.IGNORECASE,
)
_DATE_COMPONENT = re.compile(
    rf"{_YEAR}(?=\d{{4}}|\D|\Z)|\d\d?(?:st|nd|rd|th)?|(?:{_FULL_MONTH})\b|(?:{'|'.join(_MONTH_NUMBERS)})[a-z]*",
    re.IGNORECASE,
)


def parse_date_candidates(text: str) -> dict[date, str]:
    """Return each date that `text`, a match of `DATE`, can denote, mapped to its component order, such as `dmy`.

    A two-digit year gives a date in both the 1900s and the 2000s.
    """
    parts = _DATE_COMPONENT.findall(text)
    if len(parts) != 3:
        return {}
    numbers = list(map(_parse_component, parts))
    orders = ["ymd"] if numbers[0] > 99 else ["mdy"] * (not parts[1].isalpha()) + ["dmy"] * (not parts[0].isalpha())
    orders_by_date: dict[date, str] = {}
    for order in orders:
        year, month, day = (numbers[order.index(letter)] for letter in "ymd")
        for century in (0,) if year > 99 else (1900, 2000):
            with suppress(ValueError):
                orders_by_date.setdefault(date(century + year, month, day), order)
    return orders_by_date


def _parse_component(text: str) -> int:
    if names := _LANGUAGE_NAMES_BY_MONTH.get(text.lower()):
        return names.index(text.lower()) + 1
    return _MONTH_NUMBERS.get(text[:3].lower()) or int(re.sub(r"\D", "", text) or 0)


def format_date_like(text: str, order: str, new_date: date) -> str:
    """Format `new_date` like the date string `text`, whose components are in `order`, such as `dmy`."""
    letters = iter(order)
    is_zero_padded = not re.search(r"(?<!\d)\d(?!\d)|[^\W\d]\.? ", text)

    def format_component(match: re.Match[str]) -> str:
        letter, original_component = next(letters), match[0]
        if letter == "y":
            return str(new_date.year)[-len(original_component) :]
        if original_component.isalpha():
            names = _LANGUAGE_NAMES_BY_MONTH.get(original_component.lower())
            name = names[new_date.month - 1] if names else _MONTH_NAMES[new_date.month - 1][:3]
            return match_case(original_component, name)
        number = new_date.month if letter == "m" else new_date.day
        if original_component.isdigit():
            return f"{number:02d}" if is_zero_padded or original_component[0] == "0" else str(number)
        return str(number) + {1: "st", 2: "nd", 3: "rd"}.get(number % 20 if number < 30 else number - 30, "th")

    return _DATE_COMPONENT.sub(format_component, text)


def match_case(original_text: str, replacement: str) -> str:
    """Return `replacement` in the case of `original_text`: upper, lower or otherwise title case."""
    return (
        replacement.upper()
        if original_text.isupper()
        else replacement.lower()
        if original_text.islower()
        else replacement.title()
    )
