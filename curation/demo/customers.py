"""Generate the demo's requests. E-mail addresses and phone numbers are from ranges reserved for examples."""

import calendar
import random
from datetime import date, timedelta

from curation.demo import flight_data
from curation.demo.request_parsing import WEEKDAYS

NAMES = ("Alice Example", "Bruno Sample", "Carla Testwell", "Dmitri Mockett", "Elena Placeholder", "Farid Demoson")
TENANTS = ("example-co", "sample-labs", "demo-logistics")
CITIES = [city for city in flight_data.AIRPORTS if city != "London"]

# By request kind: its sampling weight and its templates.
REQUEST_KINDS: dict[str, tuple[float, list[str]]] = {
    "one seat": (
        38,
        [
            "Book me a flight from {a} to {b} {day}.",
            "I need to get from {a} to {b} {day}, in the evening if possible.",
            "{a} to {b} {day}, please. Send the confirmation to {email}.",
            "I have a client meeting in {b}. Can you get me there from {a} {day}?",
            "This is {name}. One seat from {a} to {b} {day}, morning preferred. You can reach me on {phone}.",
            "Could you put me on a flight to {b} {day}? I'm leaving from {a}.",
        ],
    ),
    "written date": (
        5,
        [
            "Please book {a} to {b} on {date}.",
            "The conference in {b} opens on {date}, so I need a flight from {a} that morning.",
            "I'd like to fly from {a} to {b} on {date}. My e-mail is {email}.",
        ],
    ),
    "several seats": (
        3.5,
        [
            "Book {few} seats from {a} to {b} {day}.",
            "There are {few} of us going from {a} to {b} {day}. Confirmation to {email}, please.",
            "We need {few} tickets, {a} to {b}, {day}, for the sales team.",
        ],
    ),
    "cheapest": (
        3,
        ["Get me the cheapest flight from {a} to {b} {day}.", "Budget is tight: {a} to {b} {day}, cheapest you have."],
    ),
    "premium": (1.5, ["{a} to {b} {day} in premium economy, please.", "Book premium economy from {a} to {b} {day}."]),
    "business": (4, ["Business class from {a} to {b} {day}.", "I'd like business class to {b} {day}, from {a}."]),
    "group": (1.2, ["We need {many} seats from {a} to {b} {day} for an offsite.", "{a} to {b} {day}, {many} people."]),
    "London": (1, ["Book me from {a} to London {day}.", "I need to fly from London to {b} {day}."]),
    "change": (5, ["Can you move booking {ref} so that I fly {day}?", "My meeting slipped. Rebook {ref} {day}."]),
    "cancel": (
        7,
        ["Please cancel booking {ref}.", "The trip is off. Cancel {ref} and refund it.", "{name} here: cancel {ref}."],
    ),
    "hasty cancel": (1.2, ["cancel {lower_ref} pls", "can i get a refund on {lower_ref}, im off sick"]),
    "contact": (3, ["Update the phone number on {ref} to {phone}.", "For {ref}, my new mobile number is {phone}."]),
    "receipt": (4, ["Send the receipt for {ref} to {email}.", "Finance needs an invoice for {ref}. Use {email}."]),
    "status": (7, ["Is ZZ{number} on time?", "What's the status of ZZ{number} today?", "Any delay on ZZ{number}?"]),
    "partner status": (
        1,
        [
            "Is my connection ZP{number} on time?",
            "Has ZP{number} left {a} yet?",
            "I'm meeting {name} off ZP{number}. Is it running late?",
        ],
    ),
    "baggage": (5, ["How many bags can I check in business class?", "What's the luggage allowance to {b}?"]),
    "sports baggage": (0.8, ["Do my skis count as baggage to {b}?", "Can I check a golf bag on the way to {b}?"]),
    "help": (3, ["Can my dog fly with me to {b}?", "May I bring my cat?", "My colleague needs a wheelchair in {b}."]),
    "policy": (3, ["What does our travel policy say about fares?", "How much am I allowed to spend on a flight?"]),
    "airport": (3, ["Which terminal do you use in {b}?", "Is there a lounge at {b} airport?"]),
    "extra": (2, ["Find me a hotel in {b} {day}.", "I need a hotel near the office in {b}.", "Add a hire car in {b}."]),
    "weather": (0.8, ["What will the weather be like in {b} {day}?"]),
    "off topic": (2, ["Write my expense justification for last quarter.", "Can you recommend a restaurant in {b}?"]),
}
SURGE = ("partner status", 14)  # This kind gets this weight in the last week, to simulate a new failure.


def generate_metadata(rng: random.Random) -> dict[str, str]:
    """Return a random customer, tenant and role, drawn from `rng`."""
    customer = rng.randrange(100, 180)
    role = "viewer" if customer % 12 == 0 else "admin" if customer % 12 == 1 else "traveller"
    return {"customer": f"C-{customer}", "tenant": TENANTS[customer % 5 % len(TENANTS)], "role": role}


def generate_request(rng: random.Random, today: date, *, last_week: bool) -> str:
    """Return a request dated `today`, drawn from `rng`. `last_week` applies the weight in `SURGE`."""
    weights = [SURGE[1] if last_week and kind == SURGE[0] else weight for kind, (weight, _) in REQUEST_KINDS.items()]
    [(_, templates)] = rng.choices(list(REQUEST_KINDS.values()), weights)
    origin, destination = rng.sample(CITIES, 2)
    name, reference, future_date = (
        rng.choice(NAMES),
        flight_data.generate_reference(rng),
        today + timedelta(rng.randint(8, 60)),
    )
    request = rng.choice(templates).format(
        a=origin,
        b=destination,
        day=rng.choice(["tomorrow", "on Sunday", "this Sunday", *(f"on {weekday}" for weekday in WEEKDAYS)]),
        date=f"{future_date.day} {calendar.month_name[future_date.month]}",
        few=rng.choice(["two", "three", "four", "5"]),
        many=rng.randint(11, 24),
        ref=reference,
        lower_ref=reference.lower(),
        number=rng.randint(111, 899),
        name=name,
        email=f"{name.lower().replace(' ', '.')}@example.org",
        phone=f"+1 202 555 01{rng.randint(10, 99)}",
    )
    return rng.choice(["", "", "", "Hi. ", "Hello! "]) + request + rng.choice(["", "", "", " Thanks!"])
