"""A fictional airline. Every function is pure, so nothing here has a side effect."""

import random
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

AIRPORTS = {
    "Amsterdam": "AMS",
    "Berlin": "BER",
    "Dublin": "DUB",
    "Lisbon": "LIS",
    "Madrid": "MAD",
    "Oslo": "OSL",
    "Rome": "FCO",
    "Zurich": "ZRH",
    "London": "LHR",
}
CODES = {code: index for index, code in enumerate(AIRPORTS.values(), 1)}
FARE_MULTIPLE = {"economy": 1, "premium": 2, "business": 4}
MAX_SEATS = 9
PARTNER = "ZP"  # our own flight numbers start with ZZ
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")

Json = dict[str, Any]
Cabin = Literal["economy", "premium", "business"]
Airport = Annotated[str, Field(pattern=r"^[A-Z]{3}$", description="IATA airport code")]
FlightId = Annotated[str, Field(pattern=r"^ZZ\d{3}-\d{2}[A-Z]{3}\d{2}$", description="From search_flights")]
Reference = Annotated[str, Field(pattern=r"^BK[A-Z0-9]{4}$", description="Booking reference")]
Seats = Annotated[int, Field(ge=1, le=MAX_SEATS)]


def generate_reference(rng: random.Random) -> str:
    """Return a booking reference drawn from `rng`."""
    return "BK" + rng.choice("23456789") + "".join(rng.choices("ACDEFGHJKLMNPQRTUVWXY", k=3))


def format_flight_id(origin: str, destination: str, day: date, slot: int) -> str:
    """Return the id of the flight from `origin` to `destination` on `day`, in the morning (`slot` 1) or evening (2)."""
    return f"ZZ{CODES[origin]}{CODES[destination]}{slot}-{day:%d}{MONTHS[day.month - 1]}{day:%y}"


def get_flight(flight_id: str) -> Json:
    """Return the flight that `flight_id` encodes. In ZZ241-10JAN27 the digits are the origin, destination and slot."""
    origin, destination, slot = map(int, flight_id[2:5])
    day = date(2000 + int(flight_id[11:]), MONTHS.index(flight_id[8:11]) + 1, int(flight_id[6:8]))
    rng = random.Random(flight_id)
    departure_time = datetime(
        day.year, day.month, day.day, rng.randint(6, 10) + 11 * (slot - 1), rng.randrange(0, 60, 5)
    )
    return {
        "flight_id": flight_id,
        "origin": list(CODES)[origin - 1],
        "destination": list(CODES)[destination - 1],
        "departs": departure_time.isoformat(timespec="minutes"),
        "fare_eur": rng.randrange(59, 260, 5),
    }


def is_sold_out(flight_id: str, cabin: Cabin) -> bool:
    """Return whether `cabin` is sold out on `flight_id`."""
    return random.Random(f"{flight_id} {cabin}").random() < (0.35 if cabin == "business" else 0.04)


def search_flights(origin: Airport, destination: Airport, day: date) -> Json:
    """List the flights from two days before `day` to two days after it, with economy fares per seat."""
    # A seeded bug: an unserved airport raises KeyError.
    days = [day + timedelta(offset) for offset in range(-2, 3)]
    return {"flights": [get_flight(format_flight_id(origin, destination, d, slot)) for d in days for slot in (1, 2)]}


def build_confirmation(
    flight_id: FlightId, seats: Seats = 1, cabin: Cabin = "economy", email: str | None = None
) -> Json:
    """Return the confirmation for `seats` seats in `cabin` on `flight_id`, addressed to `email`."""
    details = get_flight(flight_id)
    return {
        "reference": generate_reference(random.Random(f"{flight_id} {seats} {cabin}")),
        "flight_id": flight_id,
        "departs": details["departs"],
        "seats": seats,
        "cabin": cabin,
        "total_eur": details["fare_eur"] * FARE_MULTIPLE[cabin] * seats,
        "sent_to": email,
    }


def get_booking(reference: Reference) -> Json:
    """Look up a booking's route, cabin and price."""
    rng = random.Random(reference)
    origin, destination = rng.sample(list(CODES), 2)
    paid_eur = rng.randrange(59, 260, 5)
    return {
        "reference": reference,
        "origin": origin,
        "destination": destination,
        "cabin": "economy",
        "paid_eur": paid_eur,
    }


def build_refund(reference: Reference) -> Json:
    """Return the cancellation result for the booking `reference`."""
    return {"reference": reference, "cancelled": True, "refund_eur": get_booking(reference)["paid_eur"] - 25}


def build_contact_change(reference: Reference, phone: str) -> Json:
    """Return the result of setting `phone` on the booking `reference`."""
    return {"reference": reference, "phone": phone, "updated": True}


def flight_status(flight_number: str, source: Literal["live", "timetable"] = "live") -> Json:
    """Today's status of a flight, from the live feed or from the timetable."""
    delay = random.Random(flight_number).choice([0, 0, 0, 15, 40]) if source == "live" else 0
    status = f"delayed by {delay} minutes" if delay else "on time" if source == "live" else "scheduled as usual"
    return {"flight_number": flight_number, "status": status}


def airport_info(airport: Airport) -> Json:
    """The terminal and lounge that we use at an airport."""
    rng = random.Random(airport)
    return {"airport": airport, "terminal": rng.randint(1, 3), "lounge": f"near gate {rng.randint(4, 40)}"}


def baggage_allowance(cabin: Cabin) -> Json:
    """The checked baggage that a fare includes."""
    return {"cabin": cabin, "checked_bags": 1 if cabin == "economy" else 2, "kg_per_bag": 23}


def travel_policy(tenant: str) -> Json:
    """A company's travel policy."""
    return {"tenant": tenant, "max_fare_eur": random.Random(tenant).randrange(600, 1300, 100), "notice_days": 1}


def build_receipt(reference: Reference, email: str) -> Json:
    """Return the result of sending the receipt of the booking `reference` to `email`."""
    return {"reference": reference, "sent_to": email}
