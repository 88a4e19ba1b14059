"""The benchmark topics. A worker process imports this module, because it cannot import a package's `__main__`."""

import tempfile
from pathlib import Path

from benchmarks import (
    conversations,
    coverage,
    evaluation,
    evaluation_features,
    guards,
    mining,
    models,
    readers,
    review,
    shapes,
    small,
)
from benchmarks.measure import Options

# A topic is a function that takes the options and an empty directory, and yields lines of Markdown.
TOPICS = {
    "mining": mining.generate_report,
    "conversations": conversations.generate_report,
    "shapes": shapes.generate_report,
    "coverage": coverage.generate_report,
    "models": models.generate_report,
    "readers": readers.generate_report,
    "small": small.generate_report,
    "evaluation": evaluation.generate_report,
    "evaluation-features": evaluation_features.generate_report,
    "guards": guards.generate_report,
    "review": review.generate_report,
}


def run_topic(topic: str, options: Options) -> None:
    with tempfile.TemporaryDirectory(prefix="curation-benchmark-") as directory:
        for line in TOPICS[topic](options, Path(directory)):
            print(line, flush=True)
