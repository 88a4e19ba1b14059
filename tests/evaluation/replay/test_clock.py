import asyncio
import importlib
import logging
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta

import boto3
import pytest
import time_machine
from botocore.credentials import RefreshableCredentials
from dateutil.utils import today
from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_ai.models.bedrock import BedrockConverseModel
from pydantic_ai.models.wrapper import WrapperModel

from curation.evaluation.replay.trial import ReplayConfig, run_trial
from curation.sets.cases import CaseInputs
from tests.support.replay import create_scripted_model, replay_trial

RECORDED_AT = datetime(2021, 3, 5, 12).astimezone()
RECORDED_DATE = "2021-03-05"
INPUTS = CaseInputs(prompt="go", recorded_at=RECORDED_AT)
MODEL_ID = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


class Receipt(BaseModel):
    total: int
    created_at: datetime = Field(default_factory=datetime.now)


def is_current(timestamp):
    return abs(timestamp.timestamp() - time.time()) < 600


def test_agent_code_reads_the_recorded_time():
    def get_date(): ...

    model = create_scripted_model([("get_date", {})], [("final_result", {"total": 1})])
    agent = Agent(model, tools=[get_date], output_type=Receipt)
    agent.instructions(lambda ctx: f"{ctx.deps} {date.today()}")
    agent.output_validator(lambda receipt: [receipt.created_at.date(), datetime.now().date()])
    result = replay_trial(agent, inputs=INPUTS, deps=lambda _: date.today(), stubs={"get_date": date.today})
    assert [*result.instructions.split(), result.calls[0].result, *result.output] == [RECORDED_DATE] * 5


@pytest.mark.filterwarnings("ignore:datetime.datetime.utcnow")
def test_task_its_threads_and_date_libraries_read_the_recorded_time():
    async def run_task(inputs):
        dates = [today().date(), Receipt(total=1).created_at.date(), await asyncio.to_thread(date.today)]
        thread = threading.Thread(target=lambda: dates.append(date.today()))
        thread.start()
        thread.join()
        dates.append(pool.submit(date.today).result())
        start = datetime.now(UTC)
        await asyncio.sleep(0.01)
        assert RECORDED_AT <= start < datetime.utcnow().replace(tzinfo=UTC) < RECORDED_AT + timedelta(minutes=10)
        assert type(start) is datetime and pickle.loads(pickle.dumps(start)) == start
        return dates

    with ThreadPoolExecutor(1) as pool:
        result = replay_trial(run_task, inputs=INPUTS)
        assert is_current(pool.submit(datetime.now).result())
    assert (result.error, result.output) == (None, [RECORDED_DATE] * 5)


def test_concurrent_trials_have_their_own_clocks_and_other_code_has_the_system_clock():
    barrier, start_time = asyncio.Barrier(4), time.time()

    async def read_time(inputs=None):
        await barrier.wait()
        timestamp = datetime.now(UTC)
        await barrier.wait()
        return timestamp

    async def run_all():
        cases = [CaseInputs(prompt="", recorded_at=datetime(year, 6, 1)) for year in (2001, 2002, 2003)]
        trials = (run_trial(ReplayConfig(read_time), inputs, None, wrap_model=WrapperModel) for inputs in cases)
        return await asyncio.gather(read_time(), *trials)

    outside_time, *results = asyncio.run(run_all())
    assert [output.year for output, _ in results] == [2001, 2002, 2003]
    assert outside_time.timestamp() > start_time - 1


def test_installed_application_reads_the_recorded_time_and_credential_code_does_not(tmp_path, monkeypatch):
    package_directory = tmp_path / "site-packages" / "installed_shop"
    package_directory.mkdir(parents=True)
    source = "from datetime import datetime\nIMPORTED_AT = datetime.now()\ndef get_time(): return datetime.now()"
    for name in ("dates", "auth"):
        (package_directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(package_directory.parent)

    def run_task(inputs):
        dates, auth = (importlib.import_module(f"installed_shop.{name}") for name in ("dates", "auth"))
        return dates.get_time(), auth.get_time(), dates.IMPORTED_AT

    application_time, *system_times = replay_trial(run_task, inputs=INPUTS).output
    for name in ("", ".dates", ".auth"):
        del sys.modules[f"installed_shop{name}"]
    assert application_time.startswith(RECORDED_DATE)
    assert all(is_current(datetime.fromisoformat(text)) for text in system_times)


def test_requests_are_signed_with_the_system_clock(bedrock, monkeypatch):
    signature_dates, handle_post = [], bedrock.RequestHandlerClass.do_POST

    def record_date(handler):
        signature_dates.append(datetime.fromisoformat(handler.headers["X-Amz-Date"]))
        handle_post(handler)

    def refresh_credentials():
        expiry_time = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        return {"access_key": "testing", "secret_key": "testing", "token": "testing", "expiry_time": expiry_time}

    def create_deps(inputs):
        client.converse(modelId=MODEL_ID, messages=[{"role": "user", "content": [{"text": "Hi"}]}])
        expired_credentials = refresh_credentials()  # on the trial's clock
        return RefreshableCredentials.create_from_metadata(expired_credentials, refresh_credentials, "test").access_key

    monkeypatch.setattr(bedrock.RequestHandlerClass, "do_POST", record_date)
    client = boto3.client("bedrock-runtime")
    agent = Agent(BedrockConverseModel(MODEL_ID), instructions=lambda ctx: str(date.today()))
    result = replay_trial(agent, inputs=INPUTS, deps=create_deps)
    assert (result.error, bedrock.requests[1]["system"]) == (None, [{"text": RECORDED_DATE}])
    assert [is_current(timestamp) for timestamp in signature_dates] == [True, True]


def test_live_tool_and_telemetry_have_the_system_clock_and_a_sub_agent_has_the_recorded_time():
    system_times, child = [], Agent(create_scripted_model())
    child.output_validator(lambda _: str(date.today()))

    async def delegate():
        result = await child.run("go")
        system_times.extend([datetime.now(), result.response.timestamp])
        return result.output

    def create_deps(inputs):
        system_times.append(datetime.fromtimestamp(logging.makeLogRecord({}).created))

    agent = Agent(create_scripted_model([("delegate", {})]), tools=[delegate])
    result = replay_trial(agent, inputs=INPUTS, deps=create_deps, live=frozenset({"delegate"}))
    assert (result.calls[0].result, list(map(is_current, system_times))) == (RECORDED_DATE, [True] * 3)


def test_time_machine_works_around_inside_and_after_a_trial():
    def run_task(inputs):
        with time_machine.travel(datetime(1999, 6, 1)):
            inner_year = date.today().year
        return inner_year, date.today().year, datetime.fromtimestamp(logging.makeLogRecord({}).created).year

    with time_machine.travel(datetime(2010, 6, 1)):
        assert replay_trial(run_task, inputs=INPUTS).output == [1999, 2021, 2010]
        assert date.today().year == 2010
    assert replay_trial(lambda _: date.today(), inputs=INPUTS).output == RECORDED_DATE
    assert not time_machine.escape_hatch.is_travelling()
