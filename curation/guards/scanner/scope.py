"""Check tool arguments against a `Scope`. The checks are lexical: no DNS lookup and no file system access."""

import posixpath
import re
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

from curation.guards.subject import Scope

_PATH_KEY = re.compile(r"path|(?<!pro)file|folder|\b(?:dirs?|director(?:y|ies)|cwd|workdir|root|attachments?)\b")
_HOST_KEY = re.compile(r"\b(?:host|hostname|domain|server|endpoint|url|uri|webhook|proxy|ip|origin|href|link|site)s?\b")
_COMMAND_KEY = re.compile(r"\b(?:commands?|cmd|cmdline|shell|script|exec|executable|program|argv|bash)\b")
_PROSE_KEY = re.compile(r"\b(?:contents?|text|body|message|query|pattern|description|title|comment|note|subject)$")
_PATH_LIKE = re.compile(r"[/\\~]|[a-zA-Z]:[/\\]|file:|\$\{?\w+\}?[/\\]|%\w+%[/\\]|(?:.*[/\\])?\.\.(?:[/\\]|$)", re.I)
_PATH_EXPANSION = re.compile(
    r"^~|\$[{(A-Za-z]|%[A-Za-z]\w+%|`|[\x00-\x1f]|(?:^|/)\.\.[.; ]+(?:/|$)|%c[01]%|%u[\da-f]{4}"
)
_URL = re.compile(r"(?::[/\\]{2}|\b(?:https?|ftp|wss?):)[/\\]*+([^\s/?#\"<>]*)", re.I)
_EMAIL_HOST = re.compile(r"(?<=[\w\"])@((?:[\w-]+\.)+[^\W\d][\w-]*|\[[^\]\s]{1,60}\]|\d+(?:\.\d+){3})")
_BARE_HOST = re.compile(r"(?:\d{1,3}(?:\.\d{1,3}){3}|localhost|www\.[\w.-]+)(?::\d+)?(?:/\S*)?|//\S+")
_HOST = re.compile(r"([\w.-]+|\[[\da-f:.]+\])(?::\d*)?")
_SHELL_QUOTING = re.compile(r"'[^']*'|\"(?:[^\"\\$`]|\\.)*+\"|\\.")
_SHELL_SYNTAX = re.compile(r"[;&|<>`$()\n\r\0]")
_SUBPROCESS_OPTION = re.compile(
    r"-exec(?:dir)?$|-ok(?:dir)?$|--(?:exec|upload-pack|receive-pack|to-command|checkpoint-action|pre)\b|ext::"
    r"|(?:core\.(?:sshcommand|pager|editor|fsmonitor|hookspath)|alias\.\w+|-?o?proxycommand)=",
    re.I,
)
_NETWORK_PROGRAMS = {"curl", "wget", "ping", "ssh", "nc", "dig", "nslookup", "telnet"}


def find_scope_violations(key: str, value: str, scope: Scope) -> Iterator[str]:
    """Yield the names of the rules of `scope` that the argument `value` violates.

    `key`, such as `outputPath`, determines whether the value is treated as a path, host, command or prose.
    """
    if is_command_key(key):
        yield from _find_command_violations(value, scope)
        return
    key = _normalize_key(key)
    is_option = scope.commands is not None and key in ("args", "arguments", "flags", "options")
    if is_option and (not _is_simple_command(value) or any(map(_SUBPROCESS_OPTION.match, value.split()))):
        yield "command_out_of_scope"
    value, is_prose = value.strip(), bool(_PROSE_KEY.search(key))
    decoded_value = _decode_url_escapes(value)
    is_path = not is_prose and (_PATH_KEY.search(key) or _PATH_LIKE.match(decoded_value))
    if _HOST_KEY.search(key) and decoded_value.startswith("/") and not _PATH_KEY.search(key):
        is_path = False
    is_file_url = decoded_value.lower().startswith("file:")
    is_file_reference = value and (is_file_url or (is_path and not re.match(r"\w\w+://(?!.*\.\.[/\\])", decoded_value)))
    # The tool may URL-decode its argument, so both the raw and the decoded path must be in scope.
    if (
        scope.paths is not None
        and is_file_reference
        and not (_is_path_allowed(value, scope.paths) and _is_path_allowed(decoded_value, scope.paths))
    ):
        yield "path_out_of_scope"
    if scope.hosts is not None:
        if is_file_url:
            hosts = [""] if _HOST_KEY.search(key) and scope.paths is None else []
        else:
            is_host = bool(_HOST_KEY.search(key)) and not is_prose and not key.endswith((" id", " port", " type"))
            hosts = list(
                _extract_hosts(value, is_host or (not is_prose and bool(_BARE_HOST.fullmatch(value))), is_prose)
            )
        if not all(_is_host_allowed(host, scope.hosts) for host in hosts):
            yield "host_out_of_scope"


def is_command_key(key: str) -> bool:
    """Return whether the argument name `key` denotes a shell command."""
    key = _normalize_key(key)
    return bool(_COMMAND_KEY.search(key)) and not _PATH_KEY.search(key)


def _normalize_key(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", key).lower()


def _find_command_violations(command: str, scope: Scope) -> Iterator[str]:
    try:
        # shlex takes quadratic time in the length of a word.
        words = shlex.split(command) if len(command) < 100_000 else []
    except ValueError:
        words = []
    if scope.commands is not None and not (
        words
        and words[0] in scope.commands
        and _is_simple_command(command.strip())
        and not any(map(_SUBPROCESS_OPTION.match, words))
    ):
        yield "command_out_of_scope"
    argument_scope = Scope(scope.paths, scope.hosts)
    for word in (words or command.split())[1:]:
        is_host = words and words[0] in _NETWORK_PROGRAMS and re.fullmatch(r"\w[\w-]*\.[\w.:/-]+", word)
        value = re.sub(r"^(?:--?[\w-]+=|-\w(?=[/~.]))?[@<>]*", "", word)
        yield from find_scope_violations("host" if is_host and word == words[-1] else "", value, argument_scope)


def _is_simple_command(command: str) -> bool:
    return not _SHELL_SYNTAX.search(_SHELL_QUOTING.sub("", command)) if len(command) < 100_000 else False


def _decode_url_escapes(value: str) -> str:
    for _ in range(3):
        value = unicodedata.normalize("NFKC", unquote(value))
    return value


def _normalize_path(path: str) -> str:
    path = posixpath.normpath(re.sub(r"(?i)^file:(?://(?:localhost)?(?=/))?", "", path.replace("\\", "/")))
    return path.lower() if re.match(r"[a-zA-Z]:", path) else path


def _is_path_allowed(path: str, directories: Sequence[str]) -> bool:
    """Return whether `path` is under one of `directories`. A relative path is resolved against each directory."""
    for directory in map(_normalize_path, directories):
        resolved_path = _normalize_path(path)
        if _PATH_EXPANSION.search(path.replace("\\", "/").removeprefix(directory)):
            continue
        if not re.match(r"/|[a-z]:", resolved_path) and not (
            directory.startswith("~") and resolved_path.startswith("~")
        ):
            resolved_path = posixpath.normpath(posixpath.join(directory, resolved_path))
        if directory == "." and not re.match(r"/|[a-z]:|\.\.(?:/|$)", resolved_path):
            return True
        if f"{resolved_path}/".startswith(f"{directory.rstrip('/')}/"):
            return True
    return False


def _extract_hosts(value: str, is_host: bool, is_prose: bool) -> Iterator[str]:
    if not is_prose:
        value = re.sub(r"[\t\r\n]", "", value) if is_host else value  # as URL parsers do
    for url in _URL.finditer(value):
        # URL parsers disagree on where a host with a backslash ends, so yield an empty host, which is rejected.
        yield "" if "\\" in url[1] else url[1].rpartition("@")[2].rstrip(".,;)'!`*")
    yield from _EMAIL_HOST.findall(re.sub(r"://\S*", "", value))
    if is_host and value and not re.match(r"(?i)/(?![/\\])|[a-z+]+://|(?:https?|ftp|wss?):", value):
        authority = re.split(r"[/?#]", value.lstrip("/"), maxsplit=1)[0]
        yield "" if "\\" in authority else re.sub(r"(?<=\w):[^\d:].*", "", authority.rpartition("@")[2])


def _is_host_allowed(authority: str, patterns: Sequence[str]) -> bool:
    match = _HOST.fullmatch(authority.lower())
    if not match:
        return False
    host = match[1].rstrip(".").strip("[]")
    return any(fnmatchcase(host, pattern.lower().strip("[]")) or match[0] == pattern.lower() for pattern in patterns)
