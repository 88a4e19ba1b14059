"""A refund agent and a golden set of its runs, for tests of the gate."""

import re
from datetime import UTC, datetime
from itertools import count

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import curation
from curation.evaluation.gate.storage import accept_baseline
from curation.sets.cases import CaseInputs, CaseMetadata, CaseRecord, RecordedCall, Recording
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Manifest

CASE_COUNT = 12
wordings = count()


class Reply(BaseModel):
    message: str
    status: str


def build_agent(amounts=None, statuses=None, extra_calls=None):
    """The agent refunds 40. Each parameter overrides that by order id, and an amount may be a function."""

    async def respond(messages, info):
        order_id = re.search(r"O-\d+", str(messages[0]))[0]
        amount = (amounts or {}).get(order_id, 40)
        arguments = {"order_id": order_id, "amount": amount() if callable(amount) else amount}
        calls = [("refund", arguments | {"reason": f"wording {next(wordings)}"})] if amount else []
        calls += (extra_calls or {}).get(order_id, [])
        calls.append(
            ("final_result", {"message": f"Done {next(wordings)}", "status": (statuses or {}).get(order_id, "ok")})
        )
        return ModelResponse([ToolCallPart(*calls[len(messages) // 2])])

    def refund(order_id: str, amount: float, reason: str) -> str:
        raise AssertionError("a real tool ran")

    def get_order(order_id: str) -> str:
        raise AssertionError("a real tool ran")

    def send_email(to: str) -> str:
        raise AssertionError("a real tool ran")

    def escalate_to_human(summary: str) -> str:
        raise AssertionError("a real tool ran")

    return Agent(FunctionModel(respond), output_type=Reply, tools=[refund, get_order, send_email, escalate_to_human])


def build_set(metadata=None, recorded_amounts=None, crashed_case_names=(), case_count=CASE_COUNT):
    records, recordings = [], {}
    for name in (f"O-{index}" for index in range(case_count)):
        fields = {"observed_output": {"message": "Done", "status": "ok"}} | (metadata or {}).get(name, {})
        case_metadata = CaseMetadata(trace_id=name, run_id=name, stratum="failure", represents=1, **fields)
        records.append(CaseRecord(name=name, inputs=CaseInputs(prompt=f"Refund {name}"), metadata=case_metadata))
        arguments = {"order_id": name, "amount": (recorded_amounts or {}).get(name, 40), "reason": "damaged"}
        call = RecordedCall(
            name="refund", arguments=arguments, status="fatal" if name in crashed_case_names else "ok", result="done"
        )
        recordings[name] = Recording(case=name, calls=[call])
    manifest = Manifest(name="shop", version=1, created_at=datetime(2027, 1, 1, tzinfo=UTC), agent="agent")
    return GoldenSet(manifest, records, recordings, location="shop")


def evaluate_and_accept_baseline(golden_set, agent, **options):
    return accept_baseline(curation.evaluate(golden_set, agent, **options).path)
