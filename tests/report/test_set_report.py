import html
import math
import random
import re
from collections import Counter
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import combinations

import pytest

from curation.report.filters import format_percent, format_usd
from curation.report.golden_set.html import render_set_report
from curation.sets.cases import CaseInputs, CaseMetadata, CaseRecord, RecordedCall, RecordedRetry, Recording
from curation.sets.golden import GoldenSet
from curation.sets.manifest import Cluster, DailyTotals, FunnelStep, Manifest, Signature
from tests.support.browser import chromium_page  # noqa: F401


def build_signature(id="s0", **fields):
    return Signature(**{"id": id, "title": f"title of {id}", "cause": "tool_args", "tool": id, "runs": 1} | fields)


def build_cluster(id="c0", **fields):
    defaults = {"signature": "s0", "name": f"name of {id}", "keywords": [f"topic {id}"], "position": (0.5, 0.5)}
    return Cluster(**{"id": id, "runs": 1, "cases": 1} | defaults | fields)


def build_case(name="case", prompt="Fly me to Oslo", **fields):
    metadata = {
        "trace_id": "t",
        "run_id": "r",
        "stratum": "failure",
        "cluster_id": "c0",
        "represents": 1,
        "signatures": ["s0"],
    } | fields
    return CaseRecord(name=name, inputs=CaseInputs(prompt=prompt), metadata=CaseMetadata(**metadata))


def build_golden_set(records=(), **fields):
    defaults = {"name": "booking", "version": 1, "agent": "booking", "created_at": datetime(2026, 3, 1, tzinfo=UTC)}
    if fields.get("clusters"):
        run_counts = Counter()
        for cluster in fields["clusters"]:
            run_counts[cluster.signature] += cluster.runs
        defaults["signatures"] = [build_signature(id, runs=runs) for id, runs in run_counts.most_common()]
    return GoldenSet(Manifest(**defaults | fields), list(records), {})


def render_report_text(golden_set, section_id=None, previous_set=None):
    """Return the text content of the report, or of the section with the id `section_id`."""
    page = render_set_report(golden_set, previous_set)
    body = re.search(f'<section id="{section_id}">(.*?)</section>' if section_id else "<body>(.*)", page, re.S)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def find_broken_links(page):
    return set(re.findall('href="#(.*?)"', page)) - set(re.findall(' id="(.*?)"', page))


def test_funnel_lists_drop_reasons_and_added_cases():
    steps = [
        FunnelStep(name="read", kept=1200),
        FunnelStep(name="in_window", kept=200, dropped={"outside_window": 1000, "no_timestamp": 0}),
        FunnelStep(name="future_step", kept=2, dropped={"future_reason": 198}),
        FunnelStep(name="selected", kept=2),
    ]
    cases = [build_case("a"), build_case("b"), build_case("c"), build_case("d", stratum="control")]
    text = render_report_text(build_golden_set(cases, funnel=steps), "funnel").replace("\N{MINUS SIGN}", "-")
    assert "Read 1,200 In the window 200 -1,000 outside the window Future step 2 -198 future reason" in text
    assert "Cases 4 +1 carried over from earlier versions +1 control" in text


def test_failures_are_grouped_by_signature_and_cluster_in_descending_size():
    clusters = [
        build_cluster("a", runs=9),
        build_cluster("b", signature="s1", runs=4),
        build_cluster("c", signature="s1", runs=6),
    ]
    retry = RecordedRetry(cause="tool_args", tool="book", message="Not an integer")
    text = render_report_text(
        build_golden_set([build_case(cluster_id="c", signatures=["s1"], retries=[retry])], clusters=clusters),
        "failures",
    )
    assert re.search("title of s1 10 runs.*topic c.*Oslo.*Not an integer.*topic b.*title of s0 9 runs.*topic a", text)


@pytest.mark.parametrize(
    ("costs", "expected_text"),
    [((None, None), "unknown"), ((1.5, None), "≥ $1.50"), ((1.5, 2), "$3.50"), ((0, 0), "$0.00")],
)
def test_unknown_cost_is_not_formatted_as_zero(costs, expected_text):
    clusters = [build_cluster(f"c{n}", wasted_cost_usd=cost) for n, cost in enumerate(costs)]
    assert f"Wasted cost {expected_text} " in render_report_text(build_golden_set(clusters=clusters))


@pytest.mark.parametrize(
    ("message", "expected_text"),
    [
        ("seats.1.row: Input should be a valid integer", 'Rejected: seats.1.row = "B" case'),
        ("Flight XY1 is full.", 'Rejected: flight = "XY1" case'),
        ("Try again.", 'Rejected: flight = "XY1", seats = [{"row": 1}, {"row": "B"}] case'),
    ],
)
def test_example_shows_rejected_value_and_trace_link(message, expected_text):
    arguments = {"flight": "XY1", "seats": [{"row": 1}, {"row": "B"}]}
    calls = [
        RecordedCall(name="book", arguments={"flight": "AB2"}, status="ok"),
        RecordedCall(name="book", arguments=arguments, status="retried"),
    ]
    case = build_case(retries=[RecordedRetry(cause="tool_args", tool="book", message=message)])
    settings = {"trace_url": "https://traces.example/{trace_id}"}
    golden_set = build_golden_set([case], clusters=[build_cluster()], settings=settings)
    golden_set = replace(golden_set, recordings={"case": Recording(case="case", calls=calls)})
    assert f"{message} {expected_text}" in render_report_text(golden_set, "failures")
    page = render_set_report(golden_set, None)
    assert 'href="https://traces.example/t"' in page
    assert re.search('<section id="(.*?)"', page)[1] == "failures"


def test_formatting_does_not_round_to_zero_or_100_percent():
    assert [format_percent(n, 100_000) for n in (0, 1, 12_340, 99_999, 100_000)] == [
        "0%",
        "<0.1%",
        "12.3%",
        ">99.9%",
        "100%",
    ]
    assert [format_usd(amount) for amount in (0.0002, 0.004, 1234.4)] == ["<$0.001", "$0.004", "$1,234"]


def test_native_output_savings_include_only_removable_clusters():
    clusters = [
        build_cluster("a", runs=5, wasted_cost_usd=2, native_output_removes=True),
        build_cluster("b", runs=15, wasted_cost_usd=7),
    ]
    text = render_report_text(build_golden_set(clusters=clusters), "native")
    assert "5 runs (25% of the failures) and saved $2.00" in text
    assert text.endswith("title of s0 5")


def test_changes_since_previous_version_are_listed():
    previous_set = build_golden_set(
        [build_case("x"), build_case("y")],
        clusters=[build_cluster(signature="old"), build_cluster("c1", signature="both", runs=2)],
    )
    current_set = build_golden_set(
        [build_case("y"), build_case("z"), build_case("w")],
        version=2,
        clusters=[build_cluster("c2", signature="both", runs=7), build_cluster("c3", signature="fresh")],
    )
    text = render_report_text(current_set, "changes", previous_set)
    assert re.search("booking@v1 2 cases added, 1 gone and 1 kept.*New.*fresh.*Grown.*both 2 → 7.*Gone.*old", text)
    assert not find_broken_links(render_set_report(current_set, previous_set))


def test_control_only_set_reports_no_failures():
    control_set = build_golden_set([build_case(stratum="control", cluster_id=None)])
    assert "0 failures, 1 control" in render_report_text(control_set)
    assert "No run in the window ended in an error" in render_report_text(control_set, "failures")
    assert not find_broken_links(render_set_report(control_set, None))


def test_runs_without_a_prompt_are_listed_but_not_mapped():
    golden_set = build_golden_set(clusters=[build_cluster("u-0", position=None, cases=0, keywords=[], runs=12)])
    assert "12 runs with no recorded prompt" in render_report_text(golden_set, "failures")
    assert "<circle" not in render_set_report(golden_set, None)


@pytest.mark.parametrize(
    ("day_count", "unit"), [(1, "day"), (30, "day"), (400, "week"), (2000, "month"), (21000, "year")]
)
def test_period_aggregation_preserves_retry_total(day_count, unit):
    days = [
        DailyTotals(day=date(1970, 1, 1) + timedelta(n), runs=9, retried=2, errors=1) for n in range(0, day_count, 3)
    ]
    text = render_report_text(build_golden_set(days=days), "days")
    retry_counts = [int(count) for count in re.findall(r"(\d+) of [\d,]+ runs retried", text)]
    assert f"Retries by {unit}" in text
    assert len(retry_counts) <= 100 and sum(retry_counts) == 2 * len(days)


def test_coincident_bubbles_are_separated_within_map_bounds():
    rng = random.Random(1)
    clusters = [
        build_cluster(f"c{n}", signature=f"s{n % 20}", runs=rng.randint(1, 20) ** 2, position=(0, 1))
        for n in range(100)
    ]
    page = render_set_report(build_golden_set(clusters=clusters), None)
    circles = [tuple(map(float, match)) for match in re.findall(r'cx="(.*?)" cy="(.*?)" r="(.*?)"', page)]
    assert len(circles) == 100
    assert all(math.dist(a[:2], b[:2]) >= a[2] + b[2] for a, b in combinations(circles, 2))
    assert all(min(x, y) >= radius - 0.1 for x, y, radius in circles)
    assert page == render_set_report(build_golden_set(clusters=clusters[::-1]), None)


def test_large_set_lists_largest_failures_and_counts_omitted_ones():
    clusters = [build_cluster(f"c{n}", signature=f"s{n}") for n in range(50_000)]
    clusters += [build_cluster(f"big{n}", signature="s49999", runs=2) for n in range(1000)]
    page = render_set_report(
        build_golden_set(
            [build_case(prompt="long " * 8000, cluster_id="big0", signatures=["s49999"])], clusters=clusters
        ),
        None,
    )
    assert "title of s49999" in page and "49,960 smaller groups" in page and "993 smaller topics" in page
    assert len(page) < 400_000 and page.count("long ") < 200
    assert not find_broken_links(page)


def test_trace_text_is_escaped_in_browser(page, tmp_path):
    markup = "\"'></title></svg></style><script>window.ran=1</script><img src=pixel.png onerror=window.ran=1>{{7*7}}"
    text = markup + "\u202e\x00 שלום " + "W" * 40_000
    retry = RecordedRetry(cause=text, tool=text, message=text)
    golden_set = build_golden_set(
        [build_case(text, text, cluster_id=markup, signatures=[markup], retries=[retry], error=text)],
        name=text,
        agent=text,
        signatures=[build_signature(markup, title=text, likely_cause=text)],
        clusters=[
            build_cluster(
                markup + suffix, signature=markup, name=text, keywords=[text + suffix], native_output_removes=True
            )
            for suffix in ("", "1", "2")
        ],
        days=[DailyTotals(day=date(2026, 3, 1), runs=20_000, retried=2000, errors=100, wasted_cost_usd=12.5)],
        settings={text: text, "trace_url": "javascript:window.ran=1//{trace_id}"},
        redactions={markup: 1},
    )
    report = tmp_path / "report.html"
    report.write_text(render_set_report(golden_set, build_golden_set(name=text)), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(report.as_uri())
    page.click("#map circle")

    assert page.inner_text("blockquote").startswith(markup + "\ufffd\ufffd שלום")
    assert page.evaluate("window.ran") is None
    assert page.locator("script, img, a:not([href^='#'])").count() == 0
    assert requests == [report.as_uri()]
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    # The Content Security Policy also blocks an injected script.
    page.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran=1'}))")
    assert page.evaluate("window.ran") is None
