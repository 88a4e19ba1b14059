"""Measure curation beside plain baselines, on traffic that is generated here."""

import argparse
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measure import Options
from benchmarks.topics import TOPICS, run_topic

INTERFACES = ["cli", "api", "flow", "store", "pytest"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)} (default: all)")
    parser.add_argument("--runs", type=int, nargs="+", default=[20_000], help="sizes of the 30 days of traffic")
    parser.add_argument("--prompts", type=Path, help="a CSV of requests: a header, then a text and a label per row")
    parser.add_argument(
        "--conversations",
        type=Path,
        help="gzipped JSON Lines of chat `messages`, for conversations and evaluation-features",
    )
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--repeat", type=int, default=1, help="measure this often and keep the fastest")
    parser.add_argument("--no-baseline", dest="baseline", action="store_false", help="measure the product alone")
    arguments = vars(parser.parse_args())
    topics = arguments.pop("topics") or list(TOPICS)
    if unknown_topics := set(topics) - set(TOPICS):
        parser.error(f"no such topic: {', '.join(sorted(unknown_topics))}")
    options = Options(**arguments)
    if min(options.runs) < 300 or options.repeat < 1:
        parser.error("--runs must be at least 300, and --repeat at least 1")
    for path in (options.prompts, options.conversations):
        if path and not path.is_file():
            parser.error(f"{path}: no such file")
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"{machine}, Python {platform.python_version()}", flush=True)
    for topic in topics:
        # A child's peak memory starts at its parent's, so no topic may run in a process that another has grown.
        with ProcessPoolExecutor(1) as process:
            process.submit(run_topic, topic, options).result()


if __name__ == "__main__":
    main()
