"""Measure the recall and false positives of redaction: the personal data models and the rules.

Usage: python -m benchmarks.redaction DIRECTORY

DIRECTORY contains presidio.jsonl and wnut17_dev.conll. The files in redaction_samples/ were written by a language
model, and their values are invented.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

from curation.privacy.detection.entities import find_text_entities
from curation.privacy.detection.search import find_private_values
from curation.privacy.entity_model import detect_entities
from curation.settings import PrivacySection

SAMPLES_DIRECTORY = Path(__file__).with_name("redaction_samples")
PRIVATE_KINDS = ("name", "address", "phone", "secret")
# The dataset, the span kinds, and whether those spans must be removed.
METRICS = (
    ("presidio", ("PERSON",), True),
    ("presidio", ("STREET_ADDRESS",), True),
    ("presidio", ("PHONE_NUMBER",), True),
    ("wnut", ("person",), True),
    ("wnut", ("product", "location", "corporation"), False),
    ("development", PRIVATE_KINDS, True),
    ("development", ("keep",), False),
    ("holdout", PRIVATE_KINDS, True),
    ("holdout", ("keep",), False),
    ("blind", (*PRIVATE_KINDS, "other"), True),
    ("blind", ("keep",), False),
)


def read_jsonl(path: Path) -> list[dict]:
    """Return the samples in `path`, each with `text` and `spans`."""
    return [json.loads(line) for line in path.read_text().splitlines()]


def read_conll(path: Path) -> list[dict]:
    """Return the sentences in the CoNLL file `path`, in the format of `read_jsonl`."""
    samples = []
    for block in re.split(r"\n\s*\n", path.read_text().strip()):
        text, spans = "", []
        for line in block.splitlines():
            word, tag = line.split("\t")
            if tag[0] == "B":
                spans.append({"kind": tag[2:], "start": len(text)})
            if tag[0] != "O":
                spans[-1]["end"] = len(text) + len(word)
            text += f"{word} "
        samples.append({"text": text.rstrip(), "spans": spans})
    return samples


def main() -> None:
    """Print one Markdown table row per metric."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", default=PrivacySection.model_fields["name_model"].default)
    parser.add_argument("--wnut-step", type=int, default=4, help="read every Nth WNUT sentence")
    arguments = parser.parse_args()
    datasets = {
        "presidio": read_jsonl(arguments.directory / "presidio.jsonl"),
        "wnut": read_conll(arguments.directory / "wnut17_dev.conll")[:: arguments.wnut_step],
        **{path.stem: read_jsonl(path) for path in SAMPLES_DIRECTORY.glob("*.jsonl")},
    }
    entities = detect_entities((sample["text"] for rows in datasets.values() for sample in rows), arguments.model)
    for dataset, kinds, is_private in METRICS:
        counts = Counter[bool]()
        for sample in datasets[dataset]:
            text = sample["text"]
            detected_indexes = {
                index
                for entity in (*entities.get(text, ()), *find_text_entities(text))
                for match in re.finditer(re.escape(entity.text), text)
                for index in range(*match.span())
            } | {index for finding in find_private_values(text) for index in range(finding.start, finding.end)}
            for span in sample["spans"]:
                if span["kind"] in kinds:
                    indexes = {index for index in range(span["start"], span["end"]) if text[index].isalnum()}
                    counts[indexes <= detected_indexes if is_private else bool(indexes & detected_indexes)] += 1
        outcome = "detected whole" if is_private else "changed"
        ratio = counts[True] / counts.total()
        print(f"| {dataset} | {', '.join(kinds)} | {counts[True]} of {counts.total()} {outcome} ({ratio:.2f}) |")


if __name__ == "__main__":
    main()
