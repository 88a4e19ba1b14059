import subprocess
import sys

import pytest

TEST_MODULE = """
from pydantic_evals import Case, Dataset

def double(number):
    if number == 0:
        raise OSError("refused ann.lee@gmail.com")
    return 2 * number

def build_dataset(numbers):
    return Dataset(name="doubles", cases=[Case(inputs=number) for number in numbers])

def test_with_crash(golden_gate):
    golden_gate(build_dataset(range(20)), double)

def test_without_crash(golden_gate):
    golden_gate(build_dataset([1]), double)
"""


def run_python(*arguments, directory):
    return subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("options", [[], ["-n", "1"]])
def test_passing_gate_shows_crashes_in_a_quiet_run_with_warnings_as_errors(tmp_path, options):
    (tmp_path / "test_agent.py").write_text(TEST_MODULE)
    process = run_python("-m", "pytest", "-q", "-W", "error", *options, directory=tmp_path)
    assert process.returncode == 0, process.stdout
    assert process.stdout.count("Crashed: 1 trial with OSError: refused user1@example.com") == 1
    assert "test_with_crash" in process.stdout and "test_without_crash" not in process.stdout


def test_plugin_imports_no_evaluation_code_unless_the_fixture_runs(tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(): pass")
    script = (
        "import pytest, sys; pytest.main(['-q']); print(*(name for name in sys.modules if name.startswith('curation')))"
    )
    modules = run_python("-c", script, directory=tmp_path).stdout.splitlines()[-1].split()
    assert "curation.pytest_plugin" in modules
    assert [name for name in modules if name.startswith(("curation.evaluation", "curation.report"))] == []
