"""Detect names, street addresses and birth dates from field names or surrounding words."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from curation.privacy.detection.words import NON_NAME_WORDS
from curation.traces.placeholders.dates import DATE


class PiiEntity(NamedTuple):
    """The `text` of a personal data item, and its `type`."""

    type: str  # name, handle (a name inside an id), street, postcode, birth_date, phone or secret
    text: str


_PERSON_NOUNS = (
    r"(?:customer|passenger|travell?er|guest|patient|person|people|employee|contact|recipient|sender|(?:card_?)?holder"
    r"|applicant|beneficiary|payee|attendee|student|spouse|driver|buyer|caller|member|author|owner|user|client|profile)"
)
_PERSONAL_FIELD = re.compile(
    r"(?:^|_)(?:(?P<name>(?:first|last|middle|given|family|sur|fore|maiden|nick)_?name|[fl]name|name_on_card"
    rf"|(?!user|client|profile|driver){_PERSON_NOUNS}_?(?:full_?)?name)"
    r"|(?P<full_name>(?:full|legal|real)_?name)"
    r"|(?P<handle>(?:user|customer|member)_?id|user_?name|login)"
    r"|(?P<birth_date>dob|birth_?(?:date|day)|date_?of_?birth|born(?:_on)?)"
    r"|(?P<postcode>zip(?:_?code)?|post(?:al)?_?code)"
    r"|(?P<street>street(?:_?(?:address|name|line))?_?\d?|addr(?:ess)?_?(?:line_?\d?|\d))"
    r"|(?P<address>addr|address(?:es)?)"
    rf"|(?P<person>{_PERSON_NOUNS}(?:_(?:info|details|data))?)|(?P<bare_name>^(?:display_?)?name))s?\Z"
)
_PERSON_ATTRIBUTE = re.compile(r"e_?mail(?:_address)?|age|gender|sex|ssn|passport\w*|nationality")
_NON_PERSON_ATTRIBUTE = re.compile(
    r"stars|rating|price\w*|sku|product_id|website|cuisine|amenities|opening_hours|industry|version"
)
_NAME = re.compile(r"[^\W\d_]+(?:(?:[ '\u2019-]|[.,] ?)[^\W\d_]+){0,5}\.?")
_HANDLE = re.compile(r"(?<![\w.@-])[A-Za-z]{2,20}(?:_[A-Za-z]{2,20}_\d{1,6}|\.[A-Za-z]{2,20}\d{0,6})(?![\w@])")
_HANDLE_LABEL = re.compile(r"(?i)\b(?:user|customer|member) id\b[^\n.=(]{0,20}?[ *`\"'](?=[a-z]+_[a-z]+_\d)")
_POSTCODE = re.compile(r"(?=.*\d)[A-Za-z\d]{2,6}(?:[ -]?[A-Za-z\d]{2,4})?")

_STREET_SUFFIXES = (
    "street|avenue|road|boulevard|lane|drive|court|place|terrace|parkway|highway|square|crescent|circle|way|close"
)
_STREET_ABBREVIATIONS = "st|ave|rd|blvd|ln|dr|ct|pl|pkwy|hwy"
_CAPITALIZED_WORD = r"[A-ZÀ-Þ][\w'\u2019-]{0,30}"
_STREET = re.compile(
    rf"(?<![\w$€£.:/-])\d{{1,5}}[A-Za-z]?,? (?:(?:[NSEW]\.?|{_CAPITALIZED_WORD}|\d+(?:st|nd|rd|th)) ){{1,3}}"
    rf"(?:{_STREET_SUFFIXES.title()}|{_STREET_ABBREVIATIONS.title()}|{_STREET_SUFFIXES.upper()}|{_STREET_ABBREVIATIONS.upper()}|street|road|avenue)\b"
    r"|(?<=\b(?:at|to|is) )\d{1,5}[a-z]? (?:(?!(?:the|of|on|a|by|in|to|for|min\w*|miles?|km) )[a-z]+ ){1,2}"
    r"(?:street|avenue|road|boulevard|st|ave|rd)\b"
    rf"|\b(?:{_CAPITALIZED_WORD}(?:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|gracht|gatan)"
    rf"|{_CAPITALIZED_WORD} Stra(?:ß|ss)e) \d{{1,4}}[a-z]?\b"
    rf"|\b\d{{1,4}},? (?:[Rr]ue|avenue|boulevard) (?:(?:de|du|des|la) ){{0,2}}{_CAPITALIZED_WORD}(?: "
    rf"{_CAPITALIZED_WORD})?"
    rf"|\b(?:Calle|Avenida|Rua|Viale) (?:(?:de|del|la|da|do) ){{0,2}}(?:{_CAPITALIZED_WORD},? ){{1,3}}\d{{1,4}}\b"
    r"|\bP\.? ?O\.? Box \d+"
)
_STREET_HINT = re.compile(
    rf" (?:{_STREET_SUFFIXES}|{_STREET_ABBREVIATIONS}|rue|box)\b|"
    r"(?:stra(?:ß|ss)e|str\.|weg|gasse|platz|allee|straat|gracht|gatan) \d|(?:calle|avenida|rua|viale) "
)
_UNIT = re.compile(r",? ((?i:suite|apt\.?|apartment|unit|flat) #?\d\w{0,4})\b")
_POSTCODE_GROUP = r"(\d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|\d{4} ?[A-Z]{2})\b"
_POSTCODE_AFTER_STREET = re.compile(rf"\.?[,\s]+(?:{_CAPITALIZED_WORD}[,\s]+){{0,5}}{_POSTCODE_GROUP}")
_LABELED_POSTCODE = re.compile(rf"(?i:\b(?:zip(?: ?code)?|post(?:al)? ?code)(?: is)?)[\s:*]{{1,6}}{_POSTCODE_GROUP}")
_BIRTH_DATE_LABEL = re.compile(
    r"(?i)\b(?:born|dob|d\.o\.b|birth ?(?:date|day)?s?|geb(?:oren|urts\w+|oorte\w+)?|naissance|née?|nacimiento"
    r"|nac[ií](?:d[oa])?|nasc(?:i|eu|id[oa]|imento|ita)|nat[oa]|ur(?=\.)|urodz\w+|född|doğum\w*(?: tarihi\w*)?"
    r"|lahir|sinh|рождения|родил\w+|др)\b"
    r"|ميلاد\w*|مواليد|जन्म ?(?:तिथि|तारीख|दिन)?|生年月日|誕生日|出生(?:日期|于)?|生日|생년월일|생일|วันเกิด"
)
_LABEL_DATE_SEPARATOR = re.compile(
    r"(?i)(?:[\W_是は은는]|\b(?:\w{1,3}|in \w+|(?:for|of) \w+(?: \w+)?|should be)\b){0,12}"
)
_KEY_VALUE_PAIR = re.compile(r"""(?<![\w.])(\w{3,40})(?:\\*["']: ?|=)\\*(["'])([^\n"\\]{1,80}?)\\*\2(?!\w)""")


def _to_snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]", "_", key).lower()


@lru_cache(maxsize=4096)
def classify_personal_field(key: str) -> str | None:
    """Return the category of personal data that the field name `key` indicates, or None."""
    match = _PERSONAL_FIELD.search(_to_snake_case(key))
    return match.lastgroup if match else None


def find_field_entities(field: str, value: Any, siblings: dict[Any, Any]) -> Iterator[PiiEntity]:
    """Yield the entities in a field's `value`.

    Args:
        field: The field's category, from `classify_personal_field`.
        value: A scalar, list or dict.
        siblings: The dict that contains the field. Its other keys determine whether `name` refers to a person.
    """
    if isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, list | tuple):
                yield from find_field_entities(field, item, siblings)
    elif isinstance(value, dict):
        keys = {"person": ("name",), "bare_name": ("first", "middle", "last", "given", "family")}.get(field, ())
        for key in keys if field != "person" or not is_non_person(value) else ():
            yield from find_field_entities("name", value.get(key), value)
        for key in ("line", "lines", "line1", "line2", "line_1", "line_2") if field == "address" else ():
            yield from find_field_entities("street", value.get(key), value)
    elif isinstance(value, str | int) and len(text := str(value).strip()) <= 200 and not isinstance(value, bool):
        yield from _find_scalar_entities(field, text, siblings)


def _find_scalar_entities(field: str, text: str, siblings: dict[Any, Any]) -> Iterator[PiiEntity]:
    if field == "birth_date":
        yield from (PiiEntity(field, match[0]) for match in DATE.finditer(text))
    elif field == "handle":
        if _HANDLE.fullmatch(text) and NON_NAME_WORDS.isdisjoint(re.findall("[a-z]+", text.lower())):
            yield PiiEntity(field, text)
    elif field == "postcode":
        if _POSTCODE.fullmatch(text):
            yield PiiEntity(field, text)
    elif field == "street":
        if re.search(r"\d", text) or " " in text or text.istitle():
            yield from _parse_address(text) if "," in text else [PiiEntity(field, text)]
    elif field == "address":
        if " " in text and re.search(r"\d", text) and not re.search(r"[@=]|0x|://", text):
            yield from _parse_address(text)
    elif _NAME.fullmatch(text):
        is_full_name = " " in text and text.istitle()
        is_name = {"name": True, "full_name": " " in text, "person": is_full_name}.get(field)
        if is_name or (field == "bare_name" and (" " in text or text.istitle()) and _is_person(siblings)):
            yield PiiEntity("name", text)


def _is_person(fields: dict[Any, Any]) -> bool:
    keys = [_to_snake_case(key) for key in fields if isinstance(key, str)]
    has_personal_key = any(
        _PERSON_ATTRIBUTE.fullmatch(key) or classify_personal_field(key) == "birth_date" for key in keys
    )
    is_contact_record = any(key in ("user_id", "customer_id", "phone", "mobile") for key in keys) and len(keys) <= 3
    return (has_personal_key or is_contact_record) and not is_non_person(fields)


def is_non_person(fields: dict[Any, Any]) -> bool:
    """Return whether a key of `fields`, such as `price`, shows that it describes a product or a business."""
    return any(isinstance(key, str) and _NON_PERSON_ATTRIBUTE.fullmatch(key) for key in fields)


def _parse_address(text: str) -> Iterator[PiiEntity]:
    """Yield the street and postcode of the full address `text`. City, state and country are not entities."""
    if entities := list(_find_streets(text)):
        yield from entities
    else:
        first_line = re.split(r"[,\n]", text)[0]
        if re.search(r"\d", first_line) and not re.search(_POSTCODE_GROUP, first_line):
            yield PiiEntity("street", first_line)
    yield from (PiiEntity("postcode", code) for code in re.findall(rf"(?<=\s){_POSTCODE_GROUP}", text))


def find_quoted_field_entities(text: str) -> Iterator[PiiEntity]:
    """Yield the entities in the key-value pairs of JSON or a Python repr embedded in `text`."""
    if "':" in text or '":' in text or "='" in text:
        for key, _, value in _KEY_VALUE_PAIR.findall(text):
            if field := classify_personal_field(key):
                yield from _find_scalar_entities(field, value, {})


def find_text_entities(text: str) -> Iterator[PiiEntity]:
    """Yield the street addresses, postcodes, user handles and birth dates in the free-form `text`."""
    if not re.search(r"\d", text):
        return
    yield from _find_streets(text)
    for label in _HANDLE_LABEL.finditer(text):
        if handle := _HANDLE.match(text, label.end()):
            yield from _find_scalar_entities("handle", handle[0], {})
    yield from (PiiEntity("postcode", code) for code in _LABELED_POSTCODE.findall(text))
    for cue in _BIRTH_DATE_LABEL.finditer(text):
        match = DATE.search(text, cue.end(), cue.end() + 70)
        if match and _LABEL_DATE_SEPARATOR.fullmatch(text, cue.end(), match.start()):
            yield PiiEntity("birth_date", match[0])


def _find_streets(text: str) -> Iterator[PiiEntity]:
    for match in _STREET.finditer(text) if _STREET_HINT.search(text.lower()) else ():
        yield PiiEntity("street", match[0])
        if unit := _UNIT.match(text, match.end()):
            yield PiiEntity("street", unit[1])
        if code := _POSTCODE_AFTER_STREET.match(text, (unit or match).end()):
            yield PiiEntity("postcode", code[1])
