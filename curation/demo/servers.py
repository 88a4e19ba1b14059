"""The booking agent's two MCP servers, served in-process."""

import logging
from typing import Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from curation.demo import flight_data, help_center

READ_ONLY = ToolAnnotations(read_only_hint=True)

outbox: list[flight_data.Json] = []


def _create_server(name: str) -> MCPServer:
    # MCPServer calls logging.basicConfig, which leaves the application's logging alone only if it has a handler.
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        return MCPServer(name)
    finally:
        logging.root.removeHandler(handler)


flight_ops = _create_server("flight_ops")
flight_ops.add_tool(flight_data.airport_info, annotations=READ_ONLY)

travel_desk = _create_server("travel_desk")
travel_desk.add_tool(flight_data.baggage_allowance, annotations=READ_ONLY)
travel_desk.add_tool(flight_data.travel_policy, annotations=READ_ONLY)
travel_desk.add_tool(help_center.search_help, annotations=READ_ONLY)
travel_desk.add_tool(help_center.travel_notices, annotations=READ_ONLY)


@flight_ops.tool(annotations=READ_ONLY)
def flight_status(flight_number: str, source: Literal["live", "timetable"] = "live") -> flight_data.Json:
    """Today's status of a flight, from the live feed or from the timetable."""
    if source == "live" and flight_number.startswith(flight_data.PARTNER):
        raise ToolError(f"The partner airline's live feed timed out for {flight_number}.")
    return flight_data.flight_status(flight_number, source)


@travel_desk.tool(annotations=ToolAnnotations(read_only_hint=False, destructive_hint=False))
def send_receipt(reference: flight_data.Reference, email: str) -> flight_data.Json:
    """E-mail the receipt for a booking."""
    outbox.append(receipt := flight_data.build_receipt(reference, email))
    return receipt
