# ruff: noqa: RUF001
"""Detect, in a turn, signs that the turn before it failed: a correction, a repeated request or a hand-off."""

import re
from difflib import SequenceMatcher
from functools import cache, lru_cache

from curation.traces.complaints import ends_with_question, is_complaint
from curation.traces.evidence.earlier_turns import EarlierTurn
from curation.traces.evidence.model import Evidence
from curation.traces.evidence.text import format_value, get_answer_text, normalize_text, parse_word_set, split_words
from curation.traces.run import AgentRun
from curation.traces.tool_lexicon import is_handoff_name, split_name

MAX_COMPARED_CHARS = 500
MIN_REQUEST_BYTES = 15  # in UTF-8, which allows for denser scripts; "yes" and "next page" are repeated by design
MIN_OVERLAP = 0.6  # the Dice coefficient of the character trigrams
MIN_CONTAINMENT = 0.9  # the share of the earlier request's trigrams, for a request that is quoted with additions
MIN_RESPELLING_RATIO = 0.8

_ESCALATION_WORDS = parse_word_set("escalate escalated escalation")
_AFFIRMATIONS = parse_word_set("yes yeah yep ok okay sure correct si sim oui ja tak evet да はい 是的 好的 네 نعم")
_REPLY_REQUEST = re.compile(r"[?？؟]|[Pp]lease (?:confirm|provide)")
_PERSON_REQUEST = (
    r"(?<!not )(?<!dont )(?<!dont want to )(?<!no need to )\b(?:(?:speak|talk|chat) "
    r"(?:to|with)|(?:transfer|connect|put) me"
    r"(?: through)? (?:to|with)|get me|i (?:want|need)) (?:an? |the |your )?(?:(?:real|live|actual) "
    r"(?:person|agent)|human"
    r"(?! resources)|representative\b(?! sample))"
    r"|\b(?:speak|talk) (?:to|with) (?:a|your) (?:person|manager|supervisor)"
    r"|\b(?:hablar|falar|parlare|parler) (?:con|com|a|avec) (?:un|una|um|uma|une) "
    r"(?:persona|pessoa|personne|humano|humain"
    r"|agente|atendente|operatore|operador|conseiller)"
    r"|\bmit einem (?:echten )?(?:menschen|mitarbeiter) (?:sprechen|reden|verbinden)|\been (?:medewerker|mens) spreken"
    r"|\b(?:rozmawiac|porozmawiac) z (?:człowiekiem|konsultantem)|(?:позовите|соедините с|переключите на) "
    r"(?:оператор|человек)"
    r"|(?:temsilci|insan)\w* "
    r"(?:bagla|gorus)|转人工|轉人工|人工客服|(?:オペレーター|担当者)に(?:代わ|つな|繋)|상담원.{0,3}(?:연결|바꿔)"
    r"|التحدث (?:مع|الى) (?:موظف|شخص|انسان)"
)
_PERSON_WORDS = parse_word_set(
    """human person agent representative manager supervisor persona pessoa personne humano humain agente atendente
    operatore operador conseiller menschen mitarbeiter medewerker mens konsultantem insanla"""
)
_SPECIFIC_WORD = re.compile(r"\d+|(?<=[^\s.!?:] )[A-ZÀ-ÞА-Я]\w+")  # a number, or a name within a sentence


def find_follow_up_evidence(run: AgentRun, previous_turn: EarlierTurn | None) -> list[Evidence]:
    """Return the evidence in `run` against the turn before it. `previous_turn` is None if `run` has no history."""
    evidence = []
    prompt, previous_answer = run.prompt or "", get_answer_text(previous_turn.output) if previous_turn else ""
    if is_complaint(prompt, previous_answer):
        evidence.append(Evidence("correction", turn_offset=-1))
    if previous_turn and _is_repeated_request(run, previous_turn):
        evidence.append(Evidence("repeated_request", turn_offset=-1))
    if any(_is_escalation_name(call.name) for call in run.tool_calls) or _asks_for_person(prompt):
        evidence.append(Evidence("handoff", turn_offset=-1))
    return evidence


@lru_cache(maxsize=4096)
def _is_escalation_name(name: str) -> bool:
    words = split_name(name)
    is_escalation = not _ESCALATION_WORDS.isdisjoint(words) and words[0] in (*_ESCALATION_WORDS, "final", "create")
    return is_handoff_name(name) or (is_escalation and "policy" not in words)


def _asks_for_person(prompt: str) -> bool:
    text = normalize_text(prompt[:MAX_COMPARED_CHARS])
    has_keyword = not text.isascii() or "temsilci" in text or not _PERSON_WORDS.isdisjoint(split_words(text))
    return has_keyword and bool(_compile_person_request().search(text))


@cache
def _compile_person_request() -> re.Pattern[str]:
    return re.compile(normalize_text(_PERSON_REQUEST))


def _is_repeated_request(run: AgentRun, previous_turn: EarlierTurn) -> bool:
    """Return whether the prompt of `run` asks for the same as that of `previous_turn`, with no new detail."""
    prompt, previous_prompt = run.prompt or "", previous_turn.prompt
    if (
        min(len(text.encode(errors="replace")) for text in (prompt, previous_prompt)) < MIN_REQUEST_BYTES
        or run.attachments
    ):
        return False
    if prompt == previous_prompt:
        return True
    if max(len(prompt), len(previous_prompt)) > MAX_COMPARED_CHARS:  # a template, or a pasted document
        return False
    if _has_other_details(prompt, previous_prompt):
        return False
    words, previous_words = split_words(normalize_text(prompt)), split_words(normalize_text(previous_prompt))
    if words == previous_words:
        return bool(words)
    trigrams, previous_trigrams = _collect_trigrams(words), _collect_trigrams(previous_words)
    shared_count = len(trigrams & previous_trigrams)
    if not shared_count or (
        2 * shared_count < MIN_OVERLAP * (len(trigrams) + len(previous_trigrams))
        and shared_count < MIN_CONTAINMENT * len(previous_trigrams)
    ):
        return False
    previous_answer = get_answer_text(previous_turn.output)
    # A reply to a question often restates the request.
    if (
        words[0] in _AFFIRMATIONS
        or ends_with_question(previous_answer)
        or _REPLY_REQUEST.search(previous_answer[:-150])
    ):
        return False
    # A new word that the agent acts on or echoes makes it another request: "and the lamp" after "the kettle".
    response = normalize_text(format_value([run.output, [call.arguments for call in run.tool_calls]]))
    previous_response = normalize_text(format_value([previous_turn.output, [c.arguments for c in previous_turn.calls]]))
    terms, previous_terms = _collect_terms(words), _collect_terms(previous_words)
    has_new_subject = any(term in response and term not in previous_response for term in terms - previous_terms)
    return not has_new_subject and not _is_substitution(words, previous_words)


def _has_other_details(prompt: str, previous_prompt: str) -> bool:
    """Return whether `prompt` has a number or a name that `previous_prompt` lacks, or has them in another order."""
    if prompt.isupper():
        prompt = prompt.lower()
    previous_text, position = previous_prompt.casefold(), 0
    for word in dict.fromkeys(map(str.casefold, _SPECIFIC_WORD.findall(prompt))):
        if (position := previous_text.find(word, position)) < 0:
            return True
    return False


def _is_substitution(words: list[str], previous_words: list[str]) -> bool:
    """Return whether `words` replace a span after the start of `previous_words` with an unrelated one.

    That is a new request in the same words. A respelling, an insertion or a new opening is not.
    """
    text, previous_text = " ".join(words), " ".join(previous_words)
    units, previous_units = (words, previous_words) if len(words) > 2 else (list(text), list(previous_text))
    start = next((i for i, pair in enumerate(zip(units, previous_units, strict=False)) if pair[0] != pair[1]), None)
    if start is None:
        return False
    span, previous_span = units[start:], previous_units[start:]
    while span and previous_span and span[-1] == previous_span[-1]:
        span, previous_span = span[:-1], previous_span[:-1]
    if not span or not previous_span or max(len(span), len(previous_span)) > 3:
        return False
    if start == 0 and max(len(span), len(previous_span)) > 1 and units is words:
        return False
    return SequenceMatcher(None, "".join(span), "".join(previous_span)).ratio() < MIN_RESPELLING_RATIO


def _collect_trigrams(words: list[str]) -> set[str]:
    text = f" {' '.join(words)} "
    return {text[index : index + 3] for index in range(len(text) - 2)}


def _collect_terms(words: list[str]) -> set[str]:
    """Return the longer `words`, and the character pairs of those in scripts that are written without spaces."""
    terms = {word for word in words if len(word) > 3 and word[0] < "\u0e00"}
    return terms | {word[i : i + 2] for word in words if word[0] >= "\u0e00" for i in range(len(word) - 1)}
