"""Synthetic embedding vectors."""

import numpy as np


def generate_clustered_vectors(sizes, seed=0, noise_scale=0.8, dimensions=96):
    """Return unit vectors in clusters of `sizes` around orthogonal axes, and the cluster label of each vector."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = rng.normal(size=(len(labels), dimensions)) * noise_scale / dimensions**0.5
    vectors = np.eye(dimensions)[labels] + noise
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32), labels
