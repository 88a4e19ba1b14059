"""Parse a request for the scripted model, with patterns that do not depend on names or contact details."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

from curation.demo.flight_data import AIRPORTS, MONTHS

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
NUMBERS = {"two": 2, "three": 3, "four": 4}
CITY = "|".join(AIRPORTS)
BUDGET_INSTRUCTION = "Keep costs down."
# The first that matches wins.
INTENTS = {
    "extra": r"hotel|hire car|rental car",
    "receipt": r"receipt|invoice",
    "contact": r"(?:phone|contact|mobile) number",
    "change": r"\b(?:move|change|rebook)\b",
    "cancel": r"cancel|refund",
    "status": r"\bZ[ZP]\d{3}\b",
    "help": r"\b(?:dog|cat|wheelchair)\b",
    "baggage": r"\bbags?\b|baggage|luggage|suitcase",
    "policy": r"policy|allowed to spend",
    "airport": r"terminal|lounge",
    "book": rf"from (?:{CITY})|(?:{CITY}) to (?:{CITY})",
}


@dataclass(frozen=True)
class Request:
    """The intent and the slots of a customer's request. A slot that is absent is None."""

    text: str
    intent: str
    today: date
    tenant: str | None
    role: str | None
    origin: str | None
    destination: str | None
    day: date | None
    written_date: str | None
    seats: int
    cabin: str
    reference: str | None
    flight_number: str | None
    email: str | None
    phone: str | None
    has_budget_instruction: bool
    """Whether the instructions have `BUDGET_INSTRUCTION`, which the model takes as a ban on business class."""

    def matches_pattern(self, pattern: str) -> bool:
        """Return whether the regular expression `pattern` occurs in the text, ignoring case."""
        return _find_match(pattern, self.text) is not None


def parse_request(prompt: str, instructions: str) -> Request:
    """Parse `prompt`, taking the date, tenant and role from `instructions`."""
    email = _find_match(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+", prompt)
    text = prompt.replace(email, "") if email else prompt
    today = date.fromisoformat(_find_match(r"Today is \w+ (\d{4}-\d\d-\d\d)", instructions) or "")
    written_date = _find_match(rf"\b\d\d? (?:{'|'.join(MONTHS)})[a-z]*", text)
    seats = _find_match(rf"\b(\d\d?|{'|'.join(NUMBERS)}) (?:seats|people|tickets|of us)", text) or "1"
    origin = _find_match(rf"from ({CITY})", text) or _find_match(rf"({CITY}) to (?:{CITY})", text)
    destination = _find_match(rf"\b(?:to|in|at) ({CITY})", text)
    return Request(
        text=text,
        intent=next((intent for intent, pattern in INTENTS.items() if _find_match(pattern, text)), "other"),
        today=today,
        tenant=_find_match(r"Tenant: ([\w-]+)", instructions),
        role=_find_match(r"Role: (\w+)", instructions),
        origin=AIRPORTS.get((origin or "").title()),
        destination=AIRPORTS.get((destination or "").title()),
        day=_parse_day(text, written_date, today),
        written_date=written_date,
        seats=NUMBERS.get(seats.lower()) or int(seats),
        cabin=(_find_match(r"premium|business(?= class)", text) or "economy").lower(),
        reference=_find_match(r"\bBK\w{4}\b", text),
        flight_number=_find_match(INTENTS["status"], text),
        email=email,
        phone=_find_match(r"number\b.*?\b(?:to|is) ([+(\d][\d ().-]{5,}\d)", text),
        has_budget_instruction=BUDGET_INSTRUCTION in instructions,
    )


def _parse_day(text: str, written_date: str | None, today: date) -> date | None:
    """Return the first day after `today` that matches the date or weekday in the request."""
    candidate_days = [today + timedelta(days) for days in range(1, 367)]
    if written_date:
        number, month = written_date.upper().split()
        return next(
            (day for day in candidate_days if day.day == int(number) and MONTHS[day.month - 1] == month[:3]), None
        )
    if weekday := _find_match("|".join(WEEKDAYS), text):
        return next(day for day in candidate_days if WEEKDAYS[day.weekday()] == weekday.title())
    return candidate_days[0] if _find_match("tomorrow", text) else None


def _find_match(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.IGNORECASE)
    return match[match.lastindex or 0] if match else None
