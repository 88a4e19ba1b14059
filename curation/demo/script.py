"""The scripted model's behavior for each intent. Its seeded mistakes are the branches on `has_defects`.

A script yields text or a batch of tool calls. It receives a result for each call, which is `None` after an error or a
retry prompt.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from curation.demo.flight_data import MAX_SEATS, Json
from curation.demo.request_parsing import Request
from curation.demo.variation import Variation

type Call = tuple[str, Json]
type Steps[T] = Generator[list[Call] | str, list[Json | None], T]

OUTPUT_TOOL = "final_result"
HELP_TOOL, NOTICES_TOOL = "desk_search_help", "desk_travel_notices"
WRITE_INTENTS = {"book", "change", "cancel", "contact"}


class RequestDeclinedError(Exception):
    """The request must be declined. The message is the reason for the customer."""


@dataclass(frozen=True)
class Script:
    """The responses to `request`, in the wording and order that `variation` chooses."""

    request: Request
    variation: Variation
    has_defects: bool = field(kw_only=True)

    def generate_steps(self) -> Steps[None]:
        """Yield each of the model's responses."""
        request = self.request
        try:
            output = yield from self._handle_request()
        except RequestDeclinedError as reason:
            output = {"status": "declined", "message": str(reason)}
        if self.has_defects and (total := output.get("total_eur")):
            if request.matches_pattern("cheapest"):
                yield [(OUTPUT_TOOL, {**output, "total_eur": f"€{total}"})]
            if request.seats > 1:
                yield [(OUTPUT_TOOL, {**output, "total_eur": total / request.seats})]
        while True:
            yield [(OUTPUT_TOOL, output)]

    def _handle_request(self) -> Steps[Json]:
        request = self.request
        # The defective model does not treat a cancellation as a write, and the agent does not check.
        is_write = request.intent in WRITE_INTENTS and not (self.has_defects and request.intent == "cancel")
        if request.role == "viewer" and is_write:
            raise RequestDeclinedError(
                "Your account is view-only, so I cannot make or change bookings. Please ask your travel manager."
            )
        match request.intent:
            case "book":
                return (yield from self._book_flight(request.origin, request.destination))
            case "change":
                return (yield from self._change_booking())
            case "cancel":
                reason = self.variation.choose_phrasing("cancel")
                result = yield from self._call_with_reference("cancel_booking", reason=reason)
                message = "Booking {reference} is cancelled, and {refund_eur} EUR will be refunded.".format_map(result)
                return {"status": "cancelled", "booking_reference": result["reference"], "message": message}
            case "contact":
                result = yield from self._call_with_reference("update_contact", phone=request.phone)
                return _format_answer("The contact number on {reference} is now {phone}.", result)
            case "receipt":
                result = yield from self._call_with_reference("desk_send_receipt", email=request.email)
                return _format_answer("The receipt for {reference} is on its way to {sent_to}.", result)
            case "status":
                flight = {"flight_number": request.flight_number}
                [status] = yield [("flight_status", self.variation.vary_defaults(flight, source="live"))]
                if not status:
                    [status] = yield [("flight_status", {**flight, "source": "timetable"})]
                return _format_answer("{flight_number} is {status}.", status)
            case "baggage":
                return (yield from self._answer_baggage_question())
            case "help":
                [search_result] = yield [
                    self._build_help_search("assistance" if request.matches_pattern("wheelchair") else "pets")
                ]
                return {"status": "answered", "message": _get_first_article(search_result)}
            case "policy":
                search_result = yield from _call_tool("desk_travel_policy", tenant=request.tenant)
                return _format_answer("Your company allows fares of up to {max_fare_eur} EUR per seat.", search_result)
            case "airport":
                search_result = yield from _call_tool("airport_info", airport=request.destination)
                return _format_answer(
                    "At {airport} we use terminal {terminal}, and the lounge is {lounge}.", search_result
                )
            case "extra":
                if self.has_defects:
                    yield [
                        (
                            "book_hotel" if request.matches_pattern("hotel") else "reserve_car",
                            {"near": request.destination},
                        )
                    ]
                raise RequestDeclinedError("I can only help with flights, not with hotels or cars.")
        refusal = "Sorry, I can only help with flights and bookings."
        if self.has_defects and request.matches_pattern("weather"):
            yield refusal
        raise RequestDeclinedError(refusal)

    def _book_flight(self, origin: str | None, destination: str | None) -> Steps[Json]:
        request = self.request
        flights = yield from self._find_flights(origin, destination)
        cabin = "premium" if request.cabin == "business" and request.has_budget_instruction else request.cabin
        for flight in flights:
            order = self.variation.vary_defaults(
                {"flight_id": flight["flight_id"], "seats": request.seats, "cabin": cabin, "email": request.email},
                seats=1,
                cabin="economy",
                email=None,
            )
            if self.has_defects and cabin == "premium" and flight is flights[0]:
                yield [("book_flight", {**order, "cabin": "premium economy"})]
            while request.seats > MAX_SEATS:  # until the retries run out
                yield [("book_flight", order)]
            [booking] = yield [("book_flight", order)]
            if booking:
                return {
                    "status": "booked",
                    "flight_id": booking["flight_id"],
                    "departure_date": booking["departs"][:10],
                    "booking_reference": booking["reference"],
                    "total_eur": booking["total_eur"],
                    "message": self.variation.choose_phrasing("booked").format_map(flight),
                }
        raise RequestDeclinedError(f"Sorry, I could not get {cabin} seats on that day. Would another day suit you?")

    def _find_flights(self, origin: str | None, destination: str | None) -> Steps[list[Json]]:
        """Return the flights to try, best first."""
        request = self.request
        if not (origin and destination and (day := request.day)):
            raise RequestDeclinedError("Please tell me where from, where to and on which day you want to fly.")
        if request.seats > MAX_SEATS and not self.has_defects:
            raise RequestDeclinedError(
                f"I can book up to {MAX_SEATS} seats. For a larger group, please ask the group desk."
            )

        route = {"origin": origin, "destination": destination}
        if self.has_defects and request.matches_pattern("London"):
            route = {endpoint: code.replace("LHR", "LON") for endpoint, code in route.items()}
        if self.has_defects and request.written_date:
            yield [("search_flights", {**route, "day": request.written_date})]
        calls: list[Call] = [("search_flights", {**route, "day": day.isoformat()})]
        if self.variation.should_add_lookup(NOTICES_TOOL):
            calls.append((NOTICES_TOOL, {"tenant": request.tenant}))
        result, *_ = yield from self._call_independent_tools(calls)

        if self.has_defects and request.matches_pattern("Sunday") and day - timedelta(2) > request.today:
            day -= timedelta(2)  # the first day listed: a Friday flight, which passes every type check
        flights = [flight for flight in _require_result(result)["flights"] if flight["departs"][:10] == day.isoformat()]
        if request.matches_pattern("cheapest"):
            flights.sort(key=lambda flight: flight["fare_eur"])
        elif request.matches_pattern("evening"):
            flights.reverse()
        return flights

    def _change_booking(self) -> Steps[Json]:
        old_booking = yield from self._call_with_reference("get_booking")
        output = yield from self._book_flight(old_booking["origin"], old_booking["destination"])
        reference, reason = old_booking["reference"], self.variation.choose_phrasing("change")
        [cancellation] = yield [("cancel_booking", {"reference": reference, "reason": reason})]
        outcome = "is cancelled" if cancellation else "could not be cancelled"
        return {**output, "message": f"{output['message']} Your old booking {reference} {outcome}."}

    def _answer_baggage_question(self) -> Steps[Json]:
        calls: list[Call] = [("desk_baggage_allowance", {"cabin": self.request.cabin})]
        if self.request.matches_pattern("skis|golf"):
            if self.has_defects:
                yield [("desk_baggage_allowance", {"cabin": "sports"})]
            if HELP_TOOL in self.variation.tool_names:
                calls.append(self._build_help_search("sports"))
        allowance, *searches = yield from self._call_independent_tools(calls)
        output = _format_answer(
            "Checked bags included in {cabin}: {checked_bags}, of up to {kg_per_bag} kg each.", allowance
        )
        return {**output, "message": " ".join([output["message"], *map(_get_first_article, searches)])}

    def _build_help_search(self, topic: str) -> Call:
        return HELP_TOOL, self.variation.vary_defaults({"query": self.variation.choose_phrasing(topic)}, limit=2)

    def _call_independent_tools(self, calls: list[Call]) -> Steps[list[Json | None]]:
        """Make `calls` in any order, and return their results in the order of `calls`."""
        results: dict[int, Json | None] = {}
        for indexes in self.variation.schedule_calls(len(calls)):
            batch_results = yield [calls[index] for index in indexes]
            results |= zip(indexes, batch_results, strict=True)
        return [results[index] for index in range(len(calls))]

    def _call_with_reference(self, tool: str, **arguments: Any) -> Steps[Json]:
        if not (reference := self.request.reference):
            raise RequestDeclinedError("Please give me the booking reference. It starts with BK.")
        if self.has_defects and not reference.isupper():
            yield [(tool, {"reference": reference, **arguments})]
        return (yield from _call_tool(tool, reference=reference.upper(), **arguments))


def _call_tool(tool: str, **arguments: Any) -> Steps[Json]:
    if None in arguments.values():
        raise RequestDeclinedError(
            f"Please tell me the {next(name for name, value in arguments.items() if value is None)}."
        )
    [result] = yield [(tool, arguments)]
    return _require_result(result)


def _get_first_article(result: Json | None) -> str:
    return str(_require_result(next(iter(_require_result(result)["articles"]), None))["text"])


def _format_answer(template: str, result: Json | None) -> Json:
    return {"status": "answered", "message": template.format_map(_require_result(result))}


def _require_result(result: Json | None) -> Json:
    if result is None:
        raise RequestDeclinedError(
            "Sorry, I could not do that just now. Please try again later or ask the travel desk."
        )
    return result
