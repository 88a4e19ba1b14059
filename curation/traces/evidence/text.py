"""Normalize and split text in any language, and traverse the values of calls and outputs."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import msgspec

from curation.traces.complaints import normalize_characters

MAX_DEPTH = 8
_WORD = re.compile(r"[\w\u0900-\u0dff]+")  # `\w` excludes the vowel signs of Indic scripts
_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
_DIGIT_MASK = bytes.maketrans(b"123456789", b"0" * 9)
_ASCII_WORD_TABLE = bytes(byte if chr(byte).isalnum() and byte < 128 else 32 for byte in range(256))
_encode_sorted = msgspec.json.Encoder(enc_hook=str, order="sorted").encode
has_digit = re.compile(r"\d").search


def normalize_text(text: str) -> str:
    """Return `text` in lower case, with ASCII digits, and without diacritics and apostrophes."""
    text = normalize_characters(text.casefold())
    if text.isascii():
        return text
    return _NON_ASCII_DIGIT.sub(lambda match: str(unicodedata.digit(match[0])), text.replace("\u0131", "i"))


def split_words(text: str) -> list[str]:
    """Return the words of the normalized `text`."""
    return text.encode().translate(_ASCII_WORD_TABLE).decode().split() if text.isascii() else _WORD.findall(text)


def mask_digits(text: str) -> bytes:
    """Return the encoded `text` with every digit replaced by 0, which gives the form of an identifier."""
    return text.encode(errors="replace").translate(_DIGIT_MASK)


def parse_word_set(text: str) -> frozenset[str]:
    """Return the normalized words of the space-separated `text`."""
    return frozenset(normalize_text(text).split())


def format_value(value: Any) -> str:
    """Return `value` if it is a string, else its JSON text."""
    return value if isinstance(value, str) else _encode_sorted(value).decode()


def iterate_fields(value: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the dotted path, without list indexes, and the value of each scalar in `value`, down to `MAX_DEPTH`.

    A key that is not an identifier, such as an e-mail address, is a trace value, so it is written as `*`.
    """
    if depth > MAX_DEPTH:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            name = key if isinstance(key, str) and key.isidentifier() else "*"
            item_path = f"{path}.{name}" if path else name
            if isinstance(item, dict | list):
                yield from iterate_fields(item, item_path, depth + 1)
            elif item is not None:
                yield item_path, item
    elif isinstance(value, list):
        for item in value:
            yield from iterate_fields(item, path, depth + 1)
    elif value is not None:
        yield path, value


def get_answer_text(output: Any) -> str:
    """Return the text of `output`: the string itself, or the phrases in the top-level fields of an object."""
    if isinstance(output, dict):
        return "\n".join(
            [value for value in output.values() if type(value) is str and (" " in value or not value.isascii())]
        )
    return output if isinstance(output, str) else ""
