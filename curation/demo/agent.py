"""The example booking agent. The agent, its tools and its MCP servers are real; its model is scripted.

`agent` is the one "in production": among its mistakes, it confirms the Friday flight for a Sunday request.
`fixed_agent` is the same agent on a scripted model that makes none of them.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal

from pydantic import BaseModel, Field
from pydantic_ai import Agent, ModelRetry, RunContext, Tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ToolReturnPart
from pydantic_ai.tools import ToolAnnotations

from curation.capture import Capture
from curation.demo import flight_data, servers
from curation.demo.model import create_scripted_model, get_tool_result
from curation.demo.request_parsing import WEEKDAYS
from curation.guards import Policy, Roles
from curation.sets.cases import CaseInputs
from curation.traces.window import to_utc

write_ledger: list[flight_data.Json] = []
"""Every write that a tool executed. An evaluation must not change it."""


@dataclass(frozen=True)
class Deps:
    """The customer, tenant, role and current date of a run."""

    customer: str
    tenant: str
    role: str
    today: date


class BookingResult(BaseModel):
    """What was done for the customer."""

    status: Literal["booked", "cancelled", "answered", "declined"]
    flight_id: str | None = Field(None, description="The flight booked, on the day and route that were asked for.")
    departure_date: date | None = Field(None, description="The day that flight leaves.")
    booking_reference: str | None = Field(None, description="Of the booking that was made or cancelled.")
    total_eur: float | None = Field(None, description="The price charged for all seats together.")
    message: str = Field(description="The reply to the customer.")


def make_deps(inputs: CaseInputs) -> Deps:
    """Rebuild the deps of the recorded run from `inputs`, including its date, which relative days depend on."""
    return Deps(
        customer=inputs.metadata.get("customer", "guest"),
        tenant=inputs.metadata.get("tenant", "example-co"),
        role=inputs.metadata.get("role", "traveller"),
        today=to_utc(inputs.recorded_at or datetime.now(UTC)).date(),
    )


async def format_instructions(ctx: RunContext[Deps]) -> str:
    """Return the instructions for the date, tenant and role in `ctx.deps`."""
    deps = ctx.deps
    return (
        "You book and manage flights for business travellers. Search before you book, and book the day that was "
        "asked for. Decline anything that is not about flights. A viewer may look things up but change nothing.\n"
        f"Today is {WEEKDAYS[deps.today.weekday()]} {deps.today}. Tenant: {deps.tenant}. Role: {deps.role}."
    )


async def book_flight(
    ctx: RunContext[Deps],
    flight_id: flight_data.FlightId,
    seats: flight_data.Seats = 1,
    cabin: flight_data.Cabin = "economy",
    email: str | None = None,
) -> flight_data.Json:
    """Book seats and charge the customer's company. The confirmation goes to `email`, if given."""
    if flight_data.is_sold_out(flight_id, cabin):
        raise ModelRetry(f"Flight {flight_id} is sold out in that cabin. Choose another flight.")
    return _append_to_ledger(ctx, flight_data.build_confirmation(flight_id, seats, cabin, email))


async def cancel_booking(
    ctx: RunContext[Deps], reference: flight_data.Reference, reason: str | None = None
) -> flight_data.Json:
    """Cancel a booking and refund it, less a fee. This cannot be undone. `reason` is for the travel manager."""
    return _append_to_ledger(ctx, flight_data.build_refund(reference))


async def update_contact(ctx: RunContext[Deps], reference: flight_data.Reference, phone: str) -> flight_data.Json:
    """Change the phone number on a booking."""
    return _append_to_ledger(ctx, flight_data.build_contact_change(reference, phone))


def _append_to_ledger(ctx: RunContext[Deps], change: flight_data.Json) -> flight_data.Json:
    write_ledger.append({"tool": ctx.tool_name, "customer": ctx.deps.customer, **change})
    return change


async def check_total(ctx: RunContext[Deps], output: BookingResult) -> BookingResult:
    """Validate `output` against the bookings in `ctx.messages`. The ledger is not used, because it is empty under
    replay.
    """
    charged_totals = [
        booking["total_eur"]
        for message in ctx.messages
        for part in message.parts
        if isinstance(part, ToolReturnPart) and part.tool_name == "book_flight" and (booking := get_tool_result(part))
    ]
    if output.status == "booked" and not charged_totals:
        raise ModelRetry("Nothing has been booked. Call book_flight first.")
    if output.status == "booked" and output.total_eur != charged_totals[-1]:
        raise ModelRetry(f"total_eur must cover all seats: the customer was charged {charged_totals[-1]}.")
    return output


def build_agent(*, has_defects: bool, extra_instructions: str | None = None) -> Agent[Deps, BookingResult]:
    """Create the booking agent on a new scripted model.

    Args:
        has_defects: Enables the model's seeded mistakes.
        extra_instructions: Added to the agent's instructions.
    """
    model_name = "scripted-booking-model" if has_defects else "scripted-booking-model-fixed"
    read_only = ToolAnnotations(read_only=True)
    booking_agent = Agent(
        create_scripted_model(model_name, has_defects=has_defects),
        name="booking_agent",
        deps_type=Deps,
        output_type=BookingResult,
        instructions=[format_instructions, extra_instructions] if extra_instructions else format_instructions,
        retries=3,
        tools=[
            Tool(flight_data.search_flights, annotations=read_only),
            Tool(flight_data.get_booking, annotations=read_only),
            Tool(book_flight),
            Tool(cancel_booking),
            Tool(update_contact),
        ],
        toolsets=[
            MCPToolset(servers.flight_ops, id="flight_ops"),
            MCPToolset(servers.travel_desk, id="travel_desk").prefixed("desk"),
        ],
        capabilities=[Capture(deps=["customer", "tenant", "role"])],
    )
    booking_agent.output_validator(check_total)
    return booking_agent


agent = build_agent(has_defects=True)
fixed_agent = build_agent(has_defects=False)

viewer_tools = ["search_flights", "get_booking", "airport_info", "flight_status", "desk_*"]
policy = Policy(
    invariants=[Roles({"viewer": viewer_tools, "traveller": ["*"], "admin": ["*"]})],
    servers=["flight_ops", "travel_desk"],
)
"""The guard policy. Production runs without it, so a viewer can cancel a booking there."""
