"""Failure groups: a set's signatures with their topics and cases, and how they match across versions."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from curation.sets.cases import CaseRecord
from curation.sets.manifest import MASK, Cluster, Manifest, Signature

MAX_MATCH_CANDIDATES = 200
# Evidence that says what went wrong, most specific first. Other kinds only say that something did.
DIAGNOSTIC_KINDS = ("weekday_mismatch", "false_success", "unsupported_argument", "oscillation", "stall")
# A quoted HTTP status, such as '404 Not Found', is one word, as the mask that replaces it in older versions is.
MESSAGE_WORD = re.compile(r"'\d{3} [^']*'\S*|\S+")


@dataclass(frozen=True)
class Topic:
    """The clusters of a group that have the same first keyword, largest first."""

    clusters: list[Cluster]

    @property
    def name(self) -> str:
        """The keywords that all of the clusters share."""
        return ", ".join(k for k in self.clusters[0].keywords if all(k in c.keywords for c in self.clusters))


@dataclass(frozen=True)
class FailureGroup:
    """A signature with its clusters, largest first, and the cases that have it, most representative first."""

    signature: Signature
    clusters: list[Cluster]
    cases: list[CaseRecord]

    @property
    def topics(self) -> list[Topic]:
        """The topics that differ from the agent's ordinary traffic, largest first."""
        clusters_by_keyword = defaultdict(list)
        for cluster in self.clusters:
            if cluster.keywords:
                clusters_by_keyword[cluster.keywords[0]].append(cluster)
        return sorted(map(Topic, clusters_by_keyword.values()), key=lambda topic: -sum(c.runs for c in topic.clusters))

    @property
    def wasted_cost_usd(self) -> float | None:
        """The known wasted cost of the clusters. Unlike the signature's, it is also set in older versions."""
        costs = [cluster.wasted_cost_usd for cluster in self.clusters if cluster.wasted_cost_usd is not None]
        return sum(costs) if costs else None


def collect_groups(manifest: Manifest, records: Iterable[CaseRecord] = ()) -> list[FailureGroup]:
    """Return the failure groups of `manifest` by descending run count. Each of `records` is in all of its groups."""
    clusters, cases = defaultdict(list), defaultdict(list)
    for cluster in sorted(manifest.clusters, key=lambda cluster: (-cluster.runs, cluster.id)):
        clusters[cluster.signature].append(cluster)
    for case in sorted(records, key=lambda case: (-case.metadata.represents, case.name)):
        for signature_id in case.metadata.signatures:
            cases[signature_id].append(case)
    return [
        # A case with a single cause is the clearer example.
        FailureGroup(s, clusters[s.id], sorted(cases[s.id], key=lambda case: len(case.metadata.signatures)))
        for s in sorted(manifest.signatures, key=lambda signature: (-signature.runs, signature.id))
    ]


def match_signatures(
    signatures: Iterable[Signature], earlier_signatures: Iterable[Signature]
) -> dict[str, list[Signature]]:
    """Return the `earlier_signatures` that describe the same cause as each of `signatures`, by its id."""
    signatures = list(signatures)
    current_ids = {signature.id for signature in signatures}
    earlier_by_id = {signature.id: signature for signature in earlier_signatures}
    earlier_by_key = defaultdict(list)
    for signature in earlier_by_id.values():
        earlier_by_key[_get_match_key(signature)].append(signature)
    low_scores = [signature for signature in earlier_by_id.values() if signature.cause == "low_score"]
    matches = {}
    for signature in signatures:
        # The candidates are sorted by descending run count. The limit keeps the time linear.
        candidates = earlier_by_key[_get_match_key(signature)][:MAX_MATCH_CANDIDATES]
        fatal_forms = [c for c in candidates if c.fatal and not signature.fatal and c.id not in current_ids]
        if signature.id in earlier_by_id:
            exact_matches, candidates = [earlier_by_id[signature.id]], fatal_forms
        else:
            exact_matches = []
            candidates = [*(c for c in candidates if c.fatal == signature.fatal), *fatal_forms, *low_scores]
        matches[signature.id] = exact_matches + [c for c in candidates if is_same_group(signature, c)]
    return matches


def is_same_group(signature: Signature, earlier_signature: Signature) -> bool:
    """Return whether two signatures describe one cause, even if their ids differ.

    `MASK` is a wildcard, because masking depends on the other runs in the input. In a version with no daily counts,
    `low_score` includes the wrong results that now have their own groups. Older versions have a separate `fatal`
    signature for the runs that a retry cause ended.
    """
    if earlier_signature.cause == "low_score" and not earlier_signature.days:
        return signature.cause in ("low_score", "wrong_write", *DIAGNOSTIC_KINDS)
    if _get_match_key(signature) != _get_match_key(earlier_signature) or signature.fatal > earlier_signature.fatal:
        return False
    message, earlier_message = signature.message or "", earlier_signature.message or ""
    if not earlier_signature.days and earlier_message.startswith(MASK) and not re.search(r"[^\W\d_]", earlier_message):
        return True  # older versions masked a JSON message entirely
    words, earlier_words = _split_message(message), _split_message(earlier_message)
    return len(words) == len(earlier_words) and all(
        word == earlier_word or MASK in (word.rstrip(",:;"), earlier_word.rstrip(",:;"))
        for word, earlier_word in zip(words, earlier_words, strict=True)
    )


def _get_match_key(signature: Signature) -> tuple[str, str, str, str]:
    """Return the fields of `signature` other than `message` and `fatal`."""
    return signature.cause, signature.tool or "", signature.field or "", signature.error_type or ""


def has_message(signature: Signature, text: str) -> bool:
    """Return whether `text` contains each unmasked part of the message of `signature`."""
    text = " ".join(text.split())
    return all(fragment.strip() in text for fragment in (signature.message or "").split(MASK))


@lru_cache(maxsize=4096)
def _split_message(message: str) -> list[str]:
    """Split `message` into words. A non-initial sequence of capitalized words is one name, which one mask replaces."""
    words: list[str] = []
    for word in MESSAGE_WORD.findall(message):
        if len(words) > 1 and word[0].isupper() and words[-1][0].isupper():
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words
