"""Compute the summary columns that triage ranks runs by. They hold counts, names and keyed hashes, but no content."""

import hashlib
import random
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

import pyarrow as pa

from curation.privacy.redaction import redact_id
from curation.privacy.token_index import UNSPACED_CHARACTER
from curation.traces.evidence.detection import find_evidence
from curation.traces.evidence.model import EvidenceKind
from curation.traces.evidence.value_sources import list_value_sources
from curation.traces.evidence.writes import select_write_calls
from curation.traces.run import AgentRun
from curation.traces.signals import get_tool_error

WORD_BUCKET_COUNT = 2**16  # many words share each bucket, so a bucket does not identify a rare word
MAX_REQUEST_CHARS = 1000
MAX_WRITES = 64
MAX_VALUES = 64  # per call, and subjects per run
MAX_EVIDENCE_COUNT = 16
MAX_VALUE_WORDS = 4  # a longer string is free text, which a model rewords every time
MAX_NON_ASCII_VALUE_CHARS = 24  # free text in some scripts has no spaces
FEATURE_COLUMNS = {
    "evidence": pa.list_(
        pa.struct({"kind": pa.string(), "tool": pa.string(), "field": pa.string(), "turn_offset": pa.int8()})
    ),
    "request_words": pa.list_(pa.uint16()),
    "subject_keys": pa.list_(pa.uint32()),
    "called_tools": pa.list_(pa.string()),
    "writes": pa.list_(pa.struct({"tool": pa.string(), "key": pa.uint32()})),
    "call_count": pa.int32(),
    "tool_error_count": pa.int32(),
    "value_sources": pa.list_(
        pa.struct(
            {
                "tool": pa.string(),
                "field": pa.string(),
                "source": pa.string(),
                "distance": pa.int32(),
                "word": pa.uint16(),
            }
        )
    ),
}
_WORD_PATTERN = re.compile(r"\w+")
_match_identifier = re.compile(r"(?=\D*\d)\S{4,}").fullmatch
_redact_name = lru_cache(maxsize=4096)(redact_id)


class RunFeatures(NamedTuple):
    """The values of `FEATURE_COLUMNS` for one run."""

    evidence: list[tuple[EvidenceKind, str | None, str | None, int]] | None = None
    request_words: list[int] | None = None
    """The sorted buckets of the prompt's words."""
    subject_keys: list[int] | None = None
    """Hashes of the identifiers in the calls' arguments, which tell whether two runs concern the same records."""
    called_tools: list[str] | None = None
    writes: list[tuple[str, int]] | None = None
    """For each successful write call: the tool, and a hash of the call without its free text."""
    call_count: int | None = None
    tool_error_count: int | None = None
    value_sources: list[tuple[str, str, str, int | None, int | None]] | None = None
    """The fields of each `ValueSource`, with the bucket of its word."""


def extract_features(run: AgentRun, hash_key: str) -> RunFeatures:
    """Return the features of the unredacted `run`. `hash_key` is the store's secret."""
    evidence = [
        (item.kind, item.tool and _redact_name(item.tool), item.field and _redact_name(item.field), item.turn_offset)
        for item in find_evidence(run)[:MAX_EVIDENCE_COUNT]
    ]
    request_words = _hash_words(run.prompt, hash_key) if run.prompt else None
    calls = [call for call in run.tool_calls if call.kind != "output"]
    subjects: set[str] = set()
    writes: list[tuple[str, int]] = []
    tools, write_calls, error_count = set(), [], 0
    for call in calls:
        tools.add(tool := _redact_name(call.name))
        if get_tool_error(call) is not None:
            error_count += 1
        elif call.status in ("ok", "unknown") and len(writes) < MAX_WRITES:
            values = _list_values(call.arguments)
            if is_write := bool(select_write_calls([call], run.tools)):
                write_calls.append(call)
                writes.append((tool, _hash_text(call.name + "\0".join(map("=".join, sorted(values))), hash_key)))
            for path, value in values:
                # A write's other values are the agent's decisions, which must not make two requests look different.
                if _is_id_field(path) or (not is_write and _match_identifier(value)):
                    subjects.add(value)
    subject_keys = [_hash_text(subject, hash_key) for subject in sorted(subjects)[:MAX_VALUES]]
    hash_word = _get_word_hasher(hash_key)
    value_sources = [
        (_redact_name(tool), _redact_name(field), str(source), distance, hash_word(word) if word else None)
        for tool, field, source, distance, word in (list_value_sources(run, write_calls) if write_calls else ())
    ]
    return RunFeatures(
        evidence or None,
        request_words,
        subject_keys or None,
        sorted(tools) or None,
        writes or None,
        len(calls),
        error_count,
        value_sources or None,
    )


def _list_values(arguments: Any) -> list[tuple[str, str]]:
    """Return the path and normalized text of up to `MAX_VALUES` scalars in `arguments`, except nulls and free text."""
    values: list[tuple[str, str]] = []
    nodes = [("", arguments)]
    for path, node in nodes:  # the list grows as containers are expanded
        if isinstance(node, str):
            if node.count(" ") < MAX_VALUE_WORDS and (node.isascii() or len(node) <= MAX_NON_ASCII_VALUE_CHARS):
                values.append((path, node.strip().casefold()))
        elif isinstance(node, dict):
            nodes += [(f"{path}.{key}", item) for key, item in node.items()]
        elif isinstance(node, list):
            nodes += [(path, item) for item in node[:MAX_VALUES]]
        elif node is not None:
            values.append((path, str(node).removesuffix(".0")))
        if len(values) == MAX_VALUES:
            break
    return values


@lru_cache(maxsize=4096)
def _is_id_field(path: str) -> bool:
    return path.count(".") == 1 and path.endswith(("_id", "Id", "ID", ".id"))


def _hash_text(text: str, hash_key: str) -> int:
    key_bytes = hash_key.encode(errors="replace")[:64]
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=4, key=key_bytes).digest())


def _hash_words(text: str, hash_key: str) -> list[int]:
    text = text[:MAX_REQUEST_CHARS].casefold()
    if not text.isascii():
        text = UNSPACED_CHARACTER.sub(r" \g<0> ", text)
    return sorted(set(map(_get_word_hasher(hash_key), _WORD_PATTERN.findall(text))))


@lru_cache(maxsize=1)
def _get_word_hasher(hash_key: str) -> Callable[[str], int]:
    """Return a function from a word to its bucket, which `hash_key` permutes. Collisions do not depend on the key."""
    buckets = list(range(WORD_BUCKET_COUNT))
    random.Random(hashlib.sha256(b"words:" + hash_key.encode(errors="replace")).digest()).shuffle(buckets)
    return lru_cache(maxsize=8192)(lambda word: buckets[crc32(word.encode(errors="replace")) % WORD_BUCKET_COUNT])
