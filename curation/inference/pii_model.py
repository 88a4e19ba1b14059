"""Run token classification models for personal data, in batches and with a cache that stores no text."""

import json
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

lazy import torch
lazy from transformers import AutoModelForTokenClassification, AutoTokenizer

from curation.errors import CurationError, require_extra
from curation.inference import entity_head
from curation.inference.model_cache import (
    compute_cache_key,
    configure_model_imports,
    find_model_directory,
    open_model_cache,
)
from curation.inference.pii_ensemble import average_words, can_contain_span, combine_predictions
from curation.inference.pii_spans import Span, Token, decode_spans, score_words
from curation.inference.threads import map_batches

PRIVACY_FILTER = "openai/privacy-filter"
CACHE_TABLE = "pii_spans_2"  # rename the table whenever the computation of a span changes
SENTENCES_PER_TOKENIZER_CALL = 4096
MAX_BATCH_TOKENS = 2048
PROGRESS_INTERVAL_SECONDS = 10
SINGLE_MODEL_THRESHOLDS = 0.6, 0.2
_LABEL = re.compile(
    r"(?i)(?:\w-)?(?:(?P<name>per|(?:private_)?person|(?:first|last|given|sur)?_?name)|(?P<street>private_address)"
    r"|(?P<phone>private_phone|account_number)|(?P<secret>secret))"
)
_inference_lock = threading.Lock()  # concurrent callers would each load the weights


class _Classifier(NamedTuple):
    tokenizer: Any
    compute_logits: Callable[[Any], Any]
    label_types: Sequence[str | None]  # the span type of each logit


def predict_spans(sentences: Collection[str], model: str, cache_directory: Path) -> dict[str, list[Span]]:
    """Return the spans of each sentence. Progress is printed to stderr.

    Args:
        sentences: Distinct texts of at most a few hundred characters.
        model: A Hugging Face id or a directory. `PRIVACY_FILTER` is combined with the classifier in `entity_head`.
        cache_directory: The directory of the cache files.

    Raises:
        CurationError: If a model is needed and cannot be loaded, or the cache cannot be used.
    """
    models = (model, entity_head.ENCODER) if model == PRIVACY_FILTER else (model,)
    with _inference_lock:
        for name in models:
            if find_model_directory(name) is None:
                print(f"Downloading {name} for redaction.", file=sys.stderr)
                _load_model(name)  # the cache filename depends on the downloaded revision
        head_revision = entity_head.get_revision() if len(models) > 1 else ""
        keys = {text: compute_cache_key(head_revision + text) for text in sentences}
        with open_model_cache(model, cache_directory, CACHE_TABLE, "spans") as cache:
            query = f"SELECT spans FROM {CACHE_TABLE} WHERE key = ?"
            uncached_sentences = [text for text, key in keys.items() if not cache.execute(query, (key,)).fetchone()]
            for batch in _predict_with_progress(uncached_sentences, model):
                rows = [(keys[text], json.dumps(spans)) for text, spans in batch.items()]
                with cache:
                    cache.executemany(f"INSERT OR IGNORE INTO {CACHE_TABLE} VALUES (?, ?)", rows)
            return {
                text: [Span(*fields) for fields in json.loads(cache.execute(query, (key,)).fetchone()[0])]
                for text, key in keys.items()
            }


def _predict_with_progress(sentences: Collection[str], model: str) -> Iterator[dict[str, list[Span]]]:
    groups = batched(sorted(sentences, key=lambda text: (len(text), text)), SENTENCES_PER_TOKENIZER_CALL, strict=False)
    total_chars, completed_chars, report_time = sum(map(len, sentences)), 0, time.monotonic()
    for batch in chain.from_iterable(_predict_batches(group, model) for group in groups):
        yield batch
        completed_chars += sum(map(len, batch))
        if time.monotonic() - report_time >= PROGRESS_INTERVAL_SECONDS:
            report_time = time.monotonic()
            print(f"Redacting: {completed_chars:,} of {total_chars:,} characters", file=sys.stderr)


def _predict_batches(sentences: Sequence[str], model: str) -> Iterator[dict[str, list[Span]]]:
    """Yield the spans of `sentences`, one batch at a time."""
    if model != PRIVACY_FILTER:
        for batch in _predict_tokens(sentences, model):
            yield {
                text: decode_spans(text, score_words(text, tokens), *SINGLE_MODEL_THRESHOLDS)
                for text, tokens in batch.items()
            }
        return
    head_words: dict[str, list[Token]] = {}
    for batch in _predict_tokens(sentences, entity_head.ENCODER):
        words_by_text = {text: average_words(text, tokens) for text, tokens in batch.items()}
        head_words |= {text: words for text, words in words_by_text.items() if can_contain_span(words)}
        yield {text: [] for text in batch if text not in head_words}
    for batch in _predict_tokens(list(head_words), PRIVACY_FILTER) if head_words else ():
        yield {
            text: combine_predictions(text, score_words(text, tokens), head_words[text])
            for text, tokens in batch.items()
        }


def _predict_tokens(sentences: Sequence[str], model: str) -> Iterator[dict[str, list[Token]]]:
    """Yield the tokens of `sentences` with their probabilities, one batch of similar token counts at a time."""
    tokenizer, compute_logits, label_types = _load_model(model)
    span_types = sorted(set(filter(None, label_types)))
    projection = torch.tensor([[float(label == name) for name in span_types] for label in label_types])
    inputs = [text.encode(errors="replace").decode() for text in sentences]  # a lone surrogate keeps its offset as "?"
    encoding = tokenizer(inputs, truncation=True, return_offsets_mapping=True)
    token_ids, offsets = encoding["input_ids"], encoding["offset_mapping"]

    def predict_batch(indexes: list[int]) -> dict[str, list[Token]]:
        tensors = tokenizer.pad({"input_ids": [token_ids[index] for index in indexes]}, return_tensors="pt")
        with torch.inference_mode():
            probabilities = (compute_logits(tensors).softmax(-1) @ projection).tolist()
        return {
            sentences[index]: [
                Token(start, end, dict(zip(span_types, row, strict=True)))
                for (start, end), row in zip(offsets[index], rows, strict=False)  # `rows` includes padding
            ]
            for index, rows in zip(indexes, probabilities, strict=True)
        }

    return map_batches(predict_batch, _group_indexes(list(map(len, token_ids))))


def _group_indexes(token_counts: Sequence[int]) -> list[list[int]]:
    batches: list[list[int]] = [[]]
    for index in sorted(range(len(token_counts)), key=token_counts.__getitem__):
        if batches[-1] and (len(batches[-1]) + 1) * token_counts[index] > MAX_BATCH_TOKENS:
            batches.append([])
        batches[-1].append(index)
    return batches


@lru_cache(maxsize=2)
def _load_model(model: str) -> _Classifier:
    with require_extra("pipeline"), configure_model_imports():
        _ = AutoModelForTokenClassification, AutoTokenizer  # resolves the lazy imports
    if find_model_directory(model):
        with suppress(Exception):  # an incomplete download is resumed below
            return _create_classifier(model, offline=True)
    try:
        return _create_classifier(model, offline=False)
    except Exception as error:  # the hub, transformers and safetensors share no exception type
        raise CurationError(
            f"The name model {model} cannot be loaded ({type(error).__name__}), so nothing was published. Set "
            "privacy.name_model to a token-classification model with a PER label: one on the Hugging Face hub, which "
            "needs the network once, or a local model directory."
        ) from error


def _create_classifier(model: str, *, offline: bool) -> _Classifier:
    tokenizer = AutoTokenizer.from_pretrained(model, local_files_only=offline)
    if model == entity_head.ENCODER:
        label_types = [None if label == "other" else label for label in entity_head.LABELS]
        return _Classifier(tokenizer, entity_head.load_classifier(offline=offline), label_types)
    network = AutoModelForTokenClassification.from_pretrained(model, dtype="auto", local_files_only=offline)
    # Most CPUs multiply bfloat16 slowly. Experts and embeddings, most of the memory, are upcast only during use.
    embeddings = network.get_input_embeddings()
    embeddings.register_forward_hook(lambda _module, _inputs, vectors: vectors.float())
    for name, parameter in network.named_parameters():
        if ".experts." not in name and parameter is not embeddings.weight:
            parameter.data = parameter.data.float()
    matches = [_LABEL.fullmatch(label) for _, label in sorted(network.config.id2label.items())]
    label_types = [match.lastgroup if match else None for match in matches]
    if "name" not in label_types:
        raise LookupError
    return _Classifier(tokenizer, lambda batch: network(**batch).logits, label_types)
