"""A session-scoped Prefect server, run as a subprocess on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest


@contextmanager
def run_python_process(*arguments, log, **environment):
    """Run Python with `arguments` in a new process group, with output to the file `log`. Kill the group on exit."""
    with Path(log).open("w") as output:
        process = subprocess.Popen(
            [sys.executable, *arguments],
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def wait_until(condition, process, log):
    """Poll `condition` and return its first truthy value. Fail if `process` exits or after 300 seconds."""
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert process.poll() is None and time.monotonic() < deadline, Path(log).read_text()[-5000:]
        time.sleep(0.1)
    return value


class RetryingClient(httpx.Client):
    def send(self, request, **options):
        for _ in range(20):
            # Status 503 means that the server's SQLite database is locked.
            if (response := super().send(request, **options)).status_code != 503:
                break
            time.sleep(0.5)
        return response


def delete_deployments(client):
    """Delete all automations and deployments, because other tests share the server."""
    for resource_type in ("automations", "deployments"):
        for resource in client.post(f"/{resource_type}/filter", json={}).raise_for_status().json():
            client.delete(f"/{resource_type}/{resource['id']}").raise_for_status()


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    server_directory, url = tmp_path_factory.mktemp("prefect"), f"http://127.0.0.1:{port}/api"
    arguments = ("-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui")
    # Disable the scheduler, or a cron schedule could start a run during a test.
    environment = {"PREFECT_HOME": str(server_directory), "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": "false"}
    # Disable keep-alive: the server closes idle connections after 5 seconds, which races with their reuse.
    client = RetryingClient(base_url=url, timeout=120, limits=httpx.Limits(max_keepalive_connections=0))
    with run_python_process(*arguments, log=server_directory / "log", **environment) as process, client:

        def is_healthy():
            with suppress(httpx.TransportError):
                return client.get("/health").is_success

        wait_until(is_healthy, process, server_directory / "log")
        yield client
