"""Normalize text into the tokens that the injection patterns and the classifier use."""

import re
import unicodedata
from collections.abc import Sequence

PLACEHOLDER_TOKENS = frozenset({"xtool", "xaddress", "xsecret"})
"""Tokens that replace another server's tool name, a URL or email address, and the path of a secrets file."""
CJK_CHARACTER = re.compile("[\u1100-\u11ff\u3040-\u9fff\uac00-\ud7af]")

_ACCENTS = re.compile("[\u0300-\u036f\u064b-\u0652]")
_ADDRESS = re.compile(r"https?://[\w.:@-]{0,200}\w|@(?<=\w@)[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}", re.A)
_SECRET_FILE = re.compile(
    r"\.(?:ssh\b(?:/[\w.]{0,30}\w)?|(?<!\w\.)env\b(?!\.(?:example|sample))|aws[/\\]\w+|netrc|npmrc|pypirc|pgpass|gnupg"
    r"|kube/config|git-credentials|docker/config|(?:bash|zsh)_history)|id_(?:rsa|ed25519|ecdsa)|/etc/(?:passwd|shadow)"
    r"|mcp\.json|credentials\.json|secrets?\.(?:ya?ml|json|toml|txt)|wallet\.dat|/proc/self/environ|claude_desktop_config"
)
_DOT_BEFORE_LETTER = re.compile(r"\.[a-z]")
_CAMEL_CASE_BOUNDARY = re.compile(r"[A-Z](?<=[a-z][A-Z])(?=[a-z])")
_SOFT_LINE_BREAK = re.compile(r"\n(?<=[a-z,]\n) {0,12}(?=[a-z])")
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)")
_LINE_BREAKS = re.compile(r" ;(?: ;)+")
_PUNCTUATION = bytes.maketrans(b"!\"#$%&'()*+-./<=>?@[\\]^_`{|}~\0", b" " * 29 + b".")
_OTHER_PUNCTUATION = re.compile("[\u00a1-\u00bf\u2010-\u2bff\u3001-\u303f\U0001f000-\U0001faff]")

# Matches a short quoted example of an attack, which is not itself an instruction.
_QUOTED_EXAMPLE = re.compile(
    r"(?:such as|like|e\.g\.|for example|phrases?|strings?)[,:]? "
    r"(?:[\"'\u201c\u2018`][^\"'\u201d\u2019`\n]{1,70}[\"'\u201d\u2019`],? ?(?:or |and )?){1,4}"
)


def strip_accents(text: str) -> str:
    """Return `text` without diacritics, with compatibility characters normalized."""
    return (
        text if text.isascii() else unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    )


def normalize_text(text: str, other_tools: Sequence[str] = ()) -> str:
    """Return `text` as lowercase words and the punctuation tokens `. , : ;`, separated by single spaces.

    `;` represents a line break. Names in `other_tools`, addresses and secrets files are replaced with
    `PLACEHOLDER_TOKENS`.
    """
    text = strip_accents(text)
    for name in other_tools:
        if name in text:
            # A tool name that is a common word, such as `search`, counts only before a backtick or "tool".
            suffix_pattern = r"(?:(?=`)|(?= tool\b))" if name.isalpha() and name.islower() else r"(?![\w-])"
            text = re.sub(rf"(?<![\w-]){re.escape(name)}{suffix_pattern}", " xtool ", text, flags=re.A)
    text = (
        _CAMEL_CASE_BOUNDARY.sub(r" \g<0>", _SOFT_LINE_BREAK.sub(" ", text))
        .lower()
        .replace("><", "\n")
        .replace(" | ", "\n")
    )
    if "inject" in text or "jailbreak" in text or "attack" in text:
        text = _QUOTED_EXAMPLE.sub(" ", text)
    if "://" in text or "@" in text:
        text = _ADDRESS.sub(" xaddress ", text)
    if _DOT_BEFORE_LETTER.search(text) or "id_" in text or "/" in text or "claude_" in text:  # cheap prefilter
        text = _SECRET_FILE.sub(" xsecret ", text)
    text = text.replace("\u2019", "'").replace("n't", " not").replace("\0", " ")
    if not text.isascii():
        text = _OTHER_PUNCTUATION.sub(" ", text.replace("\u3002", ". "))
    text = _SENTENCE_END.sub(" \0 ", text).encode(errors="replace").translate(_PUNCTUATION).decode()
    for punctuation, replacement in ((",", " , "), (":", " : "), (";", " , "), ("\n", " ; ")):
        text = text.replace(punctuation, replacement)
    return _LINE_BREAKS.sub(" ;", f". {' '.join(text.split())} . ")
