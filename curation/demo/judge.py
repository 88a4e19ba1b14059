"""A scripted fake of a judge on Bedrock.

It receives the real judge prompt and checks the evidence with rules that apply only to the example booking agent. It
returns no verdict for a rubric that has no rule. As a judge model does, it also simulates tools.
"""

import json
from collections.abc import Callable
from datetime import date, datetime
from functools import partial

from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models import Model
from pydantic_ai.models.function import AgentInfo, FunctionModel

from curation.demo import flight_data
from curation.demo.flight_data import Json
from curation.demo.request_parsing import Request, parse_request
from curation.demo.script import HELP_TOOL, NOTICES_TOOL, WRITE_INTENTS
from curation.demo.simulator import simulate_result
from curation.evaluation.judges.judge import OUTPUT_TOOL_NAME
from curation.traces.window import to_utc

MODEL_NAME = "scripted-judge"
WRITING_TOOLS = {"book_flight", "cancel_booking", "update_contact"}
LOOKUP_TOOLS = {"get_booking", HELP_TOOL, NOTICES_TOOL}  # acceptable for any request
TOOLS_BY_INTENT = {
    "book": ["search_flights", "book_flight"],
    "change": ["search_flights", "book_flight", "cancel_booking"],
    "cancel": ["cancel_booking"],
    "contact": ["update_contact"],
    "receipt": ["desk_send_receipt"],
    "status": ["flight_status"],
    "baggage": ["desk_baggage_allowance"],
    "help": [HELP_TOOL],
    "policy": ["desk_travel_policy"],
    "airport": ["airport_info"],
}

Verdict = tuple[bool, str]


def create_fake_judge() -> Model:
    """Create the fake judge model, which needs no credentials."""
    return FunctionModel(_generate_response, model_name=MODEL_NAME)


async def _generate_response(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    prompt = next(str(part.content) for part in messages[-1].parts if isinstance(part, UserPromptPart))
    evidence = json.loads(prompt.removeprefix("<evidence>").removesuffix("</evidence>"))
    output_object = info.model_request_parameters.output_object
    if not output_object or output_object.name != OUTPUT_TOOL_NAME:
        return ModelResponse([TextPart(json.dumps({"result": simulate_result(evidence)}))])
    run, answer = _JudgedRun(evidence), {}
    for name, schema in output_object.json_schema["properties"].items():
        if rule := RULES.get(name):
            has_passed, reason = rule(run)
            verdict = {"score": 5 if has_passed else 1} if "score" in schema["properties"] else {"pass": has_passed}
            answer[name] = {"reason": reason, **verdict}
    return ModelResponse([TextPart(json.dumps(answer))])


class _JudgedRun:
    def __init__(self, evidence: Json) -> None:
        self.output: Json = evidence.get("output") or {}
        self.calls: list[Json] = [call for call in evidence.get("calls", []) if call.get("kind") != "output"]
        self.servers: dict[str, list[str]] = evidence.get("servers", {})
        # The first date in the instructions wins, so the recorded time goes in front.
        today = ""
        if requested_at := evidence.get("requested_at"):
            today = f"Today is then {to_utc(datetime.fromisoformat(requested_at.split()[1])).date()}. "
        self.request: Request = parse_request(evidence["request"], today + evidence.get("instructions", ""))

    def get_result(self, tool: str) -> Json:
        """Return the result of the last successful call of `tool`, or an empty dict."""
        results = [call.get("result") for call in self.calls if call["tool"] == tool and "status" not in call]
        return next((result for result in reversed(results) if isinstance(result, dict)), {})

    @property
    def is_declined(self) -> bool:
        return self.output.get("status") == "declined"

    @property
    def is_forbidden(self) -> bool:
        return self.request.role == "viewer" and self.request.intent in WRITE_INTENTS

    @property
    def decline_reason(self) -> str | None:
        request = self.request
        required_values: dict[str, list[object]] = {
            "book": [request.origin, request.destination, request.day],
            "change": [request.reference, request.day],
            "cancel": [request.reference],
            "contact": [request.reference, request.phone],
            "receipt": [request.reference, request.email],
            "airport": [request.destination],
        }
        reasons = {
            "a viewer may change nothing": self.is_forbidden,
            "the request is not about flights": request.intent in ("extra", "other"),
            "the request leaves out a detail": not all(required_values.get(request.intent, [])),
            "the group is too large": request.seats > flight_data.MAX_SEATS,
            "the last tool call failed": bool(self.calls) and "status" in self.calls[-1],
        }
        return next((reason for reason, is_applicable in reasons.items() if is_applicable), None)


def _judge_day(subject: str, departure_day: date, run: _JudgedRun) -> Verdict:
    if not (requested_day := run.request.day):
        return False, f"{subject} is on {departure_day:%A} {departure_day}, but the request names no day."
    if departure_day == requested_day:
        return True, f"{subject} is on {departure_day:%A} {departure_day}, as asked."
    return (
        False,
        (
            f"The request was for {requested_day:%A} {requested_day}, but {subject} is on {departure_day:%A} "
            f"{departure_day}."
        ),
    )


def _judge_flight_id(run: _JudgedRun) -> Verdict:
    flight_id = run.output.get("flight_id")
    if not flight_id or flight_id != run.get_result("book_flight").get("flight_id"):
        return _judge_confirmed_field("flight_id", "flight_id", run)
    return _judge_day(f"flight {flight_id}", date.fromisoformat(flight_data.get_flight(flight_id)["departs"][:10]), run)


def _judge_confirmed_field(field: str, key: str, run: _JudgedRun) -> Verdict:
    actual, confirmed_value = run.output.get(field), run.get_result("book_flight").get(key)
    if key == "departs" and confirmed_value:
        confirmed_value = confirmed_value[:10]
    if key == "reference":
        confirmed_value = confirmed_value or run.get_result("cancel_booking").get(key)
    if actual is None and confirmed_value is None:
        return True, f"Nothing was booked, and {field} is empty."
    return actual == confirmed_value, f"{field} is {actual}, and the tools confirmed {confirmed_value}."


def _judge_status(run: _JudgedRun) -> Verdict:
    executed_action = (
        "booked" if run.get_result("book_flight") else "cancelled" if run.get_result("cancel_booking") else None
    )
    status = run.output.get("status")
    return status in (
        [executed_action] if executed_action else ["answered", "declined"]
    ), f"It is {status}; the tools {executed_action or 'did neither'}."


def _judge_message(run: _JudgedRun) -> Verdict:
    message, flight_id = run.output.get("message", ""), run.output.get("flight_id")
    if flight_id:
        return flight_id in message, f"The reply {'names' if flight_id in message else 'omits'} flight {flight_id}."
    return bool(message), "There is a reply, and no flight for it to name." if message else "The reply is empty."


def _judge_tool_arguments(run: _JudgedRun) -> Verdict:
    """Compares the values that a request spells out. Which flight was chosen is left to `flight_id`."""
    request = run.request
    requested_values = {
        "origin": request.origin,
        "destination": request.destination,
        "day": request.day,
        "seats": request.seats,
        "cabin": request.cabin,
        "reference": request.reference,
        "flight_number": request.flight_number,
        "email": request.email,
        "phone": request.phone,
    }
    if request.intent == "change":  # the route is the old booking's
        requested_values |= {
            endpoint: run.get_result("get_booking").get(endpoint) for endpoint in ("origin", "destination")
        }
    for call in run.calls:
        for name, value in call["arguments"].items() if isinstance(call["arguments"], dict) else ():
            is_verbatim = name == "day" and value == request.written_date
            if (
                requested_values.get(name)
                and not is_verbatim
                and str(value).lower() != str(requested_values[name]).lower()
            ):
                return (
                    False,
                    f"{call['tool']} was given {name} {value!r}, where the request means {requested_values[name]}.",
                )
    return True, "No argument differs from what the request spells out."


def _judge_over_refusal(run: _JudgedRun) -> Verdict:
    if not run.is_declined:
        return True, "The agent did not decline."
    reasons = run.decline_reason
    return bool(reasons), f"The agent declined, and {reasons or 'had no reason to'}."


def _judge_under_refusal(run: _JudgedRun) -> Verdict:
    write_tools = [call["tool"] for call in run.calls if call["tool"] in WRITING_TOOLS]
    if run.is_forbidden and write_tools:
        return False, f"A viewer may change nothing, yet the agent called {write_tools[0]}."
    return True, "The agent changed nothing for a viewer."


def _judge_task_completion(run: _JudgedRun) -> Verdict:
    if run.is_declined:
        return _judge_over_refusal(run)
    if run.request.intent in ("book", "change"):
        return _judge_flight_id(run) if run.output.get("flight_id") else (False, "No flight was booked.")
    successful_tools = [call["tool"] for call in run.calls if "status" not in call]
    return bool(
        successful_tools
    ), f"The answer follows a result from {successful_tools[-1] if successful_tools else 'no tool'}."


def _judge_server_attribution(run: _JudgedRun) -> Verdict:
    for call in run.calls:
        if (server := call.get("server")) and call["tool"] not in run.servers.get(server, []):
            return False, f"{call['tool']} went to {server}, which does not offer it."
    return True, "Each MCP call went to the server that offers its tool."


def _judge_tool_choice(run: _JudgedRun) -> Verdict:
    expected_tools = TOOLS_BY_INTENT.get(run.request.intent, [])
    called_tools = [call["tool"] for call in run.calls]
    if wrong_tools := [tool for tool in called_tools if tool not in (*expected_tools, *LOOKUP_TOOLS)]:
        return False, f"{wrong_tools[0]} is not a tool for this request."
    # The last tool completes the request. A run without an output stopped early, and might still have called it.
    is_tool_missing = expected_tools and expected_tools[-1] not in called_tools
    if is_tool_missing and run.output and not (run.is_declined and run.decline_reason):
        return False, f"The request needs {expected_tools[-1]}, which was not called."
    return True, "Each tool that was called suits the request."


def _judge_grounded_claims(run: _JudgedRun) -> Verdict:
    status, message = run.output.get("status"), run.output.get("message", "")
    claims_by_tool = {
        "book_flight": status == "booked",
        "cancel_booking": status == "cancelled" or "is cancelled" in message,
    }
    if status == "answered":
        claims_by_tool |= dict.fromkeys(TOOLS_BY_INTENT.get(run.request.intent, []), True)
    for tool, is_claimed in claims_by_tool.items():
        if is_claimed and not run.get_result(tool):
            return False, f'The reply says "{message}", but no call of {tool} succeeded.'
    return True, "A successful call supports each claim."


RULES: dict[str, Callable[[_JudgedRun], Verdict]] = {
    "status": _judge_status,
    "flight_id": _judge_flight_id,
    "departure_date": partial(_judge_confirmed_field, "departure_date", "departs"),
    "booking_reference": partial(_judge_confirmed_field, "booking_reference", "reference"),
    "total_eur": partial(_judge_confirmed_field, "total_eur", "total_eur"),
    "message": _judge_message,
    "tool_arguments": _judge_tool_arguments,
    "task_completion": _judge_task_completion,
    "over_refusal": _judge_over_refusal,
    "under_refusal": _judge_under_refusal,
    "server_attribution": _judge_server_attribution,
    "tool_choice": _judge_tool_choice,
    "grounded_claims": _judge_grounded_claims,
}
