"""What the words in a tool's or an argument's name say about it."""

import re
from collections.abc import Container
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal

type Effect = Literal["read", "write"]


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


READ_VERBS = _parse_words(
    """analyse analyze ask browse calculate check classify compare compute convert count describe detect diff estimate
    evaluate explain extract fetch filter find geocode get glob grep identify inspect is list load locate look lookup
    parse peek predict preview query read reason recall recommend reflect retrieve scan scrape search show suggest
    summarise summarize think translate validate verify view"""
)
WRITE_VERBS = _parse_words(
    """accept acknowledge activate add adjust allocate amend append apply approve archive assign attach authorize ban
    buy cancel capture change clear close commit confirm copy create deactivate decline delete deny deploy destroy
    detach disable dismiss dispatch dispense drop edit enable enqueue enroll erase escalate extend forward freeze
    fulfill grant handoff initiate insert install invite kill lock make mark merge modify move mute notify patch pause
    pay place prescribe provision publish purge push put reassign rebook reboot redeem register reimburse reject
    relocate remember remove rename renew reopen replace reply reschedule resend reserve reset restart restore resume
    revert revoke rollback save sell send set share sign start stop submit subscribe suspend terminate toggle trigger
    turn unassign unblock unfreeze uninstall unlock unsubscribe update upgrade upload upsert void waive withdraw
    write"""
)
# Verbs in `refund_order`, but nouns in `refund_policy`.
AMBIGUOUS_WRITE_VERBS = _parse_words(
    """bill block book call charge checkout claim comment credit deposit email exchange file flag hold import invoice
    issue log message order post print purchase record refill refund release report request restock return schedule ship
    store sync tag transfer"""
)
# Write verbs that are nouns before a read noun, as in `commit_history`. `update_status` is still a write.
NOUN_LIKE_VERBS = _parse_words(
    "commit deploy dispatch grant invite lock merge patch pay place provision share sign start trigger upgrade upload"
)
READ_NOUNS = _parse_words(
    """allowance availability balance calculator catalog chart details eligibility faq forecast history hours info
    information inventory options policy price prices profile quote rate rates rules state statistics stats status stock
    summary weather"""
)
# Names of documents, whose first word is a noun. In `add_log` and `update_notes` it is a verb.
DOCUMENT_NAMES = frozenset(
    (qualifier, noun)
    for qualifiers, nouns in (
        ("call change commit deploy edit message order transfer", "log logs"),
        ("patch release", "notes"),
        ("change edit", "history"),
    )
    for qualifier in qualifiers.split()
    for noun in nouns.split()
)
# After one of these, a further write to the same record has a different outcome.
TERMINAL_VERBS = _parse_words("archive cancel checkout close commit delete lock pay remove ship submit terminate void")
# Of two such writes to one record, the later one decides its state.
TOGGLE_VERBS = _parse_words(
    """activate assign block deactivate disable enable freeze grant mute pause resume revoke start stop subscribe
    suspend unassign unblock unfreeze unlock unmute unsubscribe"""
)
OVERWRITE_VERBS = _parse_words("change edit modify set update write")
HANDOFF_VERBS = _parse_words("connect escalate hand handoff handover transfer")
PERSON_NOUNS = _parse_words("human humans operator person representative specialist staff supervisor")

IDENTIFIER_WORDS = _parse_words(
    """account address cc bcc code customer email file filename id identifier ids isbn key login name no number path
    phone recipient recipients ref reference sku slug tenant to uri url user username uuid"""
)
SEARCH_WORDS = _parse_words("keyword keywords phrase prompt q queries query question search term terms topic")
# In a read, these select what is returned, unlike a `reason` or a `note`.
QUERY_WORDS = SEARCH_WORDS | _parse_words("body caption content description subject text title")
FREE_TEXT_WORDS = SEARCH_WORDS | _parse_words(
    """analysis answer body caption comment comments content context description detail details explanation feedback
    html instruction instructions justification markdown memo message msg note notes rationale reason reasoning remark
    remarks reply response subject summary text thought thoughts title"""
)
# Values that are new in every call, and so say nothing about what the call does.
NONCE_WORDS = _parse_words("idempotency nonce")
ORDERED_WORDS = _parse_words("itinerary legs ordered priority ranked ranking route sequence sorted steps stops top")
PAGING_WORDS = _parse_words("after before cursor offset page skip start token")
ACKNOWLEDGMENT_WORDS = _parse_words("confirmation confirmed created ok receipt status success updated")
PRESENTATION_WORDS = _parse_words(
    "count detailed expand fields format hits items k limit max n num per result results size top verbose"
)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_SQL_READ = re.compile(r"\s*(?:select\s.+\sfrom\s|select\s+\w+\(|with\s+\w+\s+as\s*\()", re.IGNORECASE | re.DOTALL)
_SQL_WRITE = re.compile(
    r"\b(?:insert\s+into\s|update\s+\S+\s+set\s|delete\s+from\s|(?:create|alter|drop|truncate)\s+table\s)",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def split_name(name: str) -> tuple[str, ...]:
    """Split `name` in snake, kebab or camel case into lower-case words."""
    return tuple(word.lower() for word in _WORD.findall(name))


@lru_cache(maxsize=4096)
def infer_effect_from_name(name: str) -> Effect | None:
    """Return the effect that the tool name `name` states, or None if it has no known verb or noun."""
    words = split_name(name)
    if any(verb == "check" and particle in ("in", "out") for verb, particle in pairwise(words)):
        return "read" if words[0] in READ_VERBS - {"check"} or words[-1] in READ_NOUNS else "write"
    if words[-2:] in DOCUMENT_NAMES:
        return "write" if not WRITE_VERBS.isdisjoint(words[:-2]) else "read"
    ends_in_read_noun = bool(words) and words[-1] in READ_NOUNS | {"lookup", "search"}
    for index, word in enumerate(words):
        if word in WRITE_VERBS and not (ends_in_read_noun and word in NOUN_LIKE_VERBS):
            return "write"
        if word in READ_VERBS:
            # `find_and_replace` and `get_or_create` write, and `get_cancel_fee` does not.
            is_compound = any(
                conjunction in ("and", "or") and verb in WRITE_VERBS | AMBIGUOUS_WRITE_VERBS
                for conjunction, verb in pairwise(words[index:])
            )
            return "write" if is_compound else "read"
    if ends_in_read_noun:
        return "read"
    return "write" if words and words[0] in AMBIGUOUS_WRITE_VERBS else None


def infer_effect_from_description(description: str) -> Effect | None:
    """Return the effect that the first verb of `description` states, as in "Lists the open orders"."""
    for word in split_name(description.replace("-", ""))[:4]:
        for stem in (word, word.removesuffix("s"), word.removesuffix("es")):
            if stem == "return":
                return "read"
            if stem in WRITE_VERBS or (stem in AMBIGUOUS_WRITE_VERBS and description.lower().startswith(word)):
                return "write"
            if stem in READ_VERBS - {"is"}:
                return "read"
    return None


def infer_effect_from_arguments(arguments: Any, free_text: Container[str] = ()) -> Effect | None:
    """Return the effect of the SQL statement or HTTP method in `arguments`, outside the names `free_text`, or None."""
    if not isinstance(arguments, dict):
        return None
    if statements := [value for name, value in arguments.items() if name not in free_text and is_sql(value)]:
        return "write" if any(_SQL_WRITE.search(statement) for statement in statements) else "read"
    if (method := str(arguments.get("method")).upper()) in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        return "read" if method == "GET" else "write"
    return None


def is_sql(value: Any) -> bool:
    """Return whether `value` is a SQL statement."""
    return isinstance(value, str) and bool(_SQL_READ.match(value[:2000]) or _SQL_WRITE.match(value.lstrip()))


@lru_cache(maxsize=4096)
def is_handoff_name(name: str) -> bool:
    """Return whether the tool `name` passes the conversation to a person, which changes no record."""
    words = set(split_name(name))
    return bool(words & HANDOFF_VERBS and words & PERSON_NOUNS)


@lru_cache(maxsize=4096)
def is_identifier_name(name: str) -> bool:
    """Return whether the argument or field `name` selects a record, as `order_id` and `email` do."""
    words = split_name(name)
    return bool(words) and words[-1] in IDENTIFIER_WORDS


def is_free_text_name(name: str) -> bool:
    """Return whether `name` is that of an argument or field that a model words differently each time."""
    words = split_name(name)
    return bool(words) and (words[-1] in FREE_TEXT_WORDS or not NONCE_WORDS.isdisjoint(words))


def is_presentation_name(name: str) -> bool:
    """Return whether the argument `name` changes only how much of a result is returned, as `max_results` does."""
    words = split_name(name)
    if words in (("items",), ("num",), ("size",)):  # alone, each is as likely to select a record
        return False
    return "include" in words or PRESENTATION_WORDS.issuperset(words)
