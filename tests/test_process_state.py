"""Speedups must not change the state of a process that calls the Python API."""

import gc
import subprocess
import sys
from pathlib import Path

from curation._internal.garbage_collection import pause_garbage_collection


def run_script(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def test_unclosed_file_is_flushed_at_exit_after_a_model_import():
    run_script("""
from curation.inference.model_cache import configure_model_imports
def write_log():
    cycle = [open("log.txt", "w")]
    cycle.append(cycle)
    cycle[0].write("saved")
    return cycle
log = write_log()
with configure_model_imports():
    pass
""")
    assert Path("log.txt").read_text() == "saved"


def test_import_mode_is_unchanged_outside_the_cli():
    script = """
import sys
from curation._internal.lazy_imports import defer_imports
with defer_imports(("hdbscan",), ("scipy.stats",)):
    print(sys.get_lazy_imports(), sys.get_lazy_imports_filter())
"""
    assert run_script(script) == "normal None\n"


def test_garbage_collector_is_enabled_after_overlapping_pauses():
    first_pause, second_pause = pause_garbage_collection(), pause_garbage_collection()
    first_pause.__enter__()
    second_pause.__enter__()
    assert not gc.isenabled()
    first_pause.__exit__(None, None, None)
    second_pause.__exit__(None, None, None)
    assert gc.isenabled()


def test_mining_starts_its_workers_without_the_slow_imports():
    script = "import sys, curation.mining.pipeline; print({'polars', 'pyarrow', 'numpy'} & sys.modules.keys())"
    assert run_script(script) == "set()\n"


def test_worker_exits_if_its_parent_ended_during_startup():
    script = "import time, curation.store.workers as workers; workers._initialize_worker('os', -1); time.sleep(60)"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (process.returncode, process.stderr) == (1, b"")
