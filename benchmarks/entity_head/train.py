"""Train the head in curation/inference/entity_head.py on generated sentences. It takes about five CPU minutes.

Usage: pip download --no-deps django && python -m benchmarks.entity_head.train django-*.whl
"""

import argparse
import random
from itertools import batched
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer

from benchmarks.entity_head.sentences import Segment, generate_sentences, read_ordinary_texts
from curation.inference.entity_head import ENCODER, LABELS, WEIGHTS_PATH, compute_logits, create_head, load_encoder

SENTENCE_COUNT = 12_000
BATCH_SIZE = 32
EPOCH_COUNT = 5

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""Hidden states, attention mask and label indexes."""


def encode_sentences(sentences: list[list[Segment]]) -> list[Batch]:
    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER), load_encoder(offline=False)
    texts = ["".join(text for text, _ in segments) for segments in sentences]
    lengths = list(map(len, tokenizer(texts)["input_ids"]))
    batches = []
    for indexes in batched(sorted(range(len(texts)), key=lengths.__getitem__), BATCH_SIZE, strict=False):
        inputs = tokenizer([texts[i] for i in indexes], padding=True, return_offsets_mapping=True, return_tensors="pt")
        labels = []
        for index, offsets in zip(indexes, inputs.pop("offset_mapping").tolist(), strict=True):
            character_labels = [LABELS.index(label) for text, label in sentences[index] for _ in text]
            labels.append([character_labels[end - 1] if end > start else -100 for start, end in offsets])
        with torch.no_grad():
            batches.append((encoder(**inputs).last_hidden_state.half(), inputs["attention_mask"], torch.tensor(labels)))
    return batches


def train_head(batches: list[Batch]) -> torch.nn.ModuleList:
    """Train on standardized hidden states, then fold the standardization into the first layer."""
    sample = torch.cat([states[mask.bool()] for states, mask, _ in batches[::4]]).float()
    mean, deviation = sample.mean(0), sample.std(0)
    head = create_head()
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=EPOCH_COUNT * len(batches))
    for _ in range(EPOCH_COUNT):
        for states, mask, labels in random.sample(batches, len(batches)):
            logits = compute_logits(head, torch.nn.functional.dropout((states - mean) / deviation, 0.3), mask)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, label_smoothing=0.02).backward()
            optimizer.step()
            scheduler.step()
    with torch.no_grad():
        head[0].weight /= deviation[:, None]
        head[0].bias -= head[0].weight[..., 0] @ mean
    return head


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("django_wheel", type=Path)
    ordinary_texts = read_ordinary_texts(parser.parse_args().django_wheel)
    random.seed(0)
    torch.manual_seed(0)
    batches = encode_sentences(list(generate_sentences(SENTENCE_COUNT, ordinary_texts, seed=0)))
    save_file(train_head(batches).state_dict(), WEIGHTS_PATH)


if __name__ == "__main__":
    main()
