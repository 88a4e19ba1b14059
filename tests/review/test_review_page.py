import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest

from curation.evaluation.results import Score
from curation.review.session import ReviewSession
from curation.sets.label_application import apply_labels
from curation.sets.labels import Label, append_labels, read_labels
from curation.sets.manifest import Signature
from curation.settings import load_settings
from tests.support.browser import launch_chromium
from tests.support.review import (
    LARGE_INTEGER,
    SET_DIRECTORY,
    make_case,
    open_page,
    press_keys,
    publish_cases,
    run_server,
    send_request,
    wait_for_saved_labels,
)

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)

XSS_PAYLOAD = "</p><img src=/x onerror=\"document.title='owned'\"><script>document.title='owned'</script>"
PHONE_VIEWPORT = {"width": 390, "height": 800}


def publish_test_set():
    """The priority order is a, b, c, d, e."""
    cases = [
        make_case("a", "A window seat", signatures=["seat"], represents=10**12),
        make_case("b", "A vegan meal", signatures=["seat"], represents=10**11),
        make_case("c", XSS_PAYLOAD, signatures=["seat"], represents=10**10),
        make_case("d", "A refund", tool="refund", stratum="suspect", risk_reasons=["The amount is unsupported"]),
        make_case("e", "A quiet row", stratum="control", error="Gateway timeout", trace_id="f00dcafe"),
    ]
    return publish_cases(cases, [Signature(id="seat", title="book: invalid seats", cause="tool_validation")])


@pytest.fixture(scope="module")
def shared_page():
    with launch_chromium() as browser:
        yield browser.new_context(has_touch=True).new_page()


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("review"))
        with run_server(publish_test_set()) as server:
            yield server


@pytest.fixture
def golden_set():
    return publish_test_set()


@pytest.fixture
def server(shared_server, golden_set):
    shared_server.session = ReviewSession(golden_set, load_settings(), "a tester")
    return shared_server


@pytest.fixture
def page(shared_page, server):
    """The shared page. A script error, or a request to a host other than 127.0.0.1, fails the test."""
    errors, urls = [], []
    listeners = {"pageerror": lambda error: errors.append(error), "request": lambda request: urls.append(request.url)}
    for event, listener in listeners.items():
        shared_page.on(event, listener)
    shared_page.set_viewport_size({"width": 1280, "height": 720})
    yield shared_page
    for event, listener in listeners.items():
        shared_page.remove_listener(event, listener)
    for tab in shared_page.context.pages[1:]:
        tab.close()
    shared_page.goto(server.url.partition("#")[0] + "style.css")  # Same origin, but no script that sends labels.
    shared_page.evaluate("localStorage.clear()")
    assert not errors and all(url.startswith("http://127.0.0.1:") for url in urls)


@pytest.fixture
def network(page):
    """Set `failure` to drop the "request" or the "response" of each save.

    The route is added before the page loads, because Chromium enables interception in a loaded page asynchronously.
    """
    state = SimpleNamespace(failure=None)

    def handle_route(route):
        if not (failure := state.failure):
            return route.continue_()
        if failure == "response":
            route.fetch()
        return route.abort()

    page.route("**/labels*", handle_route)
    yield state
    page.unroute_all(behavior="ignoreErrors")


@contextmanager
def run_review_command():
    arguments = [sys.executable, "-m", "curation", "review", "s", "--no-open", "--by", "a tester"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process, re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def poll_server(page):
    page.evaluate("dispatchEvent(new Event('online'))")


def get_decisions(page):
    values = {name: labels.get_value("decision") for name, labels in wait_for_saved_labels(page).items()}
    return {name: value for name, value in values.items() if value}


def get_center(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def list_case_names(page):
    return page.locator(".row").evaluate_all("rows => rows.map(row => row.dataset.argument).join('')")


def append_remote_label(case, kind, value):
    append_labels(SET_DIRECTORY, [Label(by="a colleague", case=case, kind=kind, value=value)])


def test_a_set_is_reviewed_from_the_keyboard_alone(server, page, monkeypatch):
    monkeypatch.setattr(
        "curation.review.editing.anonymize_set", lambda added_set, *_: added_set
    )  # Avoids loading a model.
    monkeypatch.setattr("curation.review.labeling.find_spec", lambda _: None)
    open_page(page, server.url)
    expect(page.locator("#request")).to_contain_text("Saturday 26 December 2026, 13:06 UTC")
    expect(page.locator(".step.retried")).to_contain_text("retry 1 · tool validation")
    press_keys(page, "v")
    expect(page.locator("#run details:not([open])")).to_have_count(0)
    editor = page.locator("#editor")

    press_keys(page, "o")
    editor.get_by_label("seats").fill("many")
    press_keys(page, "Enter")
    expect(editor).to_contain_text("seats must be a whole number")
    assert not read_labels(SET_DIRECTORY)
    editor.get_by_label("seats").fill("3")
    expect(editor.get_by_label("reply")).to_be_empty()
    for key, text in ((None, ""), ("T", ""), ("c", "a rare one"), ("e", "An aisle seat")):
        if key:
            press_keys(page, key)
        if text:
            editor.locator("textarea").fill(text)
        press_keys(page, "Enter")
        expect(editor).to_be_hidden()
    press_keys(page, "a", "r", "u", "?")
    expect(page.locator("#help")).to_contain_text("Next undecided case")
    press_keys(page, "Escape")

    labels = wait_for_saved_labels(page)
    assert {kind: label.value for (kind, _), label in labels["a"].latest_labels.items()} == {
        "expected_output": {"seats": 3, "ticket": LARGE_INTEGER},
        "expected_tools": [{"name": "book", "arguments": {"seats": 2}}],
        "note": "a rare one",
        "prompt": "An aisle seat",
        "decision": "approved",
    }
    assert labels["b"].has_label("decision") and labels["b"].get_value("decision") is None

    press_keys(page, "k", "j", "j")
    expect(page.locator("#run")).to_contain_text(XSS_PAYLOAD)
    expect(page.locator("#output")).to_contain_text(XSS_PAYLOAD)
    assert page.locator("body img, body script").count() == 0 and "owned" not in page.title()

    press_keys(page, "+")
    page.keyboard.type("A pram, please")
    press_keys(page, "Enter")
    expect(page.locator(".prompt")).to_have_text("A pram, please")
    expect(page.locator("#count")).to_contain_text("2 of 6 decided")
    assert server.token not in page.url and {label.by for label in read_labels(SET_DIRECTORY)} == {"a tester"}


def test_verdict_is_returned_only_for_labeled_axes(server, page, monkeypatch):
    scores = {axis: Score(status="failed", reason=f"Reason on {axis}") for axis in ("seats", "ticket")}
    monkeypatch.setattr("curation.review.session.judge_recorded_run", lambda *_: scores)
    paths = ("/session", "/changes", "/run?case=a", "/verdicts?case=a", "/verdicts?case=b")
    open_page(page, server.url)
    expect(page.locator(".rubric")).to_contain_text("`seats` is right for the request")
    assert not any("Reason on" in send_request(server, path)[1] for path in paths)
    press_keys(page, "p")
    expect(page.locator(".axis").first).to_contain_text("judge: fail")
    press_keys(page, "ArrowUp")
    expect(page.locator(".verdict")).to_have_text("Judge disagrees: failReason on seats")
    assert wait_for_saved_labels(page)["a"].axes == {"seats": "pass"}
    assert not any("Reason on ticket" in send_request(server, path)[1] for path in paths)


def test_tabs_share_labels_and_retried_save_is_idempotent(server, page, network):
    second_page = page.context.new_page()
    for tab in (page, second_page):
        open_page(tab, server.url)
    network.failure = "response"
    press_keys(page, "a")
    press_keys(second_page, "j", "r")
    wait_for_saved_labels(second_page)
    expect(page.locator("#alerts")).to_contain_text("1 label not saved yet")
    network.failure = None
    for tab in (page, second_page):
        poll_server(tab)
        expect(tab.locator("#count")).to_contain_text("2 of 5 decided")
        wait_for_saved_labels(tab)
    assert len(Path(SET_DIRECTORY, "labels.jsonl").read_text().splitlines()) == 2


def test_no_label_is_lost_when_the_server_is_killed(golden_set, page):
    with run_review_command() as (_, first_url):
        open_page(page, first_url)
        press_keys(page, "a")
        wait_for_saved_labels(page)
    press_keys(page, "r")
    expect(page.locator("#alerts")).to_contain_text("1 label not saved yet")
    assert [label.case for label in read_labels(SET_DIRECTORY)] == ["a"]
    with run_review_command() as (process, second_url):
        poll_server(page)
        expect(page.locator("#alerts")).to_contain_text("printed last")
        page.goto(second_url)
        expect(page.locator("#count")).to_contain_text("2 of 5 decided")
        wait_for_saved_labels(page)
        process.terminate()
        output = process.stdout.read()
    assert [(label.case, label.value) for label in read_labels(SET_DIRECTORY)] == [("a", "approved"), ("b", "rejected")]
    assert (
        "Made 1 label." in output and "curation labels apply s" in output and second_url.partition("#")[2] not in output
    )


def test_open_tab_reconnects_after_a_restart_without_losing_its_edit(server, page, monkeypatch):
    open_page(page, server.url)
    monkeypatch.setattr(server, "token", "restarted")
    press_keys(page, "r", "x")
    page.locator("#editor").get_by_label("seats").fill("3")
    with page.expect_response(lambda response: response.url.endswith("/session") and response.ok):
        open_page(page.context.new_page(), server.url)
    with page.expect_event("load"):
        press_keys(page, "Enter")
    assert get_decisions(page) == {"a": "rejected"}
    assert wait_for_saved_labels(page)["b"].get_value("expected_output") == {"seats": 3}


def test_conflict_discarded_in_one_tab_is_removed_from_the_other(server, page, network):
    open_page(page, server.url)
    network.failure = "request"
    press_keys(page, "r")
    expect(page.locator("#saving")).to_have_text("1 not saved")
    append_remote_label("a", "decision", "approved")
    network.failure = None
    poll_server(page)
    page.get_by_role("button", name="Overwrite").wait_for()
    open_page(second_tab := page.context.new_page(), server.url)
    second_tab.get_by_role("button", name="Discard").click()
    assert get_decisions(page) == {"a": "approved"}


def test_run_that_failed_to_load_cannot_be_rated(server, page):
    with page.route("**/run?case=c", lambda route: route.abort()):
        open_page(page, server.url)
        page.locator(".row[data-argument=c]").click()
        expect(page.locator("#run")).to_contain_text("cannot be loaded")
        press_keys(page, "y", "i", "p")
        expect(page.locator("#status")).to_contain_text("cannot be rated")
        assert not wait_for_saved_labels(page)
    press_keys(page, "ArrowUp")
    expect(page.locator("#status")).to_be_empty()
    page.locator("#run h3").wait_for()
    press_keys(page, "y")
    assert get_decisions(page) == {"c": "approved"}


def test_group_does_not_accept_the_output_of_an_edited_request(server, page):
    open_page(page, server.url)
    press_keys(page, "e")
    page.locator("#editor textarea").fill("Three seats")
    press_keys(page, "Enter")
    expect(page.locator("#editor")).to_be_hidden()
    press_keys(page, "g", "o")
    outputs = {name: labels.get_value("expected_output") for name, labels in wait_for_saved_labels(page).items()}
    assert {name for name, output in outputs.items() if output} == {"b", "c"}


def test_double_click_runs_one_command(server, page):
    open_page(page, server.url)
    page.locator(".axis .fail").first.dblclick()
    page.locator("#rejected").dblclick()
    press_keys(page, "Space", "Enter")
    expect(page.locator(".prompt")).to_have_text("A vegan meal")
    assert wait_for_saved_labels(page)["a"].axes == {"seats": "fail"} and len(read_labels(SET_DIRECTORY)) == 2
    page.locator("#undo").dblclick()
    assert not get_decisions(page) and wait_for_saved_labels(page)["a"].axes == {"seats": "fail"}


def test_click_survives_a_redraw_but_not_a_change_of_case(server, page):
    open_page(page, server.url)
    for selector, note in ((".axis .pass", "first note"), ("#approved", "second note")):
        page.mouse.move(*get_center(page.locator(selector).first))
        page.mouse.down()
        append_remote_label("a", "note", note)
        poll_server(page)
        expect(page.locator("#request")).to_contain_text(note)
        page.mouse.up()
    page.mouse.down()
    press_keys(page, "j")
    page.mouse.up()
    assert get_decisions(page) == {"a": "approved"} and wait_for_saved_labels(page)["a"].axes == {"seats": "pass"}


def test_labels_verdicts_and_alerts_move_no_control(server, page, network, monkeypatch):
    scores = {"seats": Score(status="failed", reason="A long reason. " * 40)}
    monkeypatch.setattr("curation.review.session.judge_recorded_run", lambda *_: scores)
    open_page(page, server.url)
    page.get_by_label("Decision", exact=True).first.select_option("undecided")

    def measure_controls():
        return page.locator("body > :not(dialog) button").evaluate_all(
            "buttons => buttons.map(button => button.getBoundingClientRect().toJSON())"
        )

    initial_boxes = measure_controls()
    page.locator(".axis .pass").first.click()
    append_remote_label("a", "expected_output", {"reply": "A long reply. " * 60})
    poll_server(page)
    expect(page.locator(".verdict")).to_contain_text("A long reason")
    expect(page.locator("#output")).to_contain_text("A long reply")
    assert measure_controls() == initial_boxes
    network.failure = "request"
    page.locator("#rejected").click()
    expect(page.locator("#alerts")).to_contain_text("not saved yet")
    assert measure_controls() == initial_boxes


def test_label_queued_while_disconnected_does_not_override_a_later_decision(server, page, network):
    open_page(page, server.url)
    network.failure = "request"
    press_keys(page, "y", "r")
    expect(page.locator("#alerts")).to_contain_text("3 labels not saved yet")
    append_remote_label("a", "decision", "rejected")
    network.failure = None
    poll_server(page)
    expect(page.locator("#saving")).to_have_text("2 not saved")
    expect(page.locator("#alerts")).to_contain_text("Run was right · A window seat a colleague changed")
    assert [(label.case, label.value) for label in read_labels(SET_DIRECTORY)] == [("a", "rejected"), ("b", "rejected")]
    page.get_by_role("button", name="Overwrite").click()
    assert get_decisions(page) == {"a": "approved", "b": "rejected"}


def test_invalid_edit_made_while_disconnected_is_kept_across_a_reload(server, page, network):
    open_page(page, server.url)
    network.failure = "request"
    press_keys(page, "x")
    editor = page.locator("#editor")
    editor.get_by_label("seats").fill("many")
    editor.get_by_label("ticket").fill("7")
    press_keys(page, "Enter")
    expect(editor).to_be_hidden()
    press_keys(page, "a")
    network.failure = None
    poll_server(page)
    expect(page.locator("#saving")).to_have_text("1 not saved")
    page.reload()
    page.get_by_role("button", name="Edit again").click()
    expect(editor).to_contain_text("seats must be a whole number")
    expect(editor.get_by_label("seats")).to_have_value("many")
    editor.get_by_label("seats").fill("3")
    press_keys(page, "Enter")
    assert wait_for_saved_labels(page)["a"].get_value("expected_output") == {"seats": 3, "ticket": 7}
    expect(page.locator("#alerts")).to_be_empty()


def test_open_editor_merges_other_fields_and_asks_before_overwriting_the_same_field(server, page):
    open_page(page, server.url)
    editor = page.locator("#editor")
    press_keys(page, "x")
    editor.get_by_label("seats").fill("3")
    append_remote_label("a", "expected_output", {"seats": 4, "ticket": 7})
    press_keys(page, "Enter")
    expect(editor).to_contain_text("Save again to overwrite it")
    append_remote_label("a", "expected_output", {"seats": 4, "ticket": 8})
    press_keys(page, "Enter")
    expect(editor).to_be_hidden()
    assert wait_for_saved_labels(page)["a"].get_value("expected_output") == {"seats": 3, "ticket": 8}


def test_undo_reverses_the_action_that_it_shows(server, page):
    open_page(page, server.url)
    undo_button = page.locator("#undo")
    press_keys(page, "r", "a", "p", "x")
    page.locator("#editor").get_by_label("seats").fill("many")
    press_keys(page, "Enter")
    expect(page.locator("#editor")).to_contain_text("must be a whole number")
    press_keys(page, "Escape", "k", "a")  # Repeats the approval of b.
    for description, expected_decisions in [
        ("Approve · A vegan meal", {"a": "rejected", "b": "approved"}),
        ("Pass seats", {"a": "rejected", "b": "approved"}),
        ("Approve · A vegan meal", {"a": "rejected"}),
    ]:
        expect(undo_button).to_contain_text(description)
        press_keys(page, "u")
        expect(page.locator("#status")).to_contain_text(description)
        assert get_decisions(page) == expected_decisions
    assert not wait_for_saved_labels(page)["c"].axes
    append_remote_label("a", "decision", "approved")
    press_keys(page, "u")
    expect(page.locator("#alerts")).to_contain_text("Undo: Reject · A window seat a colleague changed")
    page.get_by_role("button", name="Discard").click()
    assert get_decisions(page) == {"a": "approved"}


def test_search_filters_and_case_url(server, page):
    open_page(page, server.url)
    press_keys(page, "r", "/")
    for query, expected_names in [
        ("VEGAN", "b"),
        ("refund", "d"),
        ("gateway book", "e"),
        ("f00dcafe", "e"),
        ("zz", ""),
    ]:
        page.get_by_label("Search").fill(query)
        assert list_case_names(page) == expected_names
    page.get_by_label("Search").fill("")
    page.keyboard.type("rare")  # Each letter but the last is also a command.
    for name, value, expected_names in [
        ("group", "seat", "abc"),
        ("decision", "rejected", "a"),
        ("decision", "undecided", "bcde"),
        ("stratum", "suspect", "d"),
    ]:
        page.locator("#clear-filters").click()
        page.locator(f"[name={name}]").select_option(value)
        assert list_case_names(page) == expected_names
    assert get_decisions(page) == {"a": "rejected"}
    expect(page).to_have_url(re.compile("/#case=d&stratum=suspect$"))
    second_tab = page.context.new_page()
    open_page(second_tab, page.url)
    assert list_case_names(second_tab) == "d"
    second_tab.goto(page.url.partition("#")[0] + "#case=e")
    expect(second_tab.locator(".prompt")).to_have_text("A quiet row")


def test_verdict_is_separate_from_approval_and_a_suspect_gets_expectations(server, page, golden_set):
    def get_published_cases():
        return {case.name: case for case in apply_labels(golden_set, wait_for_saved_labels(page)).records}

    open_page(page, server.url)
    press_keys(page, "f", "y", "a", "i", "y")
    cases = get_published_cases()
    assert [cases[name].metadata.reviewer_verdict for name in "abcd"] == ["correct", None, "incorrect", "correct"]
    assert all(cases[name].metadata.approved for name in "abcd") and cases["a"].metadata.expected_tools is None
    assert [(call.name, call.arguments) for call in cases["d"].metadata.expected_tools] == [("refund", {"seats": 2})]
    assert cases["d"].expected_output == {"seats": 2, "ticket": LARGE_INTEGER}
    page.get_by_role("button", name="Back").click()
    page.get_by_role("button", name="Withdraw").click()
    assert get_published_cases()["d"] == golden_set.records[3]


def test_group_is_decided_and_its_fields_are_accepted_in_one_undoable_step(server, page):
    open_page(page, server.url)
    press_keys(page, "i", "g")
    expect(page.locator("#group")).to_contain_text(XSS_PAYLOAD)
    page.get_by_role("button", name="Accept the fields of 2 cases").click()
    press_keys(page, "g", "r")
    assert get_decisions(page) == {"a": "approved", "b": "rejected", "c": "rejected"}
    press_keys(page, "u")
    assert get_decisions(page) == {"a": "approved"}
    outputs = [wait_for_saved_labels(page)[name].get_value("expected_output") for name in "abc"]
    assert outputs == [None, *[{"seats": 2, "ticket": LARGE_INTEGER}] * 2]
    press_keys(page, "u")
    assert not any(labels.get_value("expected_output") for labels in wait_for_saved_labels(page).values())


def test_slow_request_shows_progress(server, page, monkeypatch):
    release_event = Event()
    monkeypatch.setattr("curation.review.session.judge_recorded_run", lambda *_: release_event.wait(30) and {})
    open_page(page, server.url)
    page.locator(".axis .pass").first.click()
    expect(page.locator(".verdict")).to_have_text("Asking the judge…")
    expect(page.locator("#busy")).to_be_visible()
    page.locator(".axis").first.get_by_role("button", name="Clear").click()
    assert not wait_for_saved_labels(page)["a"].axes
    release_event.set()
    expect(page.locator("#busy")).to_be_hidden()


@pytest.mark.parametrize("viewport", [{"width": 1024, "height": 700}, PHONE_VIEWPORT], ids=["desktop", "phone"])
def test_editor_leaves_the_observed_output_visible(server, page, viewport):
    page.set_viewport_size(viewport)
    open_page(page, server.url)
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    expect(page.locator("#decisions")).to_be_in_viewport(ratio=1)
    for selector in ("[data-command=editObservedOutput]", "[data-command=editCalls]"):
        page.locator(selector).click()
        editor, output = (page.locator(selector).bounding_box() for selector in ("#editor", "#fields"))
        assert editor["x"] + editor["width"] <= output["x"] or output["y"] + output["height"] <= editor["y"]
        expect(page.locator("#fields")).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Cancel").click()
    center = get_center(page.locator("#rejected"))
    page.touchscreen.tap(*center)
    assert get_decisions(page) == {"a": "rejected"}
