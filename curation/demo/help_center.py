"""The travel desk's help articles and notices. Every function is pure."""

import random
import re

from curation.demo.flight_data import Json

ARTICLES = {
    "Sports equipment": "Skis and golf clubs count as one checked bag, with no oversize fee.",
    "Pets": "A dog or a cat may fly in the cabin, in a pet carrier that fits under the seat.",
    "Wheelchair assistance": "Ask for reduced mobility assistance two days before the flight. It is free.",
    "Online check-in": "Online check-in opens a day before departure and closes an hour before it.",
}
NOTICES = ("Add the cost centre to every expense claim.", "Keep your boarding pass.", "Taxis need a receipt.")


def search_help(query: str, limit: int = 2) -> Json:
    """Search the help articles by free text, and return at most `limit` of them, best first."""
    query_words = _extract_words(query)
    scores = {title: len(query_words & _extract_words(f"{title} {text}")) for title, text in ARTICLES.items()}
    titles = sorted(filter(scores.get, scores), key=lambda title: -scores[title])
    return {"articles": [{"title": title, "text": ARTICLES[title]} for title in titles[:limit]]}


def travel_notices(tenant: str) -> Json:
    """A company's current notices for its travellers."""
    return {"tenant": tenant, "notices": random.Random(tenant).sample(NOTICES, 2)}


def _extract_words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{3,}", text.lower())) - {"and", "for", "the", "with"}
