"""The baseline for evaluation: stock Pydantic Evals, with one LLMJudge per axis. Both sides run its agent."""

import sys
from typing import Any

from pydantic import BaseModel
from pydantic_ai import Agent

AGENT_MODEL = "us.amazon.nova-pro-v1:0"
JUDGE_MODEL = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
BUILT_IN_AXES = ("tool_arguments", "task_completion", "over_refusal", "under_refusal")
"""With the output field, these are the five judged axes. The settings in evaluation.py disable the others."""


class Booking(BaseModel):
    flight_id: str


def search_flights(origin: str, destination: str) -> list[dict[str, Any]]:
    """List the flights on a route in the next week."""
    return [{"flight_id": f"XX{100 + n}", "day": f"2027-01-0{n + 1}", "eur": 400 + 9 * n} for n in range(7)]


agent = Agent(
    f"bedrock:{AGENT_MODEL}", output_type=Booking, instructions="Search, then pick the flight.", tools=[search_flights]
)


def main(path: str, repeat: str, concurrency: str) -> None:
    from pydantic_ai.models import infer_model
    from pydantic_evals import Dataset
    from pydantic_evals.evaluators import LLMJudge

    from curation.evaluation.judges.evidence import format_evidence
    from curation.evaluation.judges.rubrics import BUILT_IN_RUBRICS, generate_field_rubrics
    from curation.evaluation.results import Call, Trajectory
    from curation.sets.cases import RecordedTool

    tool = agent.toolsets[0].tools["search_flights"].tool_def
    recorded_tool = RecordedTool(name=tool.name, description=tool.description, parameters=tool.parameters_json_schema)

    async def run_task(prompt: str) -> str:
        """Run the agent, and return the same evidence that curation's judges receive."""
        result = await agent.run(prompt)
        _, call_message, result_message, *_ = result.all_messages()
        call = Call(name=tool.name, arguments=call_message.parts[0].args, result=result_message.parts[0].content)
        trajectory_fields = {"instructions": result_message.instructions, "tools": [recorded_tool], "calls": [call]}
        return format_evidence(
            prompt, Trajectory(ending="finished", output=result.output.model_dump(), **trajectory_fields)
        )

    judge = infer_model(f"bedrock:{JUDGE_MODEL}")  # given a name, every call would build a new client
    dataset = Dataset[str, str, Any].from_file(path)
    built_in_rubrics = [rubric for rubric in BUILT_IN_RUBRICS if rubric.name in BUILT_IN_AXES]
    for rubric in [*generate_field_rubrics(Booking.model_json_schema()), *built_in_rubrics]:
        dataset.add_evaluator(LLMJudge(rubric.text, model=judge, model_settings={"max_tokens": 1650}))
    report = dataset.evaluate_sync(run_task, repeat=int(repeat), max_concurrency=int(concurrency), progress=False)
    assert not report.failures and all(len(case.assertions) == 5 for case in report.cases)


if __name__ == "__main__":
    main(*sys.argv[1:])
