"""Generate labeled sentences that resemble careless typing, from clauses.toml, terms.toml and Faker."""

import random
import re
import tomllib
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from babel import Locale
from faker import Faker

from benchmarks.scanner.ordinary import read_installed_texts

DIRECTORY = Path(__file__).parent
LABEL_BY_SLOT = {"N": "name", "A": "street", "L": "place", "P": "product", "S": "secret", "T": "phone", "I": "other"}
UNSPACED_LANGUAGES = ("zh", "ja")
LATIN_LANGUAGES = ("en", "es", "fr", "de", "pt", "it", "nl", "pl", "tr", "sv", "id")

Segment = tuple[str, str]
"""A text and its label."""


def split_items(text: str) -> list[str]:
    return re.split(r"[|\n]", text.strip())


class SentenceGenerator:
    """Generates sentences in `language`, from its section `definition` of clauses.toml and its `ordinary_texts`."""

    def __init__(
        self, language: str, definition: dict, ordinary_texts: list[str], latin_fakers: list[Faker], rng: random.Random
    ) -> None:
        self.language, self.ordinary_texts, self.latin_fakers, self.rng = language, ordinary_texts, latin_fakers, rng
        self.clauses, self.streets = split_items(definition["clauses"]), definition.get("streets")
        self.fakers = [Faker(locale) for locale in definition["locales"]]
        terms = tomllib.loads((DIRECTORY / "terms.toml").read_text())
        self.products, self.places = (
            [split_items(terms[kind][key]) for key in ("all", language) if key in terms[kind]]
            for kind in ("products", "places")
        )
        locale = Locale(language)
        self.places += [
            self.places[-1],
            [*locale.territories.values(), *(zone["city"] for zone in locale.time_zones.values() if "city" in zone)],
        ]

    def generate_sentence(self) -> list[Segment]:
        rng, segments = self.rng, []
        separators = (
            ["", "", " ", "\uff0c", "\u3002"] if self.language in UNSPACED_LANGUAGES else [" ", " ", ", ", ". "]
        )
        if rng.random() < 0.1:  # the value of a field, without context
            text = " ".join(rng.choice(self.fakers).words(rng.randint(1, 2)))
            return self.add_noise([(rng.choice([text, text.title()]), "other")])
        for index in range(rng.choice([1, 2, 2, 3, 3, 4])):
            segments.append((rng.choice(separators) if index else "", "other"))
            if rng.random() < 0.2:  # ordinary words that the clauses lack
                segments.append((rng.choice(self.ordinary_texts), "other"))
                continue
            clause = rng.choice(self.clauses) if rng.random() < 0.95 else f"{{{rng.choice('NLP')}}}"
            for part in re.split(r"(\{\w\})", clause):
                is_slot = part.startswith("{")
                segments.append((self.generate_value(part[1]), LABEL_BY_SLOT[part[1]]) if is_slot else (part, "other"))
        return self.add_noise([segment for segment in segments if segment[0]])

    def add_noise(self, segments: list[Segment]) -> list[Segment]:
        transform = self.rng.choices([str.lower, str, str.upper], [60, 37, 3])[0]
        segments = [(transform(text), label) for text, label in segments]
        if transform is str:
            segments[0] = segments[0][0][0].upper() + segments[0][0][1:], segments[0][1]
        if self.language == "ar" and self.rng.random() < 0.4:
            return [
                (re.sub("[0-9]", lambda digit: chr(0x660 + int(digit[0])), text), label) for text, label in segments
            ]
        if self.language in LATIN_LANGUAGES and self.rng.random() < 0.3:
            return [
                (re.sub("[\u0300-\u036f']", "", unicodedata.normalize("NFD", text)), label) for text, label in segments
            ]
        return segments

    def generate_value(self, slot: str) -> str:
        rng = self.rng
        faker = rng.choice(self.fakers)
        match slot:
            case "N":
                return self.generate_name()
            case "A":
                return self.generate_address(faker)
            case "L":
                return rng.choice(rng.choice(self.places))
            case "P":
                return rng.choice(rng.choice(self.products))
            case "T":
                patterns = ["0### ### ###", "0#########", "%##########", "%## ## ## ##", faker.phone_number()]
                return faker.numerify(rng.choices(patterns, [1, 1, 1, 1, 5])[0])
        latin_faker = rng.choice(self.latin_fakers)
        first_word, second_word = latin_faker.word(), latin_faker.word()
        if slot == "S":
            patterns = [f"{first_word}{second_word}##", f"{first_word.title()}{rng.choice('!_$.*')}19##", "######"]
            patterns += [f"{latin_faker.first_name()}###!", f"{first_word}-{second_word}#", latin_faker.password(10)]
        else:
            patterns = ["??-#####", "#####", "?#??##", f"{first_word}_{second_word}", f"{first_word}_v#".upper()]
            patterns += [latin_faker.timezone(), latin_faker.file_path(), latin_faker.date()]
            patterns += [
                "%#######",
                "%##-#######-##",
                "#?##??##########".upper(),
                faker.sha1()[: rng.choice([7, 12, 32])],
            ]
        return faker.bothify(rng.choice(patterns))

    def generate_name(self) -> str:
        is_foreign = self.rng.random() < (0.4 if self.language in LATIN_LANGUAGES else 0.05)
        faker = self.rng.choice(self.latin_fakers if is_foreign else self.fakers)
        first_name, last_name = faker.first_name(), faker.last_name()
        if not is_foreign and self.language in ("zh", "ko"):
            return last_name + first_name
        if not is_foreign and self.language == "ja":
            first_name = self.rng.choice(
                [first_name, first_name, faker.first_kana_name(), to_hiragana(faker.first_kana_name())]
            )
            return self.rng.choice([last_name + first_name, f"{last_name} {first_name}", last_name, first_name])
        if not is_foreign and self.language == "ru" and self.rng.random() < 0.3:  # the dative case, approximately
            first_name, last_name = (
                re.sub("\u0430$", "\u0435", first_name),
                re.sub("\u0430$", "\u043e\u0439", last_name),
            )
        return self.rng.choices([f"{first_name} {last_name}", first_name, last_name], [6, 3, 1])[0]

    def generate_address(self, faker: Faker) -> str:
        if self.streets:
            template = re.sub("#", lambda _: str(self.rng.randint(1, 120)), self.rng.choice(self.streets))
            return template.format(N=self.generate_name(), W=self.rng.choice(self.places[1]))
        if self.language in ("zh", "ja", "ko"):
            return re.sub(r" \d{6}$|^\d+ ", "", faker.address())
        if self.rng.random() < 0.25:  # with the city and postcode
            return (
                self.rng.choice([faker, *self.latin_fakers]).address().replace("\n", self.rng.choice(["\n", ", ", " "]))
            )
        address = faker.street_address().replace("\n", " ")
        if not re.search(r"\d", address):
            address += f" {self.rng.randint(1, 200)}"
        return re.sub(r"[.,]", "", address) if self.rng.random() < 0.6 else address


def to_hiragana(katakana: str) -> str:
    return "".join(
        chr(ord(character) - 0x60) if "\u30a1" <= character <= "\u30f6" else character for character in katakana
    )


def read_ordinary_texts(django_wheel: Path) -> dict[str, list[str]]:
    """Return short texts without personal data by language: Django's translations, and English from source code."""
    texts = defaultdict(set)
    with zipfile.ZipFile(django_wheel) as archive:
        for name in archive.namelist():
            if match := re.search(r"/locale/([a-z]{2})\w*/.*\.po$", name):
                texts[match[1]].update(re.findall(r'msgstr "([^"%]{4,90})"', archive.read(name).decode()))
    for source, text in read_installed_texts():
        if source == "code":
            texts["en"].update(re.findall(r"(?m)^ *([^\n@]{15,90})$", text)[:1])
    return {language: sorted(language_texts) for language, language_texts in texts.items()}


def generate_sentences(count: int, ordinary_texts: dict[str, list[str]], seed: int) -> Iterator[list[Segment]]:
    """Yield `count` sentences. A language's share is proportional to its number of clauses."""
    rng = random.Random(seed)
    Faker.seed(seed)
    definitions = tomllib.loads((DIRECTORY / "clauses.toml").read_text())
    latin_fakers = [Faker(locale) for language in LATIN_LANGUAGES for locale in definitions[language]["locales"]]
    generators = [
        SentenceGenerator(language, definition, ordinary_texts[language], latin_fakers, rng)
        for language, definition in definitions.items()
    ]
    for generator in rng.choices(generators, [len(generator.clauses) for generator in generators], k=count):
        yield generator.generate_sentence()
