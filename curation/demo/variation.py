"""The differences between two runs of the scripted model on one request, like those of a sampled language model."""

import random
from collections.abc import Collection
from typing import Any

from curation.demo.flight_data import Json

LOOKUP_RATE = 0.3
PHRASINGS = {
    "sports": (
        "sports equipment baggage",
        "can skis or golf clubs be checked in",
        "rules for travelling with sports equipment",
        "skis golf oversize fee",
    ),
    "pets": ("pets in the cabin", "flying with a dog or a cat", "rules for travelling with pets", "pet carrier size"),
    "assistance": (
        "wheelchair assistance",
        "how to request assistance at the airport",
        "reduced mobility help",
        "booking a wheelchair",
    ),
    "cancel": (
        "The customer asked to cancel.",
        "Cancelled at the traveller's request",
        "Customer no longer needs this flight",
        "trip called off",
    ),
    "change": ("Replaced by a new booking.", "The customer moved the trip to another day", "rebooked"),
    "booked": (
        "You are booked from {origin} to {destination} on {flight_id}.",
        "Done: {flight_id} takes you from {origin} to {destination}.",
        "I have booked flight {flight_id}, {origin} to {destination}.",
    ),
}


class Variation:
    """The choices of one run. The same seed gives the same sequence of choices."""

    def __init__(self, seed: int, tool_names: Collection[str]) -> None:
        """Draw choices from `seed`, for a run in which the tools `tool_names` are offered."""
        self.tool_names = tool_names
        self._rng = random.Random(seed)

    def choose_phrasing(self, topic: str) -> str:
        """Return one of the phrasings of `topic`, a key of `PHRASINGS`."""
        return self._rng.choice(PHRASINGS[topic])

    def should_add_lookup(self, tool_name: str) -> bool:
        """Return whether to call `tool_name`, which the request does not need."""
        return self._rng.random() < LOOKUP_RATE and tool_name in self.tool_names

    def vary_defaults(self, arguments: Json, **defaults: Any) -> Json:
        """Return `arguments`, with each of `defaults` that it does not override either spelled out or omitted."""
        return {
            name: value
            for name, value in (defaults | arguments).items()
            if name not in defaults or value != defaults[name] or self._rng.random() < 0.5
        }

    def schedule_calls(self, call_count: int) -> list[list[int]]:
        """Return the indexes of `call_count` independent calls, shuffled, as one batch or one batch for each."""
        indexes = self._rng.sample(range(call_count), call_count)
        return [indexes] if self._rng.random() < 0.5 else [[index] for index in indexes]
