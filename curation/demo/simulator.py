"""The fake judge's answers to requests to simulate a tool. Like a real model's, they are plausible, not true."""

from datetime import date

from curation.demo.flight_data import Json, format_flight_id

INVENTED_FARE_EUR = 120


def simulate_result(evidence: Json) -> Json | None:
    """Return a result for the call in the simulator's `evidence`, or None if no rule covers it."""
    arguments = evidence["call"]["arguments"]
    if evidence["tool"]["name"] == "search_flights":
        origin, destination, day = arguments["origin"], arguments["destination"], date.fromisoformat(arguments["day"])
        try:
            flight_id = format_flight_id(origin, destination, day, slot=1)
        except KeyError:  # an airport that is not served
            return {"flights": []}
        route = {"flight_id": flight_id, "origin": origin, "destination": destination}
        return {"flights": [{**route, "departs": f"{day}T09:00", "fare_eur": INVENTED_FARE_EUR}]}
    examples = (example for example in evidence["other_examples"] if example["arguments"] == arguments)
    return next((example.get("result") for example in examples), None)
