"""The generator and pattern of each type of placeholder."""

import re
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

from curation.traces.placeholders.checksums import (
    compute_cpf_digits,
    compute_dni_letter,
    compute_iban_digits,
    compute_luhn_digit,
    compute_resident_id_digit,
)

AREA_CODES = ("202", "212", "213", "303", "305", "312", "404", "415", "503", "512", "602", "617", "702", "713", "808")
DOCUMENTATION_NETWORKS = ("192.0.2", "198.51.100", "203.0.113")


class Placeholder(NamedTuple):
    """A placeholder format: `generate` returns the n-th placeholder, from 1, and the regex `pattern` matches them."""

    kind: str  # the key in `AgentRun.redactions`
    generate: Callable[[int], str]
    pattern: str


def _generate_phone(number: int) -> str:
    # Lines 555-0100 to 555-0199 are reserved for fiction, so use them in every area code before any other line.
    block, line = divmod(number, 100)
    cycle, area_index = divmod(block, len(AREA_CODES))
    return f"+1{AREA_CODES[area_index]}555{(cycle + 1) % 100:02d}{line:02d}"


def _generate_ipv4(number: int) -> str:
    network, host = divmod(number - 1, 254)
    return f"{DOCUMENTATION_NETWORKS[network]}.{host + 1}" if network < 3 else str(IPv4Address("240.0.0.0") + number)


def _create_checksum_generator(template: str, compute_checksum: Callable[[str], str]) -> Callable[[int], str]:
    return lambda number: (body := template.format(number)) + compute_checksum(body)


def _generate_iban(number: int) -> str:
    account = f"WEST123456{number:08d}"
    return f"GB{compute_iban_digits('GB', account)}{account}"


def _generate_cpf(number: int) -> str:
    body = f"999{number:06d}"
    return f"999.{body[3:6]}.{body[6:]}-{compute_cpf_digits(body)}"


PLACEHOLDERS = {
    "email": Placeholder("email", "user{}@example.com".format, r"user\d+(?:@|%40)example\.com"),
    "phone": Placeholder("phone", _generate_phone, rf"(?:\+|%2B)1(?:{'|'.join(AREA_CODES)})555\d{{4}}"),
    "card": Placeholder("card", _create_checksum_generator("424242420{:06d}", compute_luhn_digit), r"424242420\d{7}"),
    "iban": Placeholder("iban", _generate_iban, r"GB\d\dWEST123456\d{8}"),
    "ssn": Placeholder("national_id", lambda n: f"899-{99 - n // 9999 % 99:02d}-{n % 9999 + 1:04d}", r"899-\d\d-\d{4}"),
    "nino": Placeholder("national_id", "ZY{:06d}A".format, r"ZY\d{6}A"),
    "dni": Placeholder(
        "national_id", _create_checksum_generator("999{:05d}", compute_dni_letter), r"\b999\d{5}[A-Z]\b"
    ),
    "cpf": Placeholder("national_id", _generate_cpf, r"999\.\d{3}\.\d{3}-\d\d"),
    "resident_id": Placeholder(
        "national_id",
        lambda n: (body := f"110101{1900 + n // 1000}0101{n % 1000:03d}") + compute_resident_id_digit(body),
        r"11010119\d\d0101\d{3}[\dX]",
    ),
    "other_id": Placeholder("national_id", "X99{:06d}".format, r"\bX99\d{6}\b"),
    "ipv4": Placeholder(
        "ip_address", _generate_ipv4, r"\b(?:192\.0\.2|198\.51\.100|203\.0\.113|240\.\d{1,3}\.\d{1,3})\.\d{1,3}"
    ),
    "ipv6": Placeholder("ip_address", lambda n: str(IPv6Address("2001:db8::") + n), r"2001:db8::[\da-f]{1,4}"),
    "secret": Placeholder("api_key", "redacted-secret-{}".format, r"redacted-secret-\d+"),
}

_FALLBACK_BIRTH_YEAR = 1911  # every date in it is a placeholder; format 1 used no others
# The days are above 12, so that they cannot be parsed as months.
_BIRTH_MONTHS, _BIRTH_DAYS = (1, 7), (13, 14)
POSTCODE_PLACEHOLDER = re.compile(r"\b(?:00+\d{1,2}(?:-0000)?|ZZ\d+ 9ZZ)\b")
_SYLLABLES = ("al", "bo", "cy", "di", "ed", "flo", "gus", "hal", "ida", "jo", "kit", "lu", "mo", "ned", "oz", "pip")


def generate_name_placeholder(number: int) -> str:
    """Return the placeholder name word with the 1-based `number`: Alsample, Bosample and so on."""
    word = "sample"
    while number:
        number, syllable = divmod(number - 1, len(_SYLLABLES))
        word = _SYLLABLES[syllable] + word
    return word.title()


def is_placeholder_birth_date(day: date) -> bool:
    """Return whether `day` is one of the dates that replace birth dates."""
    return day.year == _FALLBACK_BIRTH_YEAR or (day.month in _BIRTH_MONTHS and day.day in _BIRTH_DAYS)


def iter_birth_date_placeholders(birth_date: date, reference_date: date | None = None) -> Iterator[str]:
    """Yield the placeholders for `birth_date` in ISO format, starting with those that best preserve the age.

    Args:
        birth_date: The original date.
        reference_date: The date on which the age in years must be equal. If None, earlier dates are preferred, so that
            a placeholder is not in the future.
    """

    def compute_age(day: date) -> int:
        today = reference_date or birth_date
        return today.year - day.year - ((today.month, today.day) < (day.month, day.day))

    def compute_distance(day: date) -> tuple[int, int, int]:
        age_difference = abs(compute_age(day) - compute_age(birth_date)) if reference_date else 0
        return day > (reference_date or birth_date), age_difference, abs((day.replace(day=13) - birth_date).days)

    years = range(birth_date.year - 2, birth_date.year + 2)
    candidates = (date(year, month, day) for year in years for month in _BIRTH_MONTHS for day in _BIRTH_DAYS)
    if birth_date.year != _FALLBACK_BIRTH_YEAR:
        yield from map(str, sorted(candidates, key=compute_distance))
    yield from (str(date(_FALLBACK_BIRTH_YEAR, 1, 1) + timedelta((offset + 12) % 365)) for offset in range(365))


def get_postcode_generator(postcode: str) -> Callable[[int], str]:
    """Return the generator of placeholders that have the format of `postcode`."""
    if re.fullmatch(r"\d{5}-\d{4}", postcode):
        return "{:05d}-0000".format
    return f"{{:0{max(4, len(postcode))}d}}".format if postcode.replace("-", "").isdigit() else "ZZ{} 9ZZ".format


ENTITY_PLACEHOLDERS = {
    "name": Placeholder("name", generate_name_placeholder, rf"(?i:(?:{'|'.join(_SYLLABLES)}){{1,4}}sample)"),
    "street": Placeholder("address", "{} Example Street".format, r"\b\d+ Example Street"),
    "unit": Placeholder("address", "Example Unit {}".format, r"Example Unit \d+"),
    "custom": Placeholder("custom", "redacted-value-{}".format, r"redacted-value-\d+"),
}
