"""Run the CLI without the packages of the pipeline extra."""

import subprocess
import sys

PIPELINE_MODULES = [
    "torch",
    "prefect",
    "polars",
    "pyarrow",
    "sentence_transformers",
    "hdbscan",
    "scipy",
    "loky",
    "numpy",
]


def run_cli_without_modules(modules, *arguments):
    """Run the CLI with `arguments` in a subprocess in which importing any of `modules` fails."""
    script = f"import sys; sys.modules.update(dict.fromkeys({modules})); from curation.cli import main; main()"
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
