import re
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution
from setuptools.config.pyprojecttoml import apply_configuration

from curation import load_set
from tests.support.base_install import PIPELINE_MODULES, run_cli_without_modules
from tests.support.paths import ROOT


def test_help_does_not_import_heavy_dependencies():
    assert (
        "mine"
        in run_cli_without_modules([*PIPELINE_MODULES, "pydantic", "pydantic_ai", "boto3", "jinja2"], "--help").stdout
    )


def test_inspecting_the_public_modules_resolves_no_lazy_import():
    script = (
        "import sys, curation, curation.capture, curation.guards;"
        "[getattr(module, name) for module in (curation, curation.capture, curation.guards) for name in dir(module)];"
        "assert not {'curation.api', 'curation.guards.policy', 'pydantic_ai.mcp'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_evaluation_does_not_import_the_mcp_client():
    script = "import sys, curation.evaluation.api; assert 'fastmcp' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_base_install_supports_show_and_reports_missing_pipeline_extra():
    assert (
        "Failure groups"
        in run_cli_without_modules(PIPELINE_MODULES, "show", "booking", "--out", ROOT / "golden_sets").stdout
    )
    result = run_cli_without_modules(PIPELINE_MODULES, "mine", ROOT / "tests/data")
    assert result.returncode == 2 and 'pip install ".[pipeline]"' in result.stderr


def test_the_build_finds_every_package():
    distribution = Distribution({"src_root": str(ROOT)})
    apply_configuration(distribution, ROOT / "pyproject.toml")
    distribution.set_defaults()
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("curation/**/__init__.py")}
    assert set(distribution.packages) >= packages | {"curation.flows"}


def test_demo_mines_traces_and_runs_the_gate(cli):
    Path("curation.toml").write_text('[mine]\nenvironment = "none of the demo\'s business"')
    result = cli("demo")
    assert result.code == 0 and "scripted fake" in result.out
    assert re.search(r"Gate failed.*\n  flight_id: .*Sunday.*Friday.*Gate passed.*Gate failed", result.out, re.DOTALL)
    assert re.search(r"no retry, no feedback.*\n.*Sunday.*\n +Booked .* on Friday.*\n +Risk .*weekday", result.out)
    assert re.search(r'business class.*\n +actions: .*cabin: expected "business", got "premium"', result.out, re.I)
    assert len(result.out.splitlines() + result.err.splitlines()) <= 28
    golden_set = load_set("demo")
    assert len(golden_set.manifest.signatures) >= 4
    assert any(call.server for recording in golden_set.recordings.values() for call in recording.calls)
