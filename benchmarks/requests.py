"""Generate or load labeled customer requests."""

import csv
import random
import sys
from collections import defaultdict
from pathlib import Path

PRODUCTS = (
    "window seat", "checked bag", "vegan meal", "pet carrier", "lounge pass", "wheelchair", "travel insurance",
    "hire car", "hotel room", "infant ticket", "ski equipment", "business upgrade", "wifi voucher", "airport transfer",
)  # fmt: skip
INTENT_TEMPLATES = {
    "add": ("can I add a {}", "I need a {}", "please book a {}", "is there still a {} available"),
    "cancel": ("cancel my {}", "I no longer want the {}", "take the {} off my booking", "drop the {}"),
    "price": ("how much is a {}", "what do you charge for a {}", "is the {} included in my fare"),
    "refund": ("I want my money back for the {}", "refund the {}", "I was charged twice for the {}"),
    "missing": ("my {} is not showing in the app", "the {} has vanished", "I paid but see no {}"),
}
GREETINGS = ("", "", "Hi, ", "Hello there, ", "Quick question: ", "Sorry to bother you, but ", "Urgent: ")
CITIES = ("Oslo", "Lima", "Cairo", "Perth", "Delhi", "Quito", "Seoul", "Lagos", "Porto", "Denver", "Hanoi", "Riga")
DAYS = ("today", "tomorrow", "on Friday", "next week", "this weekend", "in March", "over Easter", "")
CONTACTS = (" Write to traveller{}@example.org.", " Call me on +44 20 7946 0{}.")
REQUESTS_PER_LABEL = 140


def generate_requests(rng: random.Random) -> dict[str, list[str]]:
    return {
        f"{intent} {product}": [
            _generate_request(rng, rng.choice(templates).format(product)) for _ in range(REQUESTS_PER_LABEL)
        ]
        for product in PRODUCTS
        for intent, templates in INTENT_TEMPLATES.items()
    }


def _generate_request(rng: random.Random, intent: str) -> str:
    text = f"{rng.choice(GREETINGS)}{intent} for {rng.choice(CITIES)} {rng.choice(DAYS)}".strip() + "."
    return text + rng.choice(CONTACTS).format(rng.randrange(100, 1000)) if rng.random() < 0.1 else text


def read_labeled_rows(path: Path) -> list[tuple[str, str]]:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.reader(file) if row][1:]
    except (UnicodeDecodeError, csv.Error) as error:
        sys.exit(f"{path} is not a CSV file in UTF-8: {error}")
    if min(map(len, rows), default=0) < 2:
        sys.exit(f"{path}: give a header, then a text and a label in each row.")
    return [(text, label) for text, label, *_ in rows]


def read_requests(path: Path) -> dict[str, list[str]]:
    requests = defaultdict(list)
    for text, label in read_labeled_rows(path):
        requests[label].append(text)
    return dict(requests)
