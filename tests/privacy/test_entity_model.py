import json
from datetime import date
from pathlib import Path

import pytest

from curation.inference import pii_model
from curation.inference.model_cache import find_model_directory
from curation.inference.pii_spans import Span
from curation.privacy.application_terms import exclude_application_terms
from curation.privacy.detection.entities import PiiEntity, find_text_entities
from curation.privacy.detection.free_text import MAX_SENTENCE_CHARS, split_sentences
from curation.privacy.entity_model import detect_entities
from curation.privacy.entity_replacement import EntityReplacer
from curation.settings import PrivacySection


@pytest.fixture
def default_model():
    model = PrivacySection.model_fields["name_model"].default
    if find_model_directory(model) is None:
        pytest.skip(f"{model} is a 2.8 GB download. Run `hf download {model}` to enable this test.")
    yield model
    pii_model._load_model.cache_clear()  # frees 4 GB


def test_default_model_detects_each_type_and_caches_no_text(default_model):
    expected_entities = {
        "can u tell priya im running late": {PiiEntity("name", "priya")},
        '{"note": "send it to 48 larkspur rd apt 3b"}': {PiiEntity("street", "48 larkspur rd apt 3b")},
        "это ксения белозерова где мой заказ": {PiiEntity("name", "ксения белозерова")},
        "请转告周明轩我会迟到": {PiiEntity("name", "周明轩")},
        "deliver to kerkstraat 12 and not to molenweg 48": {
            PiiEntity("street", "kerkstraat 12"),
            PiiEntity("street", "molenweg 48"),
        },
        "Restart nginx and tell Jack London": {PiiEntity("name", "Jack London")},
        "ring me 07911 204 583 after 5": {PiiEntity("phone", "07911 204 583")},
        "my password is Tr0ub4dor&3x": {PiiEntity("secret", "Tr0ub4dor&3x")},
    }
    public_texts = [
        "any flights to san francisco",
        "cancel flight HAT266",
        "Call Alsample Bosample on +12025550101",
        "Lone \ud800 surrogate",
    ]
    assert detect_entities([*expected_entities, *public_texts], default_model) == expected_entities
    pii_model._load_model.cache_clear()
    assert detect_entities(expected_entities, default_model) == expected_entities
    assert pii_model._load_model.cache_info().currsize == 0
    cache_content = b"".join(path.read_bytes() for path in Path(".curation/embeddings").glob("*.sqlite"))
    assert cache_content and b"priya" not in cache_content


def test_keys_ids_numbers_dates_and_placeholders_need_no_model(tmp_path):
    customers = [
        {
            "customer_id": f"c_{number}",
            "name": "Alsample Bosample",
            "address": {"address1": f"{number} Example Street", "city": "Austin", "state": "TX", "zip": "00001"},
            "email": f"user{number}@example.com",
            "joined": "2024-05-01T10:00:00",
            "reservations": [f"ZFA{number}"],
            "balance": number,
            "status": "active",
        }
        for number in range(1, 1001)
    ]
    assert detect_entities([json.dumps(customers)], model=str(tmp_path)) == {}  # loading this model would raise


@pytest.mark.parametrize("text", ["lorem ipsum dolor " * 200, "東京" * 900, "ab " * 100 + "x" * 900])
def test_sentence_windows_are_bounded_and_cover_the_text(text):
    sentences = list(split_sentences(text))
    assert all(
        text.startswith(sentence, offset) and len(sentence) <= MAX_SENTENCE_CHARS for offset, sentence in sentences
    )
    assert {offset + index for offset, sentence in sentences for index in range(len(sentence))} == set(range(len(text)))


@pytest.mark.parametrize(
    ("text", "entity", "is_private"),
    [
        ("restart jenkins", ("name", "jenkins"), False),
        ("is travis down", ("name", "travis"), False),
        ("ask Ann Jenkins", ("name", "Ann Jenkins"), True),
        ("this is mark", ("name", "mark"), True),
        ("im John Smith", ("name", "John Smith"), True),
        ("swap 4107812777", ("phone", "4107812777"), False),
        ("ring 07911204583", ("phone", "07911204583"), True),
        ("my herman miller aeron broke", ("name", "herman miller"), False),
        ("sunbrella", ("name", "sunbrella"), False),
        ("Billy Bookcase", ("name", "Billy"), False),
        ("Billy wants the Billy Bookcase", ("name", "Billy"), True),
    ],
)
def test_application_terms_are_not_entities(text, entity, is_private):
    description = "Get the bill from Travis and mark it as read, for a name such as John Smith."
    definitions = [{"description": description, "parameters": {"service": {"enum": ["jenkins", "grafana"]}}}]
    order = {"item_ids": [4107812777], "user_id": "07911204583", "product": "Herman Miller Aeron"}
    content = [json.dumps(order), {"name": "Billy Bookcase", "price": 49, "options": {"finish": "sunbrella"}}]
    assert bool(exclude_application_terms({text: {PiiEntity(*entity)}}, definitions, content)[text]) == is_private


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("geburtsdatum ist 14.03.1958", "geburtsdatum ist 13.01.1958"),
        ("nací el 14 de marzo de 1958", "nací el 13 de enero de 1958"),
        ("родилась 7 мая 1981", "родилась 13 июля 1981"),
        ("生年月日1992年6月18日", "生年月日1992年7月13日"),
        ("ur. 14.03.1958", "ur. 13.01.1958"),
        ("is ur bus on 5 May 2027", "is ur bus on 5 May 2027"),
        ("vuelo el 14 de marzo de 2027", "vuelo el 14 de marzo de 2027"),
    ],
)
def test_birth_dates_are_replaced_in_other_languages(text, expected):
    assert EntityReplacer(find_text_entities(text), reference_date=date(2027, 12, 1)).replace_entities(text) == expected


def test_only_comments_and_quoted_phrases_of_a_source_listing_are_read():
    code = "import os\nlimit = load(path)  # ask joao silva\nrun(mode='fast', owner='mia li')\n" + "total += f(x)\n" * 3
    text = f"Here is the file\n{code}"
    sentences = list(split_sentences(text))
    assert [sentence for _, sentence in sentences] == ["Here is the file", "# ask joao silva", "'mia li'"]
    assert all(text.startswith(sentence, offset) for offset, sentence in sentences)
    assert list(split_sentences("user=mia li (admin)")) == [(0, "user=mia li (admin)")]


@pytest.mark.parametrize(
    ("text", "span_type", "value", "expected"),
    [
        ("return the lamp from R-5512", "name", "return the lamp from R-5512", set()),
        ("R-5512 ships today", "name", "R-5512 ships", set()),
        ("im mia li R-5512", "name", "mia li R-5512", {"mia li"}),
        ("Invoice 3126 was not found", "street", "Invoice 3126", set()),
        ("so #9368 came late", "street", "9368 came late", set()),
        ("R-5512 is late", "secret", "R-5512", set()),
        ("KeyError: 'locale'", "name", "locale", set()),
        ("to 12 elm st #1204", "street", "12 elm st #1204", {"12 elm st #1204"}),
        ("use pw-2024!x now", "secret", "pw-2024!x", {"pw-2024!x"}),
        ("use America/Sao_Paulo", "name", "Sao_Paulo", set()),
        ("login Otter#1984.", "name", "Otter", {"Otter#1984"}),
        ("tracking 1Z88A4410 is stuck", "secret", "1Z88A4410", set()),
        ("i log in with HUNTER2024", "secret", "HUNTER2024", {"HUNTER2024"}),
        ("about ORD-2027-448190", "phone", "2027-448190", set()),
        ("the Visa ending in 7334?", "secret", "in 7334?", set()),
        ("Take **HAT039**", "secret", "HAT039**", set()),
        ("It costs $532.58", "secret", "$532.58", set()),
        ("via DFW (HAT252) at 7:00", "street", "DFW (HAT252) at 7:00", set()),
        ("to 12 ELM ROAD", "street", "12 ELM ROAD", {"12 ELM ROAD"}),
        ("switch to ECONOMY_FLEX", "secret", "ECONOMY_FLEX", set()),
        ("ring 07911 204 583 after 5", "phone", "07911 204 583 after", {"07911 204 583"}),
        ("I am Elena Carpenter.", "name", "Elena", {"Elena Carpenter"}),
    ],
)
def test_record_ids_and_common_nouns_are_not_entities(monkeypatch, text, span_type, value, expected):
    span = Span(text.index(value), text.index(value) + len(value), span_type)
    monkeypatch.setattr("curation.privacy.entity_model.predict_spans", lambda *_: {text: [span]})
    assert {entity.text for entity in detect_entities([text], "model").get(text, ())} == expected
