"""Mask the words of failure signatures that redaction removed from their cases.

A signature is a fragment of a message, so detection can miss a value in it that it finds in the complete message.
"""

import re
from dataclasses import replace

from curation.privacy.placeholders import ANY_PLACEHOLDER
from curation.privacy.traversal import collect_strings
from curation.sets.golden import GoldenSet
from curation.sets.group_titles import replace_signatures, reset_description

_WORD = re.compile(r"[^\W\d_]+")
_CONSECUTIVE_MASKS = re.compile(r"…(?:[\s,'-]*…)+")
_TEMPLATE_WORDS = frozenset({"HTTP"})  # added by the signature, so absent from the message


def mask_signatures(golden: GoldenSet) -> GoldenSet:
    """Return the redacted set `golden` with each signature's message limited to the words that its cases contain."""
    # The words of each message that no case has yet. Most groups need only their first case.
    missing_words = {s.id: set(_WORD.findall(s.message or "")) - _TEMPLATE_WORDS for s in golden.manifest.signatures}
    redacted_signature_ids: set[str] = set()
    for case in golden.records:
        if signature_ids := [id for id in case.metadata.signatures if missing_words.get(id)]:
            text = "\n".join(collect_strings([case.model_dump(), golden.recordings[case.name].model_dump()]))
            words = set(_WORD.findall(text))
            for signature_id in signature_ids:
                missing_words[signature_id] -= words
            if ANY_PLACEHOLDER.search(text):
                redacted_signature_ids.update(signature_ids)

    signatures = []
    for signature in golden.manifest.signatures:
        if signature.message and signature.id in redacted_signature_ids:
            message = _mask_words(signature.message, missing_words[signature.id])
            if message != signature.message:
                signature = reset_description(signature.model_copy(update={"message": message}))
        signatures.append(signature)
    return replace(golden, manifest=replace_signatures(golden.manifest, signatures))


def _mask_words(message: str, words: set[str]) -> str:
    masked_message = _WORD.sub(lambda match: "…" if match[0] in words else match[0], message)
    return message if masked_message == message else _CONSECUTIVE_MASKS.sub("…", masked_message)
