import asyncio
import logging
import os
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains

import curation
from curation.demo import agent as demo
from curation.guards import Policy, Roles
from tests.support.paths import ROOT

DATASET = Dataset(name="numbers", cases=[Case(name=f"n{number}", inputs=number) for number in range(4)])


@pytest.fixture(autouse=True)
def propagate_log(monkeypatch):
    monkeypatch.setattr(logging.getLogger("curation"), "propagate", True)  # the CLI disables it


def invert_number(number):
    """A deps factory that raises for 0, which leaves one trial incomplete and the checkpoint in place."""
    return 1 / number


def count_trials(*arguments, **options):
    """Evaluate, and return the number of trials that ran."""
    updates = []
    curation.evaluate(*arguments, **{"deps": invert_number, **options}, progress=lambda *update: updates.append(update))
    return len(updates)


def test_resume_runs_only_incomplete_trials_although_they_mutated_a_closure():
    executed_inputs, blocked_event = [], asyncio.Event()

    async def run_task(number):
        if number == 2 and not blocked_event.is_set():
            blocked_event.set()
            await asyncio.sleep(60)
        executed_inputs.append(number)

    async def interrupt_evaluation():
        evaluation_task = asyncio.ensure_future(curation.evaluate_async(DATASET, run_task, concurrency=1))
        await asyncio.wait_for(blocked_event.wait(), 120)
        evaluation_task.cancel()
        await asyncio.gather(evaluation_task, return_exceptions=True)

    asyncio.run(interrupt_evaluation())
    assert curation.evaluate(DATASET, run_task, resume=True).gate.axes["finished"].scored == 4
    assert sorted(executed_inputs) == [0, 1, 2, 3]
    curation.evaluate(DATASET, run_task, resume=True)
    assert len(executed_inputs) == 8, "a completed run must not be resumed"


def test_a_timestamp_resumes_only_later_checkpoints():
    start_time = datetime.now(UTC)
    count_trials(DATASET, str)
    assert count_trials(DATASET, str, resume=start_time, max_cost_usd=20, concurrency=2) == 1
    assert count_trials(DATASET, str, resume=datetime.now(UTC)) == 4


def test_a_completed_run_supersedes_older_checkpoints():
    count_trials(DATASET, str)
    count_trials(DATASET, str, deps=None)
    assert count_trials(DATASET, str, resume=True) == 4


def create_agent(instructions="Be brief.", temperature=0.0, max_length=3, factor=1, description="A city."):
    class Answer(BaseModel):
        city: str = Field(description=description)

    agent = Agent("test", instructions=instructions, model_settings={"temperature": temperature}, output_type=Answer)

    @agent.tool_plain
    def look_up(code: str = Field(max_length=max_length)) -> int:
        return factor

    return agent


def create_options(answer="a", role="admin", substring="x", **agent_options):
    return {
        "target": create_agent(**agent_options),
        "stubs": {"look_up": lambda code="": answer},
        "policy": Policy(invariants=[Roles({role: ["*"]})]),
        "evaluators": [Contains(substring)],
    }


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({"instructions": "Be thorough."}, "the instructions of the target"),
        ({"temperature": 1.0}, "the model of the target"),
        ({"max_length": 5}, "the tools of the target"),
        ({"factor": 2}, "the tools of the target"),
        ({"description": "A town."}, "the output type of the target"),
        ({"answer": "b"}, "the stubs"),
        ({"role": "guest"}, "the policy"),
        ({"substring": "y"}, "the evaluators"),
    ],
)
def test_objects_are_compared_by_value(change, expected_text, caplog):
    count_trials(DATASET, **create_options())
    assert count_trials(DATASET, **create_options(), resume=True) == 1, caplog.text
    assert count_trials(DATASET, **create_options(**change), resume=True) == 4
    assert expected_text in caplog.text


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [({"timeout_s": 5}, "the setting timeout_s"), ({"deps": lambda number: 2 / number}, "the deps factory")],
)
def test_changed_options_are_named(options, expected_text, caplog):
    count_trials(DATASET, str)
    assert count_trials(DATASET, str, resume=True, **options) == 4
    assert expected_text in caplog.text


def test_a_patched_module_variable_is_a_change(caplog):
    Path("app.py").write_text("MODE = 'a'\ndef task(number): return MODE\n")
    count_trials(DATASET, "app:task")
    assert count_trials(DATASET, "app:task", resume=True) == 1
    sys.modules["app"].MODE = "b"
    assert count_trials(DATASET, "app:task", resume=True) == 4
    assert "app.MODE" in caplog.text


def test_changed_recordings_and_verdicts_are_changes(caplog):
    golden_set = curation.load_set(ROOT / "golden_sets/booking/v1")
    first_record, *other_records = golden_set.records[:3]
    golden_set = replace(golden_set, records=[first_record, *other_records])
    options = {
        "target": demo.fixed_agent,
        "deps": lambda inputs: 1 / 0 if inputs == first_record.inputs else demo.make_deps(inputs),
    }
    count_trials(golden_set, **options)
    assert count_trials(golden_set, **options, resume=True) == 1, caplog.text

    metadata = first_record.metadata.model_copy(update={"reviewer_verdict": "correct"})
    records = [first_record.model_copy(update={"metadata": metadata}), *other_records]
    assert count_trials(replace(golden_set, records=records), **options, resume=True) == 3
    assert "their verdicts" in caplog.text
    recording = golden_set.recordings[first_record.name].model_copy(update={"instructions": "Changed."})
    recordings = golden_set.recordings | {first_record.name: recording}
    assert count_trials(replace(golden_set, recordings=recordings), **options, resume=True) == 3
    assert "the recordings" in caplog.text


APP_SOURCE = """
import os, time, uuid
from pathlib import Path
from pydantic_settings import BaseSettings
import indexed_library, local_package

class Settings(BaseSettings, env_prefix="app_"):
    tone: str = "plain"

START_TIME, SESSION_ID, VARIANT = time.time(), uuid.uuid4().hex, os.environ.get("APP_VARIANT")
PROMPT = Path("prompt.txt").read_text()
os.environ.setdefault("APP_REGION", "north")

def make_deps(number):
    return 1 / number

def task(number):
    import lazy_helper
    with open("app.log", "a") as log:
        log.write(f"{START_TIME} {SESSION_ID} {os.getenv('APP_API_KEY')}")
    documents = [path.read_text() for path in Path("documents").glob("*.md")]
    return [PROMPT, VARIANT, os.getenv("APP_STYLE"), Settings().tone, documents, len(Path("app.log").read_text())]
"""
APP_MODULES = "app", "lazy_helper", "indexed_library", "local_package"
APP_OPTIONS = {"target": "app:task", "deps": "app:make_deps"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    files = {
        "app.py": APP_SOURCE,
        "numbers.yaml": yaml.dump({"cases": [{"inputs": number} for number in range(4)]}),
        "prompt.txt": "Be brief.",
        "lazy_helper.py": "",
        "documents/a.md": "A",
        "site-packages/indexed_library/__init__.py": "",
        "site-packages/indexed_library-1.0.dist-info/RECORD": "indexed_library/__init__.py,sha256=a,0\n",
        "site-packages/local_package/__init__.py": "",
        "site-packages/local_package-1.0.dist-info/RECORD": "local_package/__init__.py,sha256=a,0\n",
        "site-packages/local_package-1.0.dist-info/direct_url.json": "{}",
    }
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setenv("APP_API_KEY", "first-key")
    monkeypatch.setenv("APP_STYLE", "private-style")
    yield
    unload_app()


def unload_app():
    os.environ.pop("APP_REGION", None)
    for name in APP_MODULES:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "name",
    [
        "app.py",
        "lazy_helper.py",
        "prompt.txt",
        "documents/a.md",
        "documents/new.md",
        "site-packages/local_package/__init__.py",
    ],
)
def test_an_edited_file_is_a_change(project, name, caplog):
    count_trials("numbers.yaml", **APP_OPTIONS)
    unload_app()
    with Path(name).open("a") as file:
        file.write("\n# edited")
    assert count_trials("numbers.yaml", **APP_OPTIONS, resume=True) == 4
    assert f"the path {name.removesuffix('/new.md')}" in caplog.text


@pytest.mark.parametrize("name", ["APP_VARIANT", "APP_STYLE", "APP_TONE"])
def test_a_variable_that_the_agent_reads_is_a_change(project, name, monkeypatch, caplog):
    count_trials("numbers.yaml", **APP_OPTIONS)
    unload_app()
    monkeypatch.setenv(name, "other")
    assert count_trials("numbers.yaml", **APP_OPTIONS, resume=True) == 4
    assert f"the environment variable {name}" in caplog.text


def test_the_checkpoint_stores_only_hashes_of_variables(project):
    count_trials("numbers.yaml", **APP_OPTIONS)
    [path] = Path(".curation/journals").iterdir()
    text = "".join(line for line in path.read_text().splitlines() if line.startswith('{"fingerprint"'))
    assert "APP_STYLE" in text and "private-style" not in text and "APP_API_KEY" not in text


def test_an_upgraded_library_is_a_change(project, caplog):
    count_trials("numbers.yaml", **APP_OPTIONS)
    unload_app()
    Path("site-packages/indexed_library-1.0.dist-info").rename("site-packages/indexed_library-2.0.dist-info")
    assert count_trials("numbers.yaml", **APP_OPTIONS, resume=True) == 4
    assert "the library indexed_library" in caplog.text


def test_a_retry_in_the_same_process_resumes(project, caplog):
    start_time = datetime.now(UTC)
    count_trials("numbers.yaml", **APP_OPTIONS)
    assert count_trials("numbers.yaml", **APP_OPTIONS, resume=start_time) == 1, caplog.text


def run_python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": f"site-packages{os.pathsep}{ROOT}"} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def test_reports_and_renewed_credentials_do_not_prevent_resuming_in_a_new_process(project):
    arguments = "-m", "curation", "eval", "numbers.yaml", "--target", "app:task", "--deps", "app:make_deps"
    assert "Pass --resume" in run_python(*arguments, "--save", "results.json", "--markdown", "gate.md").stderr
    stderr = run_python(*arguments, "--resume", APP_API_KEY="second-key", UNRELATED="1").stderr
    assert "Running 1 trial of" in stderr, stderr


def test_objects_have_the_same_hashes_in_a_new_process():
    script = "from tests.evaluation.test_resume import *; print(count_trials(DATASET, **create_options(), resume=True))"
    results = [run_python("-c", script, PYTHONHASHSEED=seed) for seed in "12"]
    assert [result.stdout.strip() for result in results] == ["4", "1"], results[1].stderr
