"""The mining baseline: `python plain_mining.py TRACES` writes cases.yaml, with every library on its defaults.

It reads only the generated traffic, and has no window, redaction, versions or report.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from hdbscan import HDBSCAN
from pydantic_evals import Case, Dataset
from sentence_transformers import SentenceTransformer

CASES = 300


def find_failures(line: str) -> list[tuple[str, str]]:
    """Return the request and first error of each run in the OTLP `line` that retried."""
    failures = []
    for batch in json.loads(line)["resourceSpans"]:
        for span in (span for scope_spans in batch["scopeSpans"] for span in scope_spans["spans"]):
            for attribute in span.get("attributes", []):
                if attribute["key"] == "pydantic_ai.all_messages":
                    parts = [part for turn in json.loads(attribute["value"]["stringValue"]) for part in turn["parts"]]
                    if error := find_first_error(parts):
                        failures.append((next(part["content"] for part in parts if part["type"] == "text"), error))
    return failures


def find_first_error(parts: list[dict[str, Any]]) -> str | None:
    """Return the first result of a tool that is called twice in `parts`, which indicates a retry."""
    calls = Counter(part["name"] for part in parts if part["type"] == "tool_call")
    answers = (part for part in parts if part["type"] == "tool_call_response")
    return next((str(answer["result"]) for answer in answers if calls[answer["name"]] > 1), None)


def main(traces: Path) -> None:
    failures = []
    for path in sorted(traces.iterdir()):
        with path.open(encoding="utf-8") as file:
            failures += [failure for line in file for failure in find_failures(line)]
    vectors = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode([" ".join(f) for f in failures])
    # The first member of every cluster, then the second, and so on.
    cluster_counts: Counter[int] = Counter()
    ranked_indices = []
    for index, label in enumerate(HDBSCAN().fit_predict(vectors)):
        ranked_indices.append((cluster_counts[label], index))
        cluster_counts[label] += 1
    cases: list[Case[str, Any, str]] = [
        Case(name=f"case-{index}", inputs=failures[index][0], metadata=failures[index][1])
        for _, index in sorted(ranked_indices)[:CASES]
    ]
    Dataset(name="baseline", cases=cases).to_file("cases.yaml")
    print(f"{len(cases)} cases from {len(failures)} failures")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
