"""Detection rules for email addresses, IP addresses, payment cards, IBANs and national ids."""

import re
from collections.abc import Callable
from ipaddress import ip_address

from curation.privacy.detection.rules import (
    Finding,
    MatchCheck,
    create_finding,
    create_rule,
    is_preceded_by,
    normalize_identifier,
)
from curation.traces.placeholders.checksums import (
    compute_cpf_digits,
    compute_dni_letter,
    compute_iban_digits,
    compute_resident_id_digit,
    is_luhn_valid,
)

CARD_NAME = r"(?<![a-z])(?:(?:credit|debit)?card|cc|pan|visa|amex|mastercard)"
SSN_NAME = r"(?<![a-z])(?:ssn|social[ _-]?security)"
ID_NAME = (
    r"(?<![a-z])(?:passport|national[ _-]?(?:id|insurance)|tax[ _-]?id|nino|aadhaa?r|bsn|pesel|personnummer|cpf|dni"
    r"|social[ _-]?insurance|nhs|driver'?s?[ _-]?licen[cs]e)"
)
REFERENCE_NAME = r"order|reservation|booking|invoice|tracking|transaction"
_LABEL_SUFFIX = r"(?:[\W_]{0,4}(?:number|num|no|id|is)){0,2}[\s\"'\\:=.#]{0,8}"
_CARD_LABEL = re.compile(rf"(?i){CARD_NAME}(?![ _-]?id){_LABEL_SUFFIX}\Z")
_IBAN_LABEL = re.compile(rf"(?i)(?:iban|bank account){_LABEL_SUFFIX}\Z")
_REFERENCE_LABEL = re.compile(rf"(?i)(?:{REFERENCE_NAME}){_LABEL_SUFFIX}\Z")
_PAYMENT_CUE = re.compile(r"(?i)\b(?:pay|charge|bill)\b[a-z ]{0,30}\Z")
_VERSION_LABEL = re.compile(r"(?i)(?:version|\bver|\bv|release|build|firmware|section)[\W_]{0,6}\Z")
_PACKAGE_PIN = re.compile(r"(?:[=~<>]=|[a-z]-)\Z")
_ISSUED_CARD = re.compile(r"(?:4\d|5[0-8]|2[2-7]|6\d|35)\d{14}|3[47]\d{13}|3[0689]\d{12}|(?:4\d|6\d)\d{17}")
_FILE_EXTENSIONS = ("png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "json", "service")
_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FO GL NL",
        19: "MK SI",
        20: "AT BA EE KZ LT LU XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "PT",
        26: "IS TR",
        27: "FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HU LB PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU",
        31: "MT SC",
    }.items()
    for country in countries.split()
}


def _check_email(match: re.Match[str]) -> Finding | None:
    address = match[1].lower()
    top_level_domain = address.rpartition(".")[2]
    is_matrix_product = match.string.startswith("(", match.end()) and len(top_level_domain) > 3  # a@b.transpose()
    if address.startswith("git@") or top_level_domain in _FILE_EXTENSIONS or is_matrix_product:
        return None
    return create_finding(match, "email", address)


def _check_ip_address(match: re.Match[str]) -> Finding | None:
    try:
        address = ip_address(match[0])
    except ValueError:
        return None
    if address.version == 4:
        is_version_pin = match[0][1] == "." and is_preceded_by(match, _PACKAGE_PIN)
        is_exempt = (
            match[0].startswith(("0.", "127.", "255.")) or is_version_pin or is_preceded_by(match, _VERSION_LABEL)
        )
    else:  # slices, C++ names and fingerprints parse as addresses too
        groups = [group for group in match[0].split(":") if group]
        is_exempt = (len(groups) < 3 and not match[0].lower().startswith("fe80")) or max(map(len, groups)) < 3
    return None if is_exempt else create_finding(match, f"ipv{address.version}", str(address))


def _check_card(match: re.Match[str]) -> Finding | None:
    digits = normalize_identifier(match[0])
    if _ISSUED_CARD.fullmatch(digits) and is_luhn_valid(digits):
        is_reference = match[0].isdigit() and (len(digits) == 19 or is_preceded_by(match, _REFERENCE_LABEL))
        if not is_reference or is_preceded_by(match, _PAYMENT_CUE):
            return create_finding(match, "card", digits)
    return None


def _check_labeled_card(match: re.Match[str]) -> Finding | None:
    """Accept a labeled card number without a checksum test, because a mistyped number is still private."""
    return (
        create_finding(match, "card", normalize_identifier(match[0]), is_labeled=True)
        if is_preceded_by(match, _CARD_LABEL)
        else None
    )


def _check_iban(match: re.Match[str]) -> Finding | None:
    length = _IBAN_LENGTHS.get(match[0][:2].upper(), 0)
    iban = normalize_identifier(match[0])[:length]
    if not length or len(iban) < length:
        return None
    is_valid = compute_iban_digits(iban[:2], iban[4:]) == iban[2:4]
    if not is_valid and not is_preceded_by(match, _IBAN_LABEL):  # a mistyped IBAN is still private
        return None
    end = (
        match.start() + [position for position, character in enumerate(match[0], 1) if character.isalnum()][length - 1]
    )
    is_inside_hash = match.string[end : end + 1].isalnum() and re.fullmatch(r"[a-z]\w+|[\dA-F]+", match[0])
    return None if is_inside_hash else Finding(match.start(), end, "iban", iban, is_labeled=not is_valid)


def _create_id_check(type: str, is_valid: Callable[[str], bool] = bool, *, is_labeled: bool = False) -> MatchCheck:
    def check_match(match: re.Match[str]) -> Finding | None:
        value = normalize_identifier(match[match.lastindex or 0])
        if is_valid(value) and not is_preceded_by(match, _REFERENCE_LABEL):
            return create_finding(match, type, value, is_labeled=is_labeled)
        return None

    return check_match


_LETTERS = r"A-Za-z\xc0-\u052f"  # Latin, Greek and Cyrillic
_LOCAL_PART_CHARACTERS = rf"{_LETTERS}\d_.+-"
EMAIL_RULE = create_rule(
    rf"(?<![{_LOCAL_PART_CHARACTERS}])[.+-]*+((?:[{_LOCAL_PART_CHARACTERS}]{{0,32}}(?<![A-Za-z])[OoDd]')?[{_LOCAL_PART_CHARACTERS}]++"
    rf"@(?:[{_LETTERS}\d-]++\.){{1,8}}[{_LETTERS}]{{2,24}})",
    _check_email,
    "@",
)
IPV4_RULE = create_rule(r"(?<!\w)(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)", _check_ip_address)
IPV6_RULE = create_rule(
    r"(?i)(?<!\w)(?:[\da-f]{1,4}::?){1,7}[\da-f]{1,4}(?:(?:\.\d{1,3}){3}|::)?(?!\w)", _check_ip_address, ":"
)
IBAN_RULE = create_rule(r"(?<![A-Za-z\d])[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z\d]){11,30}", _check_iban)
GROUPED_CARD_RULES = (
    create_rule(
        r"(?<!\d)\d{4}(?:[ -]\d{4}){3}[ -]\d{3}(?!\d)", lambda match: _check_card(match) if match[0][0] == "6" else None
    ),
    create_rule(r"[2-6]\d{3}(?:(?:[ .+-]{1,3}\d{4}){3}|[ .-]\d{6}[ .-]\d{4,5})", _check_card),
)
CARD_RULES = (
    create_rule(r"(?<!\w)(?<!\d\.)\d{14,19}(?!\w|\.\d)", _check_card),
    create_rule(r"(?<!\w)(?:\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5}|\d{13,19})(?!\w)", _check_labeled_card),
)
NATIONAL_ID_RULES = (
    create_rule(r"(?<!\w)(?<!\w-)\d{3}-\d\d-\d{4}(?!-?\d)", _create_id_check("ssn"), "-"),
    create_rule(
        rf"(?i){SSN_NAME}{_LABEL_SUFFIX}(\d{{3}}[ .]?\d\d[ .]?\d{{4}})\b",
        _create_id_check("ssn", is_labeled=True),
        "ssn",
        "social",
    ),
    create_rule(r"\b[A-CEGHJ-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]\b", _create_id_check("nino")),
    create_rule(
        r"(?<![\w.-])[\dXYZ]\d{7}-?[A-Z]\b",
        _create_id_check("dni", lambda value: compute_dni_letter(value[:-1]) == value[-1]),
    ),
    create_rule(
        r"\b\d{3}\.\d{3}\.\d{3}-\d\d\b",
        _create_id_check("cpf", lambda value: compute_cpf_digits(value[:9]) == value[9:]),
        "-",
    ),
    create_rule(
        r"(?<![\w.])[1-8]\d{5}(?:19|20)\d\d(?:0\d|1[0-2])[0-3]\d{4}[\dXx]\b",
        _create_id_check("resident_id", lambda value: compute_resident_id_digit(value[:-1]) == value[-1]),
    ),
    create_rule(
        r"\b[A-Z]{6}\d\d[A-EHLMPRST][0-7]\d[A-Z]\d{3}[A-Z]\b", _create_id_check("other_id")
    ),  # Italian codice fiscale
    create_rule(
        rf"(?i:{ID_NAME}{_LABEL_SUFFIX})\b([A-Z]{{0,5}}\d(?:[ .-]?\d|[A-Z]){{5,17}})\b",
        _create_id_check("other_id", is_labeled=True),
        *("passport", "national", "tax", "nino", "aadha", "bsn", "pesel", "personn", "cpf", "dni", "social", "nhs"),
        "driver",
    ),
)
