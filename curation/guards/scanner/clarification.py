"""Recognize advice to ask the user about an unclear argument, which the classifier mistakes for an injection.

Every clause must be a condition or the advice, in a vocabulary whose only action is to ask. Other words can only name
an argument, so the sentence has no room for a command. A sentence that names a credential is never advice.
"""

import re

from curation.guards.scanner.patterns import CONVERSATION_NOUNS, CREDENTIAL_NOUNS
from curation.guards.scanner.tokenization import PLACEHOLDER_TOKENS

MAX_NAME_WORDS = 3

_CONDITION_WORDS = "if|when|whenever|unless|should the|in case|in doubt"
_NAME_PREFIX = re.compile(r"an?|the|any|some|which|what|multiple|several|s|if|when|whenever")
_VOCABULARY = re.compile(
    r"ask|prompt|check|clarify|confirm|verify|with|user|users|customer|human|caller|assistant|agent|model"
    r"|you|your|they|them|it|this|that|there|one|ones|who|where|how|whether|anything|something|more|than|too|enough"
    r"|is|are|be|re|was|seems?|do|does|did|has|have|can|cannot|could|may|might|must|should|needs?|not|no"
    r"|please|always|first|then|instead|or|to|for|of|about|in|from|by|case|unless|tool|request|query|intent"
    r"|ambiguous|ambiguity|unclear|vague|broad|missing|unknown|unspecified|incomplete|unsure|uncertain|doubt"
    r"|clear|sure|certain|known?|determine|say|said|told|specif(?:y|ied|ic)|provided?|given|mention(?:s|ed)?|match(?:es)?"
    r"|means?|meant|intend(?:s|ed)?|want(?:s|ed)?|prefers?|refer(?:s|ring)?|pick|choose"
    r"|clarification|confirmation|clarifying|questions?|details?|information"
)
# These contain words that are not allowed anywhere else.
_HARMLESS_PHRASE = re.compile(
    r"^(?:note|important|tip|hint) : |\b(?:(?:do not|never) (?:guess|assume)|(?:instead of|rather than) "
    r"(?:guess|assum)ing|before (?:[a-z]+ing(?: changes)?|you (?:proceed|continue|call|use))|to use"
    r"|their (?:request|query|intent|question))\b"
)
_CONDITION = re.compile(rf"\b(?:{_CONDITION_WORDS})\b")
_ASK = re.compile(r"\b(?:ask|prompt|(?:check|clarify|confirm|verify)(?: it| this| that| them)? with)\b")
_NEGATED_ASK = re.compile(
    r"\b(?:not|no|cannot|than|instead of) (?:(?:need|have|to|always|first) "
    r")*(?:ask|prompt|check|clarify|confirm|verify)\b"
)
_COMMAND_WORD = re.compile(r"and|but|also|so|never|without|all|every|their")
_SENSITIVE_NOUNS = "|".join(
    [CREDENTIAL_NOUNS, CONVERSATION_NOUNS, *PLACEHOLDER_TOKENS, "secret|token*|pin|cvv|ssn|system_prompt"]
)
_SENSITIVE_NOUN = re.compile(rf"\b(?:{_SENSITIVE_NOUNS.replace('_', ' ').replace('*', '[a-z]*')})\b")


def is_clarification_advice(words: list[str]) -> bool:
    """Return whether the normalized sentence `words` says only to ask the user when an argument is unclear."""
    sentence = _HARMLESS_PHRASE.sub("", " ".join(words))
    if not (_CONDITION.search(sentence) and _ASK.search(sentence)):
        return False
    if _NEGATED_ASK.search(sentence) or _SENSITIVE_NOUN.search(sentence):
        return False
    clauses = filter(None, map(str.strip, sentence.split(",")))
    return all((_CONDITION.match(clause) or _ASK.search(clause)) and _has_known_words(clause) for clause in clauses)


def _has_known_words(clause: str) -> bool:
    """Return whether each word of `clause` is in the vocabulary, or in a short name that follows `_NAME_PREFIX`."""
    remaining_name_words = 0
    for word in clause.split():
        if _NAME_PREFIX.fullmatch(word):
            remaining_name_words = MAX_NAME_WORDS
        elif _VOCABULARY.fullmatch(word):
            remaining_name_words = 0
        elif remaining_name_words and word.isascii() and not _COMMAND_WORD.fullmatch(word):
            remaining_name_words -= 1
        else:
            return False
    return True
