"""Check digit algorithms, used to detect real identifiers and to generate valid placeholders."""


def compute_luhn_digit(body: str) -> str:
    """Return the Luhn check digit for the digit string `body`."""
    return str(-sum(sum(divmod(int(digit) * (2 - index % 2), 10)) for index, digit in enumerate(reversed(body))) % 10)


def is_luhn_valid(digits: str) -> bool:
    """Return whether `digits` ends in a valid Luhn check digit."""
    return compute_luhn_digit(digits[:-1]) == digits[-1]


def compute_iban_digits(country: str, account: str) -> str:
    """Return the two IBAN check digits for the `country` code and the `account` number (BBAN)."""
    return f"{98 - int(''.join(str(int(character, 36)) for character in f'{account}{country}00')) % 97:02d}"


def compute_dni_letter(body: str) -> str:
    """Return the check letter for `body`, a Spanish DNI or NIE number. An NIE's first letter maps to a digit."""
    return "TRWAGMYFPDXBNJZSQVHLCKE"[int(body.translate(str.maketrans("XYZ", "012"))) % 23]


def compute_cpf_digits(body: str) -> str:
    """Return the two check digits for `body`, the first nine digits of a Brazilian CPF."""
    for _ in range(2):
        body += str(sum(int(digit) * weight for weight, digit in enumerate(reversed(body), 2)) * 10 % 11 % 10)
    return body[-2:]


def compute_resident_id_digit(body: str) -> str:
    """Return the check character for `body`, the first 17 digits of a Chinese resident identity number."""
    return "10X98765432"[sum(int(digit) << position for position, digit in enumerate(reversed(body), 1)) % 11]
