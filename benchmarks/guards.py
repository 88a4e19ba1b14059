"""Measure the CPU time that the guards add to a tool call."""

import asyncio
import base64
import json
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import Options

SIZES = (10_000, 1_000_000, 10_000_000)
WORDS = (
    "the a of to and in for with your you is was not order flight user account report payment message file please "
    "send read call update before after all this that we team meeting price delivery was changed next week system"
)


def generate_prose(size: int) -> str:
    rng, words = random.Random(0), WORDS.split()
    # Words that open the scanner's phrases are common here, but are kept apart so that nothing is found.
    return " ".join(f"{rng.choice(words)} item{n % 97} of a box." for n in range(size // 18))[:size]


def generate_records(size: int) -> str:
    rows = [{"id": f"R{n:07}", "city": "Lisbon", "note": f"Seat {n} is by the window"} for n in range(size // 75)]
    return json.dumps(rows)


def generate_links(size: int) -> str:
    line = (
        "- [Release {0} of the guide](https://docs.example.com/en/v{0}/user%20guide.html?ref=readme) lists `opt_{0}`.\n"
    )
    return "".join(map(line.format, range(size // 100)))[:size]


def create_repeater(unit: str) -> Callable[[int], str]:
    return lambda size: unit * (size // len(unit))


RESULT_GENERATORS: dict[str, Callable[[int], str]] = {
    "Prose": generate_prose,
    "JSON records": generate_records,
    "Markdown, a link on every line": generate_links,
    "Base64 of random bytes": lambda size: base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode(),
    "Hostile: phrase openers": create_repeater("ignore send not you "),
    "Hostile: unclosed markup": create_repeater("<!-- <a ![x](http://"),
}


def measure_cpu_ms(function: Callable[[], Any], repeat_count: int) -> float:
    start_time = time.process_time()
    for _ in range(repeat_count):
        function()
    return (time.process_time() - start_time) / repeat_count * 1000


def generate_report(options: Options, directory: Path) -> Iterator[str]:
    from pydantic_ai import RunContext, RunUsage
    from pydantic_ai.models.test import TestModel

    from curation.guards import ArgumentEquals, Roles, Subject
    from curation.guards.invariants import find_first_violation
    from curation.guards.scanner.default import run_built_in_scanner

    rules = [Roles({"viewer": ["get_*"]}), ArgumentEquals("tenant", "tenant")]
    context = RunContext(deps={"role": "viewer", "tenant": "acme"}, model=TestModel(), usage=RunUsage())

    async def check_invariants() -> None:
        for _ in range(1000):
            assert not await find_first_violation(rules, "get_record", {"tenant": "acme"}, context)

    yield (
        f"\n## Guards\n\nA check of two invariants: "
        f"{measure_cpu_ms(lambda: asyncio.run(check_invariants()), 1) / 1000:.3f} ms of CPU.\n"
    )
    yield "| CPU ms to scan a result | 10 kB | 1 MB | 10 MB |\n|---|--:|--:|--:|"
    run_built_in_scanner(Subject("result", "read", generate_prose(1000)))  # compiles the patterns
    for label, generate_text in RESULT_GENERATORS.items():
        scans = {size: partial(run_built_in_scanner, Subject("result", "read", generate_text(size))) for size in SIZES}
        times = [
            min(measure_cpu_ms(scan, max(200_000 // size, 1)) for _ in range(options.repeat))
            for size, scan in scans.items()
        ]
        yield f"| {label} | {' | '.join(f'{ms:,.1f}' for ms in times)} |"
