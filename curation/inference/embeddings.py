"""Embed prompts as unit vectors with sentence-transformers, with a persistent cache."""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
lazy import ctranslate2
lazy from sentence_transformers import SentenceTransformer

from curation.errors import CurationError, require_extra
from curation.inference.converted_encoder import convert_model, get_conversion_directory, load_conversion
from curation.inference.model_cache import (
    compute_cache_key,
    configure_model_imports,
    find_model_directory,
    open_model_cache,
)
from curation.inference.vectors import Vectors, normalize_vectors

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CACHE_TABLE = "vectors_3"  # rename the table whenever the computation of a vector changes
TEXTS_PER_COMMIT = 4096
TEXTS_PER_CALL = 256
MAX_CHARACTERS = 32_768  # models truncate their input, so tokenizing more wastes time
UNRELATED_REQUESTS = (
    "Book a table for two tonight",
    "Why does this loop never end?",
    "My parcel arrived damaged",
    "How tall is the highest mountain?",
    "play some jazz",
    "Summarise the attached contract.",
    "I have had a headache since Monday",
    "What do I owe in tax this year?",
    "turn the heating down",
    "Write a poem about the sea.",
    "Who won the match?",
    "The car will not start",
)

Encoder = Callable[[Sequence[str]], Iterator[tuple[list[str], Vectors]]]
"""Yields batches of the given texts with their unit vectors."""


class Embedder:
    """A lazily loaded embedding model with a SQLite cache that stores hashes and vectors, but no text.

    Args:
        model: A Hugging Face model id or the path of a local model directory.
        cache_dir: The directory of the cache files.
    """

    def __init__(self, model: str, cache_dir: Path) -> None:
        self.model = model
        self.cache_dir = cache_dir
        self._encoder: Encoder | None = None
        self._load_lock = threading.Lock()

    def load(self) -> None:
        """Import and load the model if it is not loaded yet. Thread-safe."""
        self._get_encoder()

    def embed(self, texts: Sequence[str], on_progress: Callable[[int, int], None] | None = None) -> Vectors:
        """Return one float32 unit vector for each of `texts`.

        `on_progress` receives the completed count and the total count of uncached texts.

        Raises:
            CurationError: If the model cannot be loaded or the cache cannot be used.
        """
        if not texts:
            return np.empty((0, 0), np.float32)
        return _center_vectors(
            self._embed_with_cache(texts, on_progress), self._embed_with_cache(UNRELATED_REQUESTS, None)
        )

    def _embed_with_cache(self, texts: Sequence[str], on_progress: Callable[[int, int], None] | None) -> Vectors:
        if find_model_directory(self.model) is None:
            self.load()  # the cache filename depends on the downloaded revision
        keys = {text: compute_cache_key(text) for text in texts}
        with self._open_cache() as cache:
            select_query = f"SELECT vector FROM {CACHE_TABLE} WHERE key = ?"
            uncached_texts = [text for text, key in keys.items() if not cache.execute(select_query, (key,)).fetchone()]
            uncached_texts.sort(key=len)
            completed_count = 0
            for start in range(0, len(uncached_texts), TEXTS_PER_COMMIT):
                rows = []
                for batch, vectors in self._get_encoder()(uncached_texts[start : start + TEXTS_PER_COMMIT]):
                    rows += [(keys[text], vector.tobytes()) for text, vector in zip(batch, vectors, strict=True)]
                    completed_count += len(batch)
                    if on_progress:
                        on_progress(completed_count, len(uncached_texts))
                with cache:
                    cache.executemany(f"INSERT OR IGNORE INTO {CACHE_TABLE} VALUES (?, ?)", rows)
            # Always read from the cache, so that cold runs, warm runs and concurrent writers get identical bytes.
            vector_bytes = bytearray()
            for text in texts:
                vector_bytes += cache.execute(select_query, (keys[text],)).fetchone()[0]
        return np.frombuffer(vector_bytes, np.float32).reshape(len(texts), -1)

    def _get_encoder(self) -> Encoder:
        with self._load_lock:
            self._encoder = self._encoder or _load_encoder(self.model)
            return self._encoder

    def _open_cache(self) -> AbstractContextManager[sqlite3.Connection]:
        return open_model_cache(self.model, self.cache_dir, CACHE_TABLE, "vector")


def _center_vectors(vectors: Vectors, reference_vectors: Vectors) -> Vectors:
    """Center `vectors` if the model is anisotropic: E5 gives unrelated texts a similarity of 0.7, not near 0."""
    mean_vector = reference_vectors.mean(0)
    return normalize_vectors(vectors - mean_vector) if mean_vector @ mean_vector > 0.4 else vectors


def _load_encoder(model: str) -> Encoder:
    """Use the CTranslate2 conversion of `model`, unless there is a GPU or the model cannot be converted."""
    if model.startswith((".", "/", "~")) and not Path(model).is_dir():
        raise CurationError(f"The embedding model directory {model} does not exist. Correct `mine.embedding_model`.")
    with require_extra("pipeline"):
        has_gpu = ctranslate2.get_cuda_device_count() > 0
    transformer = None
    if not has_gpu:
        if not (find_model_directory(model) and get_conversion_directory(model).exists()):
            transformer = _load_transformer(model)
            if source_directory := find_model_directory(model):
                convert_model(transformer, source_directory, get_conversion_directory(model))
        if encoder := load_conversion(get_conversion_directory(model)):
            return encoder.encode_batches
    return partial(_encode_batches, transformer or _load_transformer(model))


def _load_transformer(model: str) -> SentenceTransformer:
    with require_extra("pipeline"), configure_model_imports():
        model_class = SentenceTransformer  # resolves the lazy import outside the handlers below
        if find_model_directory(model):
            with suppress(Exception):  # an interrupted download is resumed below
                return model_class(model, local_files_only=True)
        try:
            return model_class(model)
        except Exception as error:  # the hub, transformers and safetensors raise unrelated exception types
            raise CurationError(
                f"The embedding model {model} cannot be loaded ({type(error).__name__}). Set `mine.embedding_model` to "
                "a sentence-transformers model on the Hugging Face hub (downloaded once) or to a local model directory."
            ) from error


def _encode_batches(transformer: SentenceTransformer, texts: Sequence[str]) -> Iterator[tuple[list[str], Vectors]]:
    for batch in batched(texts, TEXTS_PER_CALL, strict=False):
        inputs = [text[:MAX_CHARACTERS].encode(errors="replace").decode() for text in batch]
        vectors = transformer.encode(inputs, normalize_embeddings=True, show_progress_bar=False)
        yield list(batch), np.asarray(vectors, np.float32)
