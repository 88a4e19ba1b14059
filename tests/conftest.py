import os
import sys
import tempfile
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

# Set before any AWS or Prefect import, so that all network traffic stays on loopback.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:5000",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    PREFECT_HOME=tempfile.mkdtemp(prefix="prefect-"),
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS="90",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    CURATION_PRIVACY__NAME_MODEL="off",  # a test that needs a model uses the `name_model` fixture
)

pytest_plugins = ["tests.support.aws", "tests.support.bedrock", "tests.support.prefect_server"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_working_directory(tmp_path, monkeypatch):
    """Run each test in an empty working directory, and undo its changes to `sys.path` and its local imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for path in tmp_path.glob("*.py"):  # Another test may write a module with the same name.
        if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
            del sys.modules[path.stem]


@pytest.fixture
def name_model(monkeypatch):
    """Enable the smaller of the two default redaction models, which detects only names, and return its id."""
    monkeypatch.setenv("CURATION_PRIVACY__NAME_MODEL", model := "dslim/bert-base-NER-uncased")
    return model


@pytest.fixture
def cli(monkeypatch, capsys):
    """Return a function that runs the CLI in this process, which avoids re-importing torch in each test."""
    from curation.cli import main

    def run_cli(*arguments):
        monkeypatch.setattr("sys.argv", ["curation", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        return SimpleNamespace(code=exit_info.value.code or 0, out=stdout, err=stderr)

    return run_cli
