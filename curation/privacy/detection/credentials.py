"""Rules for API keys, tokens and passwords."""

import re

from curation.privacy.detection.rules import Finding, create_finding, create_rule
from curation.traces.placeholders.formats import PLACEHOLDERS

SECRET_NAME = (
    r"pass(?:word|wort|wd|phrase|code)|kennwort|wachtwoord|mot de passe|contrase[nñ]a|(?<![a-z])senha|"
    r"(?<![a-z])pwd|_pass|secret|token|authorization"
    r"|(?:api|access|secret|private|auth|account|signing|encryption|subscription)[ _-]?key"
)
_NOT_A_CREDENTIAL = re.compile(r"(?i)(?:page|next|continuation|sync|[be]os|pad|unk|sep|cls|mask|stop)[_-]?token\Z")
_DUMMY_VALUE = re.compile(
    r"(?i)\W*|\$\{?[a-z_]+\}?|\{+[^{}]*\}+|<[^<>]*>|%\(?\w*\)?s|none|null|nil|true|false|undefined"
    r"|str|string|bytes|int|bool|any|optional|required|missing|invalid|incorrect|expired|\[(?:scrubbed|redacted).*"
)
_WORDS = re.compile(r"[A-Za-z_-]+")
_VARIABLE = re.compile(
    r"(?i)[a-z_]+\d?(?:\.[a-z_]+\d?)+|(?=[a-z_]+\d?\Z)\w*(?:password|passwd|pwd|token|key|secret)\w*"
)
_DIGIT = re.compile(r"\d")
_NEXT_PARAMETER = re.compile(r"[&;,](?=[A-Za-z_][\w-]*=|[A-Z][a-z]+\Z)")
_CLOSING_SYNTAX = re.compile(r"(?:[\"'`][,:)\]}].*|</.*|[\u3002\uff0c].*|[.,:;?\"'`)\]}\\]{1,8})\Z")
_CODE_EXPRESSION = re.compile(r"[A-Za-z_.]+\d{0,3}(?:\.\w+)*[(\[](?:[\"'].*|[a-z_.\d]*)|\$?\{.*|\w+://.*")
_HYPHENATED_TERM = re.compile(r"\d+(?:-\d+)?-?[a-z]+|\(.*")

_PATTERNS_BY_PREFIX = {
    "sk-": r"sk-(?=[\w-]{0,80}[A-Z\d])[\w-]{16,}+",
    "k_live_": r"[sr]k_live_\w{10,}+",
    "k_test_": r"[sr]k_test_\w{10,}+",
    "whsec_": r"whsec_\w{16,}+",
    "akia": r"AKIA[A-Z\d]{16}\b",
    "asia": r"ASIA[A-Z\d]{16}\b",
    "absk": r"ABSK[A-Za-z\d+/=]{40,}+",
    "aiza": r"AIza[\w-]{30,}+",
    "ya29.": r"ya29\.[\w.-]{20,}+",
    **{f"gh{letter}_": rf"gh{letter}_[A-Za-z\d]{{20,}}+" for letter in "pousr"},
    "github_pat_": r"github_pat_\w{20,}+",
    "glpat-": r"glpat-[\w-]{16,}+",
    "xox": r"xox[a-z]-[\w-]{10,}+",
    "hooks.slack": r"(?<=hooks\.slack\.com/services/)[\w/]{20,}+",
    **{prefix: rf"{prefix}[A-Za-z\d]{{30,}}+" for prefix in ("hf_", "npm_", "gsk_", "xai-", "pplx-", "pnu_", "shpat_")},
    "pypi-": r"pypi-[\w-]{50,}+",
    "pylf_": r"pylf_v\d_\w{20,}+",
    "sg.": r"SG\.[\w-]{16,32}\.[\w-]{16,}+",
    "eyj": r"(?<!-)eyJ[\w-]{8,}+\.[\w-]{2,}+(?:\.[\w-]++){0,3}",
}


def is_secret(name: str, value: str) -> bool:
    """Return whether `value` is a credential, given that its field `name` matches `SECRET_NAME`."""
    if _DUMMY_VALUE.fullmatch(value) or _NOT_A_CREDENTIAL.search(name):
        return False
    if name.lower() in ("token", "tokens", "authorization"):  # also common in parsers, currencies and payments
        return " " not in value and len(value) >= (6 if _DIGIT.search(value) else 16)
    return not (name.lower() == "pwd" and value.startswith("/"))


def _check_quoted_secret(match: re.Match[str]) -> Finding | None:
    is_code = match[3].startswith((" ", ")", ","))  # the quote closed a string, as in input("Password: ")
    return (
        create_finding(match, "secret", is_labeled=True)
        if not is_code and is_secret(_get_field_name(match), match[3])
        else None
    )


def _check_unquoted_secret(match: re.Match[str]) -> Finding | None:
    separator, value = match[2], match[3].rstrip(".:?")
    next_character = match.string[match.end() : match.end() + 1]
    if len(value) < 4 or next_character in ("(", "[") or not is_secret(_get_field_name(match), value.rstrip("=")):
        return None
    is_env_assignment = separator == "=" and match[1].isupper()
    if not is_env_assignment and len(value) < 100 and _VARIABLE.fullmatch(value):
        return None
    if _WORDS.fullmatch(value) and (
        separator not in ("=", ": ") or next_character in (",", ")") or separator + next_character == ":  "
    ):
        return None  # a variable, or the next word of a sentence
    return Finding(match.start(3), match.start(3) + len(value), "secret", value, is_labeled=True)


def _check_password(match: re.Match[str]) -> Finding | None:
    """Accept everything up to the next whitespace, except the punctuation of the enclosing sentence or syntax."""
    label, separator, value = match.groups()
    if separator.strip() == "=":  # the next parameter of a query or connection string is not part of the value
        value = _NEXT_PARAMETER.split(value, maxsplit=1)[0]
    value = _CLOSING_SYNTAX.sub("", value)
    has_symbol = re.search(r"\w[!@#$%^&*;+~<>|]", value)
    if len(value) < 4 or not (has_symbol or _DIGIT.search(value)):
        return None
    # Outside an assignment, a value with a digit is a password even if it resembles code, as `Monkey1` does.
    can_be_code = "=" in separator or not _DIGIT.search(value)
    if can_be_code and (_CODE_EXPRESSION.fullmatch(value) or _VARIABLE.fullmatch(value)):
        return None
    if not separator.strip() or label.lower() == "pass":  # weak evidence, as in "password 2024" or "pass: 12/15"
        if len(value) < 6 or not re.search(r"[^\W\d]", value) or _HYPHENATED_TERM.fullmatch(value):
            return None
        if not separator.strip() and (label.lower() == "pass" or not _DIGIT.search(value)):
            return None
    if not is_secret(_get_field_name(match), value):
        return None
    return Finding(match.start(3), match.start(3) + len(value), "secret", value, is_labeled=True)


def _get_field_name(match: re.Match[str]) -> str:
    """Return the full field name. The pattern matches only its suffix."""
    prefix = match.string[max(0, match.start() - 24) : match.start()]
    return re.split(r"[^\w-]", prefix)[-1] + match[1]


def _check_bearer_token(match: re.Match[str]) -> Finding | None:
    value = match[1]
    is_random = (
        _DIGIT.search(value) or value.endswith("=") or sum(map(str.isupper, value[1:])) in range(3, len(value) - 3)
    )
    return create_finding(match, "secret", is_labeled=True) if is_random else None


def _check_labeled_secret(match: re.Match[str]) -> Finding | None:
    return None if _DUMMY_VALUE.fullmatch(match[1]) else create_finding(match, "secret", is_labeled=True)


_PASSWORD_HINTS = ("kennwort", "wachtwoord", "contrase", "senha")
# Abbreviations and translations. The last of these scripts have no spaces, so their values end with the ASCII text.
_INFORMAL_LABELS = ("pw", "pswd", "mdp", "clave", "hasło", "şifre", "lösenord", "пароль", "كلمة السر", "كلمة المرور")
_UNSPACED_LABELS = ("密码", "密碼", "パスワード", "暗証番号", "비밀번호", "비번")
PASSWORD_LABEL = "|".join((SECRET_NAME, *_INFORMAL_LABELS, *_UNSPACED_LABELS))
_HINTS = (*_PASSWORD_HINTS, "pass", "pwd", "secret", "token", "key", "authorization")
_SECRET_LABEL = rf"(?i)({SECRET_NAME})(?:\\{{0,3}}[\"']\]?)?"
SECRET_RULES = (
    create_rule(PLACEHOLDERS["secret"].pattern, "secret", "redacted-secret-"),
    create_rule(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
        r"(?:(?:[^-]|-(?!----))*+-----END [A-Z ]{1,40}-----|(?:\s*+[A-Za-z\d+/=]{16,}+)++)",
        "secret",
        "private key",
    ),
    create_rule(rf"(?<![A-Za-z\d])(?:{'|'.join(_PATTERNS_BY_PREFIX.values())})", "secret", *_PATTERNS_BY_PREFIX),
    create_rule(r"(?i)<(?:password|secret|api_?key)>([^<\s\0]{1,256})</", _check_labeled_secret, "</"),
    create_rule(r"(?i)[?&](?:x-\w+-)?sig(?:nature)?=([\w%+/=-]{16,}+)", _check_labeled_secret, "sig=", "signature="),
    create_rule(
        r"--(?:password|token|secret|api-key) (?![A-Z_]+\b)(\w[^\s\0\"'`]{5,256})", _check_labeled_secret, "--"
    ),
    create_rule(r"://[^\s:/\"'\0]{0,128}+:(?!\d+[,;?])([^\s/\"'\0]{1,256})@(?=[\w\[])", _check_labeled_secret, "://"),
    create_rule(
        r"\b(?:[Bb]earer|BEARER|Basic|(?<=: )Token) ([\w.~+/-]{7,}[\w~+/-]=*)",
        _check_bearer_token,
        "bearer",
        "basic ",
        "token ",
    ),
    create_rule(
        rf"{_SECRET_LABEL}(?:: ?str)? {{0,8}}(?:=>|:=|[:=]| is ) {{0,8}}b?\\{{0,3}}([\"'`])"
        r"((?:(?!\\{0,3}\2)(?:\\.|[^\n\0\\])){1,4096}+)(?=\\{0,3}\2)",
        _check_quoted_secret,
        *_HINTS,
    ),
    create_rule(
        r"(?<!\S)(?:-u|--user)[ =][\"']?[^\s:\0]{1,64}:(?!\d+\b)([^\s\0\"']{3,256})", _check_labeled_secret, "-u"
    ),
    create_rule(
        r"(?i)(?<![a-z])(?:j?session_?id|phpsessid|connect\.sid)=(?![\da-f]{8}-)([\w%.+/-]{16,}+=*)",
        _check_labeled_secret,
        *("sessionid=", "session_id=", "sessid=", "sid="),
    ),
    create_rule(
        r"(?i)(pass(?:word|wort|wd|phrase|code)|kennwort|wachtwoord|mot de passe|contrase[nñ]a|(?<![a-z])(?:senha|pwd)"
        r"|(?<![a-z])(?<!boarding[ _])pass|secret(?= ?[:=])|(?:api[ _-]?key|token)(?= ?[:=]))"
        r"( {0,8}[:=] {0,8}| (?:is|was|to|ist|lautet|est|es|é)(?: now)?:? | )"
        r"(?![\"'`=])((?:(?!\\[n\"])[^\s\0]){4,512}+)",
        _check_password,
        *_HINTS,
    ),
    create_rule(
        rf"(?iu:\b({'|'.join(_INFORMAL_LABELS)})m?( ?: ?| (?:is|was|est|es|to|är|هي) | ))"
        r"(?![\"'`=])([^\s\0]{4,512}+)",
        _check_password,
        *_INFORMAL_LABELS,
    ),
    create_rule(
        rf"({'|'.join(_UNSPACED_LABELS)})([是为為はが는은:]{{1,2}} ?| ?)([!-~]{{4,512}}+)",
        _check_password,
        *_UNSPACED_LABELS,
    ),
    create_rule(r"(?i)\bpin(?: code| number)?(?: is | ?: ?| )(\d{4,8})(?![\w.-]?\w)", _check_labeled_secret, "pin"),
    create_rule(
        rf"{_SECRET_LABEL}( {{0,8}}[:=] {{0,8}}| is:? )([^\s\0\"'`,;&()\[\]{{}}<>\\=\x80-\U0010ffff]++=*+)",
        _check_unquoted_secret,
        *_HINTS,
    ),
)
