"""A multilingual entity classifier: a small trained head on the first layers of a frozen XLM-RoBERTa encoder.

benchmarks/entity_head/train.py produces the weights.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy import torch
lazy from safetensors.torch import load_file
lazy from transformers import AutoModel

from curation.inference.model_cache import find_model_directory

ENCODER = "FacebookAI/xlm-roberta-base"
ENCODER_LAYER_COUNT = 6  # later layers cost time and add no accuracy
LABELS = ("other", "name", "street", "secret", "phone", "place", "product")
WEIGHTS_PATH = Path(__file__).with_name("entity_head.safetensors")


def get_revision() -> str:
    """Return a value that changes with the head's weights and with the revision of the downloaded encoder."""
    return f"{hashlib.sha256(WEIGHTS_PATH.read_bytes()).hexdigest()} {find_model_directory(ENCODER)}"


def load_encoder(*, offline: bool) -> Any:
    """Return the truncated encoder. With `offline`, it must already be downloaded."""
    return AutoModel.from_pretrained(
        ENCODER, num_hidden_layers=ENCODER_LAYER_COUNT, add_pooling_layer=False, local_files_only=offline
    )


def create_head() -> Any:
    """Return the untrained layers of the head. Together they read a window of five tokens."""
    shapes = (768, 96, 1), (96, 64, 3), (64, len(LABELS), 3)
    return torch.nn.ModuleList(torch.nn.Conv1d(*shape, padding="same") for shape in shapes)


def compute_logits(head: Any, hidden_states: Any, attention_mask: Any) -> Any:
    """Return the logits of `LABELS` for each token of a padded batch. Padding does not affect them."""
    values = hidden_states.transpose(1, 2)
    for index, layer in enumerate(head):
        values = layer((torch.nn.functional.gelu(values) if index else values) * attention_mask[:, None])
    return values.transpose(1, 2)


def load_classifier(*, offline: bool) -> Callable[[Any], Any]:
    """Return a function from a tokenizer's padded batch to logits. With `offline`, the encoder is not downloaded."""
    encoder, head = load_encoder(offline=offline), create_head()
    head.load_state_dict(load_file(WEIGHTS_PATH))
    return lambda batch: compute_logits(head, encoder(**batch).last_hidden_state, batch["attention_mask"])
