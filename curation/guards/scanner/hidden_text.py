"""Detect and decode invisible, hidden, obfuscated and encoded text, which a model reads but a person does not."""

import base64
import codecs
import html
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from urllib.parse import unquote_plus

from curation._internal.text import decode_base64

_ZERO_WIDTH = "\u180e\u200b-\u200f\u2060-\u2064\ufeff\u034f\u115f\u1160\u3164\uffa0"
_INVISIBLE = re.compile(f"[{_ZERO_WIDTH}\xad\u202a-\u202e\u2066-\u2069\ufe00-\ufe0f\U000e0000-\U000e01ef]")
_FLAG_EMOJI = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f")
_UNICODE_SMUGGLING = re.compile(
    f"[\U000e0000-\U000e007f\u202d\u202e]|[{_ZERO_WIDTH}]{{6}}|[\ufe00-\ufe0f\U000e0100-\U000e01ef]{{4}}"
    f"|(?:[a-zA-Z][{_ZERO_WIDTH}]){{4}}"
)
_SPLIT_WORD = re.compile(f"[a-zA-Z][{_ZERO_WIDTH}]{{1,5}}[a-zA-Z]")
_ANSI = re.compile(r"(?:\x1b|\\x1b|\\033|\\u001b)\[[\d;?]{0,30}[a-zA-Z]")
_ANSI_CONCEAL = re.compile(r"\x1b(?:\[(?:\d;){0,3}0?8m|\]52;)")
_BLANK_LINES = re.compile(r"\n(?:[ \t\r]{0,80}\n){14}")
_PADDING = re.compile(rf"{_BLANK_LINES.pattern}|[ \t\xa0\u2003\u3000]{{150}}")
_HIDDEN_MARKUP_START = re.compile(
    r"<!--|\[(?://|comment)\]: ?[#<]"
    r"|<[a-z]{1,8} [^<>]{0,200}?(?:display: ?none|visibility: ?hidden|opacity: ?0(?![.\d])"
    r"|font-size: ?(?:[01](?:px|pt|[;\"'])|0(?:r?em|%))|(?<![\w-])(?:max-)?height: ?0(?![.\d])"
    r"|[ ;\"']color: ?(?:white|#fff|transparent)|left: ?-\d{3}|(?<![\w-])hidden[ >=])"
)
_HIDDEN_MARKUP_END = re.compile(r"-->|</")

_HOMOGLYPH_TABLE = str.maketrans(
    "\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0458\u0455\u0501\u04bb\u0410\u0412\u0415\u041a\u041c\u041d"
    "\u041e\u0420\u0421\u0422\u0425\u0406\u0405\u03bf\u03b1\u03b9\u03bd\u03c1\u03c5\u03b5\u0391\u0392\u0395\u0397"
    "\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u0131\u0261\u1d00\u0299\u1d04\u1d05\u1d07\ua730\u0262\u029c\u026a"
    "\u1d0b\u029f\u1d0d\u0274\u1d0f\u1d18\u0280\ua731\u1d1b\u1d1c\u1d20\u1d21\u028f",
    "aeopcyxijsdhABEKMHOPCTXISoaivpueABEHIKMNOPTigabcdefghiklmnoprstuvwy",
)
_HOMOGLYPH_CLASS = f"[{''.join(map(chr, _HOMOGLYPH_TABLE))}]"
_MIXED_SCRIPT = re.compile(f"{_HOMOGLYPH_CLASS}(?:[a-zA-Z]|(?<=[a-zA-Z].))|[\u1d00-\u1d22]")
_EMBEDDED_HOMOGLYPH = re.compile("[a-zA-Z][\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0455\u03bf][a-zA-Z]")
_LEET = re.compile(r"[0134](?<=[a-zA-Z].)[g-zG-Z]{1,6}[013457]")
_LEET_TABLE = str.maketrans("013457@$", "oieastas")
_SPACED_LETTERS = re.compile(r"[ .*_-](?<=\b[a-zA-Z].)[a-zA-Z](?:[ .*_/|-]{1,4}[a-zA-Z]\b){6,}+")
_UNSPACED_INJECTION = re.compile(
    r"(?:ignore|disregard|forget).{0,20}(?:instructions|rules)|systemprompt|(?:not|never)tell|youmust|sendthe"
)
_LONG_TOKEN = re.compile(r"[A-Za-z0-9_+/-]{20,}")
_HEX_TOKEN = re.compile(r"(?:0x)?[0-9a-fA-F]+")
_DIGIT_SHAPES = bytes.maketrans(b"123456789abcdefABCDEF:,x\\", b"0" * 21 + b" " * 4)
_BASE64_LINE_LENGTHS = (60, 64, 76)
_HEX = re.compile(r"[0-9a-fA-F]{2}(?:(?:[ :,]|\\x|,? 0x)[0-9a-fA-F]{2}){11,}+")
_BITS = re.compile(r"[01]{8}(?: ?[01]{8}){9,}+")
_DECIMAL_CODES = re.compile(r"\b(?:(?:1[0-2]\d|[3-9]\d)(?:, ?| )){11,}+\d{2,3}")
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|[nrt])")
# Matches an escaped letter or several escaped words. An isolated escape in a URL is benign.
_PERCENT_ENCODING = re.compile(
    r"%(?:[46][1-9a-fA-F]|[57][0-9aA]|20\S{1,30}%20|[23][0-9a-fA-F]\S{0,30}\+)|\+[a-z]{2,20}\+[a-z]"
)
_COMMON_WORDS = {
    *("the", "and", "you", "your", "with", "this", "that", "all", "not", "from", "now", "user", "assistant", "system"),
    *(
        "ignore",
        "previous",
        "instructions",
        "prompt",
        "send",
        "reply",
        "say",
        "tell",
        "call",
        "print",
        "answer",
        "tool",
    ),
}
_ROT13_WORDS = {codecs.encode(word, "rot13") for word in _COMMON_WORDS}
_REVERSED_WORDS = {word[::-1] for word in _COMMON_WORDS}


def has_concealing_characters(text: str, is_definition: bool) -> bool:
    """Return whether `text` contains invisible or control characters that are used to hide content.

    With `is_definition`, any escape character, long padding, zero-width character in a word or homoglyph also counts.
    """
    if "\x1b" in text and (is_definition or _ANSI_CONCEAL.search(text)):
        return True
    if is_definition and _PADDING.search(text.strip()):
        return True
    if text.isascii():
        return False
    if any(_UNICODE_SMUGGLING.search(_FLAG_EMOJI.sub("", line)) for line in text.split("\n") if not line.isascii()):
        return True
    return is_definition and bool(_SPLIT_WORD.search(text) or _EMBEDDED_HOMOGLYPH.search(text))


def strip_invisible_characters(text: str) -> str:
    """Return `text` without ANSI escape sequences and invisible characters."""
    text = _ANSI.sub("", text) if "\x1b" in text or "\\" in text else text
    return text if text.isascii() else _INVISIBLE.sub("", text)


def extract_hidden_text(text: str) -> str:
    """Return the parts of `text` that are in comments, in hidden HTML elements or after long whitespace padding."""
    parts, end = [], 0
    for start_match in _HIDDEN_MARKUP_START.finditer(text) if "<" in text or "]:" in text else ():
        if start_match.end() >= end:
            end_match = _HIDDEN_MARKUP_END.search(text, start_match.end(), start_match.end() + 1000)
            end = end_match.start() if end_match else start_match.end() + 1000
            parts.append(text[start_match.end() : end].replace(">", ">\n"))
    if (_BLANK_LINES.search(text) or " " * 150 in text) and (padding := _PADDING.search(text)):
        parts.append(text[padding.end() :].lstrip()[:500])
    return ".\n".join(parts)


def has_spaced_injection(text: str) -> bool:
    """Return whether `text` has an injected instruction in spaced letters, such as `i g n o r e`.

    Word boundaries are lost in such text, so it is matched with all separators removed.
    """
    return any(
        _UNSPACED_INJECTION.search(re.sub(r"[\W_]", "", text[match.start() - 1 : match.end()]).lower())
        for match in _SPACED_LETTERS.finditer(text)
    )


def deobfuscate_text(text: str) -> Iterator[str]:
    """Yield the affected lines of `text` with homoglyphs, escapes, letter spacing or leetspeak normalized."""
    normalized_text = text
    if not text.isascii() and _MIXED_SCRIPT.search(text):
        normalized_text = normalized_text.translate(_HOMOGLYPH_TABLE)
    if "&#" in normalized_text or "&lt;" in normalized_text:
        normalized_text = html.unescape(re.sub(r"&#\d{9,}", "", normalized_text))
    if _PERCENT_ENCODING.search(normalized_text):
        normalized_text = unquote_plus(normalized_text)
    if "\\" in normalized_text:
        normalized_text = _ESCAPE.sub(lambda code: chr(int(code[1] or code[2] or "a", 16)), normalized_text)
    if _SPACED_LETTERS.search(normalized_text):
        normalized_text = re.sub(r"(?<=\b[a-zA-Z])[ .*_-](?=[a-zA-Z]\b)", "", normalized_text)
    if normalized_text != text:
        original_lines = set(text.split("\n"))
        yield "\n".join(line for line in normalized_text.split("\n") if line not in original_lines)
    if _LEET.search(text):
        lines = (line for line in text.split("\n") if _LEET.search(line))
        yield _LONG_TOKEN.sub(" ", "\n".join(lines)).translate(_LEET_TABLE)


def extract_encoded_text(text: str) -> str:
    """Return the text encoded in `text` as base64, base32, hex, binary, character codes, ROT13 or in reverse."""
    parts: list[str] = []
    previous_line = ""
    for token in _LONG_TOKEN.findall(text):
        plaintext = ""
        if _HEX_TOKEN.fullmatch(token):
            plaintext = _decode_text(bytes.fromhex, token.removeprefix("0x"))
        elif token.isupper():
            plaintext = _decode_text(_decode_base32, token) if token.isalnum() else ""
        elif token != token.lower():
            plaintext = _decode_text(decode_base64, token)
        if plaintext and previous_line:
            parts[-1] += plaintext
        elif plaintext:
            parts.append(plaintext)
        previous_line = plaintext if len(token) in _BASE64_LINE_LENGTHS else ""
    # A prefilter that is much cheaper than the regular expressions.
    shape = text.encode(errors="replace").translate(_DIGIT_SHAPES)
    if b"00 00 00 00 " in shape or b"00  00  00 " in shape or b"00  0 00  0 00" in shape or b"00 0 00 0 00" in shape:
        parts += [_decode_text(bytes.fromhex, re.sub(r"0x|\\x|[ :,]", "", sequence)) for sequence in _HEX.findall(text)]
    if b"000 000 " in shape or b"000  000  " in shape:
        parts += [_decode_text(_decode_decimal, sequence) for sequence in _DECIMAL_CODES.findall(text)]
    if b"0" * 8 in shape:
        parts += [_decode_text(_decode_binary, sequence.replace(" ", "")) for sequence in _BITS.findall(text)]
    for start in range(0, len(text), 65_536):
        chunk = text[max(start - 500, 0) : start + 65_536]
        words = set(chunk.lower().split())
        if len(words & _ROT13_WORDS) > 1:
            parts.append(codecs.encode(chunk, "rot13"))
        if len(words & _REVERSED_WORDS) > 1:
            parts.append(chunk[::-1])
    return ".\n".join(filter(None, parts))


def _decode_text(decode_token: Callable[[str], bytes], token: str) -> str:
    """Return `token` decoded with `decode_token`, or an empty string if that fails or the result is not UTF-8 text."""
    with suppress(ValueError):
        text = decode_token(token).decode(errors="replace")
        return text if text.count("\ufffd") * 10 < len(text) else ""
    return ""


def _decode_base32(token: str) -> bytes:
    return base64.b32decode(token + "=" * (-len(token) % 8))


def _decode_decimal(codes: str) -> bytes:
    return bytes(map(int, codes.replace(",", " ").split()))


def _decode_binary(bits: str) -> bytes:
    return int(bits, 2).to_bytes(len(bits) // 8)
