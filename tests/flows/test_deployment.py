"""Deployment tests against a Prefect server and worker, run as subprocesses on loopback."""

import os
import shutil
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import pytest

import curation
from curation.store.run_store import RunStore
from tests.support.paths import ROOT
from tests.support.prefect_server import delete_deployments, run_python_process, wait_until
from tests.support.store import read_stored_rows
from tests.support.traffic import NOW, write_daily_traffic

FLOW_NAMES = {"ingest", "mine", "evaluate", "monitor", "backfill"}
BACKFILL_SCRIPT = f"""
from curation.flows.backfill import backfill
backfill("{NOW.date() - timedelta(days=31)}", "{NOW.date()}", ["in"])
"""


@pytest.fixture
def api(prefect_server, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", str(prefect_server.base_url).rstrip("/"))
    monkeypatch.setenv("PREFECT_WORKER_QUERY_SECONDS", "1")
    monkeypatch.setenv("PREFECT_RUNNER_POLL_FREQUENCY", "1")

    def post_json(path, **body):
        return prefect_server.post(path, json=body).raise_for_status().json()

    yield post_json
    delete_deployments(prefect_server)


def get_deployments(api):
    return {deployment["entrypoint"].rpartition(".")[2]: deployment for deployment in api("/deployments/filter")}


def poll_finished_runs(api, count):
    """Return the finished runs in start order once there are `count` of them or one has failed, else None."""
    flow_names = {deployment["id"]: name for name, deployment in get_deployments(api).items()}
    runs = api("/flow_runs/filter", sort="START_TIME_ASC", deployments={"id": {"any_": list(flow_names)}})
    finished_runs = [
        (flow_names[run["deployment_id"]], run["state_type"], run["state"]["message"])
        for run in runs
        if run["end_time"]
    ]
    time.sleep(0.5)
    return (
        finished_runs
        if len(finished_runs) >= count or any(state != "COMPLETED" for _, state, _ in finished_runs)
        else None
    )


def test_init_writes_prefect_yaml_and_never_overwrites_it(cli):
    assert cli("init").code == 0
    assert Path("prefect.yaml").read_text() == (ROOT / "prefect.yaml").read_text()
    Path("prefect.yaml").write_text("name: mine")
    cli("init")
    assert Path("prefect.yaml").read_text() == "name: mine"


def test_first_ingest_triggers_mining_and_evaluation(tmp_path, api, cli, bucket, bedrock, monkeypatch):
    write_daily_traffic(tmp_path / "in", 1)
    Path("app.py").write_text("def answer(inputs):\n    return 'Done.'\n")
    assert cli("init", "--target", "app:answer").code == 0
    location_settings = f'sources = ["in"]\nhome = "s3://{bucket}/sets"\nresults = "s3://{bucket}/results"\n'
    Path("curation.toml").write_text(location_settings + Path("curation.toml").read_text())
    monkeypatch.setenv("CURATION_STORE__LOCATION", f"s3://{bucket}/store")

    with run_python_process(
        "-m", "prefect", "worker", "start", "--pool", "curation", "--type", "process", log="log"
    ) as worker:
        wait_until(lambda: api("/work_pools/filter"), worker, "log")
        subprocess.run([sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"], check=True)
        deployments = get_deployments(api)
        assert {name for name, deployment in deployments.items() if deployment["schedules"]} == FLOW_NAMES - {
            "backfill"
        }
        assert [deployment["global_concurrency_limit"]["limit"] for deployment in deployments.values()] == [1] * 5
        fields = [
            field
            for deployment in deployments.values()
            for field in deployment["parameter_openapi_schema"]["properties"].values()
        ]
        assert all(field["description"] for field in fields)

        api(f"/deployments/{deployments['ingest']['id']}/create_flow_run")
        runs = wait_until(lambda: poll_finished_runs(api, 3), worker, "log")
        assert runs == [(name, "COMPLETED", None) for name in ("ingest", "mine", "evaluate")]

    [name] = [key.split("/")[0] for key in RunStore(f"s3://{bucket}/sets").storage.list() if "manifest" in key]
    assert len(bedrock.requests) > len(curation.load_set(name).records) > 0
    assert f"first-runs/{name}.json" in RunStore(f"s3://{bucket}/results").storage.list()
    artifact_prefixes = {artifact["key"].partition("-")[0] for artifact in api("/artifacts/filter") if artifact["key"]}
    assert {"stored", "mine", "gate"} <= artifact_prefixes
    assert "on the flight" not in str(api("/logs/filter")) + Path("log").read_text()


def test_serve_runs_the_same_deployments_with_no_worker(tmp_path, api):
    from curation.flows.backfill import backfill

    # An earlier `prefect deploy` leaves the deployment attached to its work pool.
    api("/work_pools/", name="earlier", type="process")
    pull_step = {"prefect.deployments.steps.set_working_directory": {"directory": str(tmp_path)}}
    flow_id = api("/flows/", name=backfill.name)["id"]
    api(
        "/deployments/",
        name="manual",
        flow_id=flow_id,
        work_pool_name="earlier",
        pull_steps=[pull_step],
        entrypoint="earlier",
    )
    write_daily_traffic(tmp_path / "in", 1, run_count=2)
    with run_python_process("-m", "curation", "serve", log="log") as process:
        wait_until(lambda: get_deployments(api).keys() == FLOW_NAMES, process, "log")
        deployments = get_deployments(api)
        assert deployments["monitor"]["schedules"][0]["schedule"]["cron"] == "45 * * * *"
        assert deployments["monitor"]["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
        assert len(api("/automations/filter")) == 2
        parameters = {"first_day": str(NOW.date() - timedelta(days=2)), "last_day": str(NOW.date()), "sources": ["in"]}
        api(f"/deployments/{deployments['backfill']['id']}/create_flow_run", parameters=parameters)
        assert wait_until(lambda: poll_finished_runs(api, 1), process, "log") == [("backfill", "COMPLETED", None)]
    assert len(read_stored_rows()) == 2


def test_serve_reads_the_singular_schedule_key():
    from curation.flows.serve import load_deployments

    config = Path("prefect.yaml")
    entry = "name: daily, entrypoint: curation.flows.ingest.ingest, schedule: {cron: 5 4 * * *, day_or: null}"
    config.write_text(f"deployments: [{{{entry}}}]")
    [deployment] = load_deployments(config)
    assert [schedule.schedule.cron for schedule in deployment.schedules] == ["5 4 * * *"]
    config.write_text(f"deployments: [{{{entry}, schedules: []}}]")
    with pytest.raises(curation.CurationError, match="both `schedule` and `schedules`"):
        load_deployments(config)


def test_serve_updates_a_deployed_schedule_whose_slug_was_omitted_or_replaced(api, monkeypatch):
    from curation.flows.serve import serve_deployments
    from prefect.settings import PREFECT_API_URL, temporary_settings

    def serve_schedules(schedules):
        entry = f"name: daily, entrypoint: curation.flows.ingest.ingest, {schedules}"
        Path("prefect.yaml").write_text(f"deployments: [{{{entry}}}]")
        serve_deployments(Path("prefect.yaml"))
        return [(entry["slug"], entry["schedule"]["cron"]) for entry in get_deployments(api)["ingest"]["schedules"]]

    monkeypatch.setattr("prefect.serve", lambda deployment: deployment.apply())
    monkeypatch.setattr("os.environ", os.environ.copy())
    with temporary_settings({PREFECT_API_URL: os.environ["PREFECT_API_URL"]}):
        serve_schedules("schedules: [{cron: 1 1 * * *, slug: old}]")
        assert serve_schedules("schedule: {cron: 2 2 * * *}") == [("old", "2 2 * * *")]
        assert serve_schedules("schedule: {cron: 3 3 * * *, slug: new, replaces: old}") == [("new", "3 3 * * *")]
        with pytest.raises(curation.CurationError, match=r"ingest/daily a `slug`.*slugs new"):
            serve_schedules("schedules: [{cron: 4 4 * * *}, {cron: 5 5 * * *}]")


def test_relative_data_locations_are_rejected_in_a_temporary_clone(api, monkeypatch):
    from curation.flows.common import load_flow_settings
    from prefect.settings import PREFECT_API_URL, temporary_settings

    api("/work_pools/", name="cloning", type="process")
    clone = {"prefect.deployments.steps.git_clone": {"repository": "."}}
    flow = api("/flows/", name="ingest")
    deployment = api("/deployments/", name="c", flow_id=flow["id"], work_pool_name="cloning", pull_steps=[clone])
    monkeypatch.setenv("PREFECT__RUNTIME__DEPLOYMENT__ID", deployment["id"])
    with temporary_settings({PREFECT_API_URL: os.environ["PREFECT_API_URL"]}):
        with pytest.raises(curation.CurationError, match=r"store\.location, home, results"):
            load_flow_settings()
        load_flow_settings(out="s3://b/sets", results="s3://b/results", store={"location": "/data/store"})


@pytest.mark.parametrize("dask", [False, True], ids=["sequential", "dask"])
def test_killed_backfill_resumes_and_stores_the_same_runs(tmp_path, api, dask, request):
    for days_ago in range(1, 31):
        write_daily_traffic(tmp_path / "in", days_ago, run_count=4)
    expected_days = curation.ingest("in", since="32d", store="expected")
    store, environment = "store", {}
    if dask:
        store, environment = f"s3://{request.getfixturevalue('bucket')}/store", {"CURATION_FLOWS__DASK": "2"}
    environment["CURATION_STORE__LOCATION"] = store

    with run_python_process("-c", BACKFILL_SCRIPT, log="log", **environment) as process:
        wait_until(lambda: len(RunStore(store).list_days()) >= 4, process, "log")
    [days_before_resume] = RunStore(store).read_state().days.values()
    assert 0 < len(days_before_resume) < len(expected_days)
    with run_python_process("-c", BACKFILL_SCRIPT, log="log", **environment) as process:
        assert process.wait(300) == 0, Path("log").read_text()[-5000:]
    log = Path("log").read_text()
    [days_after_resume] = RunStore(store).read_state().days.values()
    assert days_before_resume.items() <= days_after_resume.items(), "re-reading a day would have updated its timestamp"
    assert len(days_after_resume) == len(expected_days) and ("Dask cluster" in log) == dask
    # These columns hold hashes under a secret that differs between stores.
    keyed_columns = "^.*_keys?$", "request_words", "writes", "value_sources"
    actual_rows, expected_rows = (read_stored_rows(location).drop(keyed_columns) for location in (store, "expected"))
    assert len(actual_rows) == 120 and actual_rows.equals(expected_rows)


def test_serve_warns_at_startup_if_the_scheduled_set_is_ambiguous(cli, monkeypatch):
    monkeypatch.setattr("curation.flows.serve.serve_deployments", lambda deployments: None)
    for name in ("booking", "policy"):
        shutil.copytree(ROOT / "golden_sets/booking", f"golden_sets/{name}")
    assert "several sets: booking, policy" in cli("serve").err
    Path("curation.toml").write_text('[flows]\ngolden_set = "booking"\n')
    assert "several sets" not in cli("serve").err
