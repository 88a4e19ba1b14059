import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from curation.errors import CurationError
from curation.inference.embeddings import DEFAULT_MODEL, Embedder

TEXTS = ["I lost my card", "My card has gone missing", "Will it rain in Leeds tomorrow?", "I lost my card"]


@pytest.fixture(scope="module")
def reference_model():
    from sentence_transformers import SentenceTransformer

    Embedder(DEFAULT_MODEL, None).load()
    return SentenceTransformer(DEFAULT_MODEL, local_files_only=True)


@pytest.fixture
def embedder(tmp_path):
    return Embedder(DEFAULT_MODEL, tmp_path / "cache")


@pytest.fixture
def conversion_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("curation.inference.converted_encoder.HF_ASSETS_CACHE", tmp_path / "assets")


def test_vectors_match_unmodified_sentence_transformers(embedder, reference_model):
    texts = [*TEXTS, "", "thanks!", "天气", "word " * 50_000]
    vectors = embedder.embed(texts)
    assert vectors.dtype == np.float32
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert (vectors * reference_model.encode(texts)).sum(1).min() >= 0.98


@pytest.mark.usefixtures("conversion_cache")
def test_model_that_cannot_be_converted_runs_in_sentence_transformers(reference_model, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling

    model = SentenceTransformer(modules=[reference_model[0], Pooling(384, "max")])
    model.save("model", create_model_card=False)
    vectors = Embedder("model", tmp_path / "cache")._embed_with_cache(TEXTS, None)
    assert np.allclose(vectors, model.encode(TEXTS, normalize_embeddings=True), atol=1e-5)


def test_distinct_texts_are_embedded_once_and_cache_contains_no_text(embedder):
    progress = []
    embedder.embed(TEXTS, lambda *counts: progress.append(counts))
    assert progress[-1] == (3, 3)
    embedder.embed([*TEXTS, "Something else"], lambda *counts: progress.append(counts))
    assert progress[-1] == (1, 1)
    [cache_path] = embedder.cache_dir.iterdir()
    assert b"card" not in cache_path.read_bytes()


@pytest.mark.parametrize("cache_directory", ["cache", "empty"])
def test_new_process_returns_identical_bytes_without_importing_torch(embedder, cache_directory):
    script = f"""
import pathlib, sys
from curation.inference.embeddings import DEFAULT_MODEL
from curation.inference.embeddings import Embedder
sys.stdout.buffer.write(Embedder(DEFAULT_MODEL, pathlib.Path({cache_directory!r})).embed({TEXTS!r}).tobytes())
assert "torch" not in sys.modules
"""
    uncached_vectors = embedder.embed(TEXTS)
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
        == uncached_vectors.tobytes()
    )


def test_vector_is_independent_of_batch(embedder, tmp_path):
    texts = [f"Please move {'my very ' * (number % 5)}booking to gate {number}" for number in range(100)]
    subset_vectors = Embedder(DEFAULT_MODEL, tmp_path / "other").embed(texts[:7])
    assert np.allclose(embedder.embed(texts)[:7], subset_vectors, atol=1e-6)


def test_concurrent_cache_writers_return_identical_vectors(embedder):
    writers = [embedder, Embedder(DEFAULT_MODEL, embedder.cache_dir)]
    for writer in writers:
        writer.load()
    with ThreadPoolExecutor() as pool:
        first_vectors, second_vectors = pool.map(lambda writer: writer.embed(TEXTS), writers)
    assert first_vectors.tobytes() == second_vectors.tobytes()


@pytest.mark.usefixtures("conversion_cache")
def test_modified_local_model_invalidates_cache(reference_model, tmp_path):
    reference_model.save("model", create_model_card=False)
    local_embedder = Embedder("model", tmp_path / "cache")
    assert (local_embedder.embed(TEXTS) * reference_model.encode(TEXTS)).sum(1).min() >= 0.98
    reference_model.save("model", create_model_card=False)
    progress = []
    local_embedder.embed(TEXTS, lambda *counts: progress.append(counts))
    assert progress[-1] == (3, 3)


def test_empty_model_directory_raises_curation_error(tmp_path):
    (tmp_path / "empty").mkdir()
    with pytest.raises(CurationError, match="empty cannot be loaded"):
        Embedder(str(tmp_path / "empty"), tmp_path / "cache").embed(TEXTS)


def test_missing_model_directory_is_named(tmp_path):
    with pytest.raises(CurationError, match=r"directory \./missing does not exist"):
        Embedder("./missing", tmp_path / "cache").embed(TEXTS)


def test_corrupt_cache_raises_curation_error(embedder):
    embedder.embed(TEXTS)
    [cache_path] = embedder.cache_dir.iterdir()
    cache_path.write_bytes(b"not a database" * 100)
    with pytest.raises(CurationError, match="Delete it"):
        embedder.embed(TEXTS)


def test_downloaded_model_loads_without_output_or_network_requests(reference_model):
    requests = []

    class FakeHubHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    script = (
        "import pathlib, curation.inference.embeddings as e; e.Embedder(e.DEFAULT_MODEL, pathlib.Path()).embed(['Hi'])"
    )
    with HTTPServer(("127.0.0.1", 0), FakeHubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
        hub.shutdown()
    assert (result.returncode, result.stdout, result.stderr, requests) == (0, b"", b"", [])
