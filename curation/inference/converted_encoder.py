"""Run a sentence-transformers model on the CPU with CTranslate2, which loads without torch.

A model is converted once. The conversion is used only if it reproduces the original's vectors.
"""

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched, groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, get_args

import numpy as np
lazy import ctranslate2
lazy from huggingface_hub.constants import HF_ASSETS_CACHE
lazy from tokenizers import Tokenizer

from curation.inference.model_cache import compute_model_fingerprint
from curation.inference.vectors import Vectors, normalize_vectors

Pooling = Literal["mean", "cls"]

MIN_COSINE_SIMILARITY = 0.98
MAX_BATCH_TOKENS = 512  # small enough for a batch's activations to fit in the CPU cache
MAX_SHORT_TEXT_TOKENS = 6  # with so few tokens, the rounding errors of 8-bit activations do not average out
MAX_CHARACTERS_PER_TOKEN = 16
SETTINGS_FILENAME = "encoder.json"  # `null` if the model cannot be converted
VERIFICATION_TEXTS = (
    "ok",
    "Book a table for TWO tonight!",
    "  why does this loop never end",
    "Où est ma commande nº 4821 ?",
    "我的快递还没到",
    "The parcel arrived damaged, so I would like a refund or a replacement. " * 50,
)


class ConvertedEncoder:
    """The converted model in `directory`, run in `compute_type` with the original's `pooling` and `max_token_count`."""

    def __init__(self, directory: Path, compute_type: str, pooling: Pooling, max_token_count: int) -> None:
        self._max_token_count = max_token_count
        self._pooling, self._worker_count = pooling, os.process_cpu_count() or 1
        self._tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_token_count)
        # Single-threaded workers do not busy-wait for each other when another process uses a core.
        self._encoder, self._short_text_encoder = (
            ctranslate2.Encoder(str(directory), compute_type=name, inter_threads=self._worker_count, intra_threads=1)
            for name in (compute_type, "float32")
        )

    def encode_batches(self, texts: Sequence[str]) -> Iterator[tuple[list[str], Vectors]]:
        """Yield batches of `texts` with their unit vectors. A vector does not depend on its batch."""
        max_characters = self._max_token_count * MAX_CHARACTERS_PER_TOKEN
        inputs = [text[:max_characters].encode(errors="replace").decode().strip() for text in texts]
        token_ids = [encoding.ids for encoding in self._tokenizer.encode_batch_fast(inputs)]
        lengths = list(map(len, token_ids))
        # Texts of equal length need no padding.
        batches = (
            batch
            for length, indexes in groupby(sorted(range(len(texts)), key=lengths.__getitem__), lengths.__getitem__)
            for batch in batched(indexes, max(1, MAX_BATCH_TOKENS // length), strict=False)
        )

        def encode_batch(indexes: tuple[int, ...]) -> tuple[list[str], Vectors]:
            encoder = self._short_text_encoder if lengths[indexes[0]] <= MAX_SHORT_TEXT_TOKENS else self._encoder
            states = np.asarray(encoder.forward_batch([token_ids[index] for index in indexes]).last_hidden_state)
            vectors = states.mean(1) if self._pooling == "mean" else states[:, 0]
            return [texts[index] for index in indexes], normalize_vectors(vectors)

        with ThreadPoolExecutor(self._worker_count) as pool:
            yield from pool.map(encode_batch, batches, buffersize=2 * self._worker_count)


def get_conversion_directory(model: str) -> Path:
    """Return the directory for the conversion of the downloaded `model`, beside the Hugging Face cache."""
    return Path(HF_ASSETS_CACHE, "curation", f"ctranslate2-{ctranslate2.__version__}", compute_model_fingerprint(model))


def load_conversion(directory: Path) -> ConvertedEncoder | None:
    """Return the encoder in `directory`, or None if its model has no usable conversion."""
    with suppress(OSError, ValueError, RuntimeError):  # the caller then runs the original
        if settings := json.loads((directory / SETTINGS_FILENAME).read_text()):
            return ConvertedEncoder(directory, **settings)
    return None


def convert_model(transformer: Any, source_directory: Path, output_directory: Path) -> None:
    """Convert the SentenceTransformer `transformer`, loaded from `source_directory`, into `output_directory`.

    The directory appears whole or not at all. Nothing is written if its parent is read-only.
    """
    with suppress(OSError):  # also raised if another process finished first
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
            directory = Path(temporary_directory, "model")
            directory.mkdir()
            try:
                settings = _write_conversion(transformer, source_directory, directory)
            except ValueError, RuntimeError, AttributeError, TypeError, KeyError:  # an unsupported architecture
                settings = None
            (directory / SETTINGS_FILENAME).write_text(json.dumps(settings))
            directory.rename(output_directory)


def _write_conversion(transformer: Any, source_directory: Path, directory: Path) -> dict[str, Any] | None:
    """Return the fastest settings that reproduce the vectors of `transformer`, or None."""
    pooling = transformer[1].pooling_mode
    if pooling not in get_args(Pooling):
        return None
    texts = list(VERIFICATION_TEXTS)
    expected_vectors = dict(zip(texts, transformer.encode(texts, normalize_embeddings=True), strict=True))
    for compute_type in ("int8", "float32"):
        converter = ctranslate2.converters.TransformersConverter(str(source_directory))
        converter.convert(str(directory), quantization=compute_type, force=True)
        transformer.tokenizer.backend_tokenizer.save(str(directory / "tokenizer.json"))
        settings = {"compute_type": compute_type, "pooling": pooling, "max_token_count": transformer.max_seq_length}
        similarities = [
            vector @ expected_vectors[text]
            for batch, vectors in ConvertedEncoder(directory, **settings).encode_batches(texts)
            for text, vector in zip(batch, vectors, strict=True)
        ]
        if min(similarities) >= MIN_COSINE_SIMILARITY:
            return settings
    return None
