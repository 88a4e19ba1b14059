"""The embedding matrix type and L2 normalization."""

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


def normalize_vectors(vectors: NDArray[np.floating]) -> Vectors:
    """Return `vectors` as float32, with each row scaled to unit length. Zero rows stay zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30), np.float32)
