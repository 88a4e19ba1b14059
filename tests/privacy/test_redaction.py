import csv
import gzip
import ipaddress
import json
import pickle
import random
import re

import msgspec
import phonenumbers
import pytest

from curation.privacy.redaction import RedactionOptions, redact_run, strip_placeholders
from curation.traces.placeholders.formats import ENTITY_PLACEHOLDERS, PLACEHOLDERS
from curation.traces.run import Message, Part, Retry, ToolCall, ToolDefinition
from tests.support.paths import PUBLIC_DATA_DIRECTORY, requires_public_data
from tests.support.redaction import build_redacted_run, make_run

SECRET_PLACEHOLDER = "redacted-secret-1"
PHONE_PLACEHOLDER = "+12025550101"
CARD_PLACEHOLDER = "4242424200000018"
# Concatenated so that secret scanners do not flag this file.
API_KEY = "sk-" + "proj-Ab3dEf6hIj9lMn2pQr5t"
JWT = "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
PEM = "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEowIBAAKCAQEAxyz+/abc\n-----END RSA PRIVATE KEY-----"


def redact_prompt(prompt):
    return build_redacted_run(prompt=prompt).prompt


def compute_luhn_checksum(digits):
    return sum(sum(divmod(int(digit) * (1 + index % 2), 10)) for index, digit in enumerate(reversed(digits))) % 10


@pytest.mark.parametrize(
    ("template", "value", "placeholder"),
    [
        ("Mail {}.", "jo.o'brien+x@mail.co.uk", "user1@example.com"),
        ("请发到{}谢谢", "josé@correo.es", "user1@example.com"),
        ("f'{}'", "jo@mail.net", "user1@example.com"),
        (r"line\n{}\n", "jo@mail.net", "user1@example.com"),
        ("https://x.test/?to={}&a=1", "jo%2Bx%40mail.net", "user1%40example.com"),
        *(
            ("Try {} at 10:30.", phone, PHONE_PLACEHOLDER)
            for phone in (
                *("+44 (0)20 7946 0123", "0044 20 7946 0123", "020 7946 0123", "07911 123456", "+49 30 901820"),
                *("(415) 555-2671", "1-415-555-2671", "415.555.2671", "06 12 34 56 78", "138 0013 8000"),
                *("090-1234-5678", "+91 98765 43210", "+33.6.12.34.56.78"),
            )
        ),
        ("My phone number is {}", "4155552671", PHONE_PLACEHOLDER),
        ("Call me on {}.", "07911123456", PHONE_PLACEHOLDER),
        ("电话{}。", "13800138000", PHONE_PLACEHOLDER),
        ("Pay with {} 12/28", "5555-5555-5555-4444", CARD_PLACEHOLDER),
        ("Pay with {}", "3782 822463 10005", CARD_PLACEHOLDER),
        ("Pay with {}", "4111\xa01111\xa01111\xa01111", CARD_PLACEHOLDER),
        ("x,{},y", "4111111111111111", CARD_PLACEHOLDER),
        ("card number: {}", "4111 1111 1111 1112", CARD_PLACEHOLDER),
        ("To {} today", "DE89 3704 0044 0532 0130 00", "GB46WEST12345600000001"),
        ("To {}", "NL91ABNA0417164300", "GB46WEST12345600000001"),
        ("I am {}", "078-05-1120", "899-99-0002"),
        ("SSN: {}", "078051120", "899-99-0002"),
        ("I am {}", "AB 12 34 56 C", "ZY000001A"),
        ("I am {}", "12345678Z", "99900001F"),
        ("I am {}", "529.982.247-25", "999.000.001-88"),
        ("I am {}", "11010519491231002X", "110101190001010014"),
        ("Passport no. {}", "C01X00T47", "X99000001"),
        ("From {}:8080.", "10.2.33.4", "192.0.2.1"),
        ("From [{}]:80", "2a00:1450:4009:81f::200e", "2001:db8::1"),
        *(("Use {} here", secret, SECRET_PLACEHOLDER) for secret in (API_KEY, JWT, PEM, "AKIA" + "IOSFODNN7EXAMPLE")),
        ("Authorization: Bearer {}", "abc123.def456", SECRET_PLACEHOLDER),
        ("postgres://app:{}@db.internal/x", "p@ssw0rd", SECRET_PLACEHOLDER),
        ("DB_PASSWORD={}\n", "swordfish", SECRET_PLACEHOLDER),
        ("password: {}\n", "swordfish", SECRET_PLACEHOLDER),
        ("password: {}", "CorrectHorseBattery", SECRET_PLACEHOLDER),
        ("<password>{}</password>", "hunter2", SECRET_PLACEHOLDER),
        ("login --password {} -v", "hunter2", SECRET_PLACEHOLDER),
        ("?q=pay+{}&n=1", "4111+1111+1111+1111", CARD_PLACEHOLDER),
        ("It is {}.", "07911123456", PHONE_PLACEHOLDER),
        ('{{"to": "{}", "to": 1}}', "jo@mail.net", "user1@example.com"),
        ("My password is {}.", "hunter2", SECRET_PLACEHOLDER),
        ("pw {} wont work", "otter!Pond7", SECRET_PLACEHOLDER),
        ("Пароль {} не подходит", "шлюз2019", SECRET_PLACEHOLDER),
        ("密码是{}登不上", "dagou8821", SECRET_PLACEHOLDER),
        ("my pin is {}.", "4821", SECRET_PLACEHOLDER),
        ("connect(api_key='{}')", "open sesame", SECRET_PLACEHOLDER),
        ('sent {{\\"token\\": \\"{}\\"}}', "f00dfeed12", SECRET_PLACEHOLDER),
        ("https://x.test/?access_token={}&page=2", "f00dfeed12", SECRET_PLACEHOLDER),
    ],
)
def test_private_values_are_replaced_with_placeholders(template, value, placeholder):
    assert redact_prompt(template.format(value)) == template.format(placeholder)


@pytest.mark.parametrize(
    "prompt",
    [
        "Fly BA2490 on 2024-05-15 10:30:00+01:00, or 05-06-2024 10:30, or 01.02.2024 12, seat 12A",
        "prices 250 300 1200",
        "pin 2024-05-01, pin 13, la clave 2024, пароль забыл, pw = load(pw2)",
        "def f(forced_pass: bool=False, password: SecretStr = None): token = current_lexer_item",
        "07 02 2024 18:24, 01-06-26 0340, AE41B92A4914DCE15B40B42405E3FA11BE6D507C",
        "Call 2024-05-15 a holiday",
        "at 1715769000123 or 1715769000123456789 or 1715769000.123456",
        "Pay $1,234,567.89, +49000000.00, 1 234 567 890 or 0.4111111111111111",
        "order 4111111111111111, order 112-1234567-1234567, #W2378156, ZFA04Y, credit_card_4421486",
        "41111111-1111-1111-8111-415555267100 and da39a3ee5e6b4b0d3255bfef95601890afd80709",
        "version 1.2.3.4, v10.0.0.1, numpy==1.26.4.1, 10.0.19045.1, pkg@1.2.3",
        "127.0.0.1, 0.0.0.0, ::1, x[1::2], std::add, git@github.com:a/b, logo@2x.png",
        "token = tokens[0]\npassword = get_password()\napi_key=api_key\ntoken: str\nsecret = self.secret",
        'token = "("\npassword = input("Password: ")\nmax_tokens=4096\nAPI_KEY=${API_KEY}\nif token == "abc123":',
        r"import x\n@pytest.fixture\ndef f(): return a@b.transpose()",
        "My password is wrong and my token is expired. Basic understanding of bearer instruments.",
    ],
)
def test_non_private_text_is_unchanged(prompt):
    assert redact_prompt(prompt) == prompt


def test_private_values_are_redacted_with_random_affixes():
    rng = random.Random(1)
    affixes = [
        "",
        " ",
        ".",
        ",",
        "-",
        "(",
        ")",
        "7",
        "12 ",
        " 34",
        " 2024 ",
        "電話",
        "です",
        "\n",
        "x",
        "_",
        "/",
        ":",
    ]
    for _ in range(1500):
        body = "4" + "".join(rng.choices("0123456789", k=14))
        card = body + str(-compute_luhn_checksum(body + "0") % 10)
        values = [
            f"j.marlow{rng.randrange(10**5)}@postbox-mail.net",
            f"+44 20 7946 {rng.randrange(1000):04d}",
            " ".join(re.findall("....", card)),
        ]
        for value in values:
            redacted_text = redact_prompt(f"Help{rng.choice(affixes)}{value}{rng.choice(affixes)}")
            assert value[:9] not in redacted_text
            assert value[-9:] not in redacted_text


def test_every_run_field_is_redacted():
    address = "jo@mail.net"
    run = build_redacted_run(
        conversation_id=address,
        instructions=address,
        prompt=address,
        attachments=[Part("media", uri="https://x.test/jo%40mail.net/a.png")],
        history=[Message("user", [Part("text", address), Part("tool_call", arguments=json.dumps({"to": address}))])],
        metadata={address: [address]},
        tool_calls=[ToolCall("send", {"to": address}, result=(address,))],
        retries=[Retry("tool_validation", "send", address, field=address)],
        error_message=address,
        output={"a": [{"b": address}]},
    )
    assert b"mail.net" not in msgspec.json.encode(run)
    assert run.redactions == {"email": 14}


def test_equivalent_formats_share_placeholder_and_numbering_starts_at_prompt():
    run = build_redacted_run(
        instructions="Escalate to boss@mail.net or user1@example.com",
        prompt="Jo@Mail.net, +44 20 7946 0123, 4111 1111 1111 1111",
        output=["jo@mail.net", "020 7946 0123", "4111111111111111", "+44 20 7946 0124", {"phone": 442079460123}],
    )
    assert run.prompt == f"user1@example.com, {PHONE_PLACEHOLDER}, {CARD_PLACEHOLDER}"
    assert run.instructions == "Escalate to user2@example.com or user3@example.com"
    assert run.output == [
        "user1@example.com",
        PHONE_PLACEHOLDER,
        CARD_PLACEHOLDER,
        "+12025550102",
        {"phone": int(PHONE_PLACEHOLDER)},
    ]


def test_placeholders_are_distinct_and_valid():
    row_count = 1600
    rows = build_redacted_run(
        output=[
            {
                "phone": f"+44 20 7946 {index:04d}",
                "cardNumber": 5100000000000000 + index,
                "ip": f"10.0.{index // 200}.{index % 200}",
            }
            for index in range(row_count)
        ]
    ).output
    assert all(len({row[key] for row in rows}) == row_count for key in rows[0])
    assert all(phonenumbers.is_valid_number(phonenumbers.parse(row["phone"])) for row in rows)
    assert all(compute_luhn_checksum(str(row["cardNumber"])) == 0 for row in rows)
    assert not any(ipaddress.ip_address(row["ip"]).is_global for row in rows)
    iban = redact_prompt("NL91ABNA0417164300")
    assert int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1


def test_value_detected_by_field_name_is_redacted_throughout_run():
    preserved_fields = {"max_tokens": 4096, "token": "ETH", "created": 4155552671, "password": {"type": "string"}}
    preserved_fields["orderId"] = "4111111111111111"
    run = build_redacted_run(
        prompt="Log in with tr0ub4dor", metadata={"dbPassword": "tr0ub4dor"}, output=preserved_fields
    )
    assert (run.prompt, run.metadata, run.output) == (
        f"Log in with {SECRET_PLACEHOLDER}",
        {"dbPassword": SECRET_PLACEHOLDER},
        preserved_fields,
    )


def test_embedded_json_stays_valid_and_keeps_all_entries():
    document = json.dumps({"phone": 4155552671, "jo@mail.net": 1, "JO@mail.net": 2, "in": json.dumps(["é\nal@x.io"])})
    assert json.loads(redact_prompt(document)) == {
        "phone": int(PHONE_PLACEHOLDER),
        "user1@example.com": 1,
        "user1@example.com (2)": 2,
        "in": json.dumps(["é\nuser2@example.com"]),
    }


def test_credentials_in_shared_tools_follow_each_runs_numbering():
    tools = (ToolDefinition("send", "Uses password: Zx81abc"),)
    prompts = ["Hi", "Hi", "password: Qw42def", "password: Zx81abc"]
    runs = [build_redacted_run(prompt=prompt, tools=tools) for prompt in prompts]
    assert [run.tools[0].description for run in runs] == [f"Uses password: redacted-secret-{n}" for n in (1, 1, 2, 1)]
    assert [run.redactions["api_key"] for run in runs] == [1, 1, 2, 2]


def test_inline_media_is_removed_unless_keep_media_is_set():
    data = "iVBORw0KGgo/4111111111111111+AAA"
    binary = {"kind": "binary", "media_type": "image/png", "data": data}
    fields = {
        "attachments": [Part("media", data, mime_type="image/png"), Part("media", uri="https://x.test/a.png")],
        "tool_calls": [ToolCall("shot", {}, result=[binary, json.dumps(binary), f"![](data:image/png;base64,{data})"])],
    }
    run = build_redacted_run(**fields)
    assert b"iVBOR" not in msgspec.json.encode(run)
    assert run.redactions == {"media": 4}
    assert run.attachments == [Part("media", mime_type="image/png"), fields["attachments"][1]]
    options = pickle.loads(pickle.dumps(RedactionOptions(keep_media=True)))
    assert redact_run(make_run(**fields), options) == make_run(**fields)


def test_deep_nesting_is_still_redacted():
    value = "jo@mail.net"
    for _ in range(600):
        value = [value]
    assert b"mail.net" not in msgspec.json.encode(redact_run(make_run(output=value), RedactionOptions()))


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("Where is my card? Call +44 20 7946 0123.", "Where is my card?"),
        ("Where is my card? Write to jo@mail.net. Thanks.", "Where is my card? Thanks."),
        ("Please send the receipt to jo@mail.net today", "Please send the receipt to today"),
        ("Block 4111 1111 1111 1111", "Block"),
        ("Hi.  Call me.", "Hi.  Call me."),
    ],
)
def test_strip_placeholders_removes_placeholders_and_short_sentences(prompt, expected):
    assert strip_placeholders(redact_prompt(prompt)) == expected


@pytest.mark.parametrize("type", PLACEHOLDERS | ENTITY_PLACEHOLDERS)
def test_strip_placeholders_removes_every_type(type):
    placeholder = (PLACEHOLDERS | ENTITY_PLACEHOLDERS)[type].generate(1)
    assert strip_placeholders(f"Please change it to {placeholder} today") == "Please change it to today"


@requires_public_data
def test_airline_emails_are_redacted_and_flight_data_is_preserved():
    email_pattern = re.compile(r"[\w.]+@[\w.]+\w")
    task_pattern = re.compile(r"HAT\d+|\$[\d,]+|2024-\d\d-\d\d|\b(?:MIA|JFK|Austin|May \d\d?)\b")
    for record in json.loads(
        gzip.decompress((PUBLIC_DATA_DIRECTORY / "runs/tau_bench/gpt-4o-airline.json.gz").read_bytes())
    )[::4]:
        original_text, redacted_text = (
            json.dumps(record["traj"]),
            json.dumps(build_redacted_run(output=record["traj"]).output),
        )
        assert task_pattern.findall(redacted_text) == task_pattern.findall(original_text)
        assert all(re.fullmatch(r"user\d@example\.com", email) for email in email_pattern.findall(redacted_text))


@requires_public_data
def test_banking_requests_are_unchanged():
    with (PUBLIC_DATA_DIRECTORY / "intents/banking77.csv").open(encoding="utf-8", newline="") as file:
        requests = [row["text"] for row in csv.DictReader(file)]
    assert build_redacted_run(output=requests).output == requests
