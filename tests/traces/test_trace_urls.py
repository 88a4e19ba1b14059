import pytest

from curation.errors import CurationError
from curation.settings import load_settings
from curation.traces.trace_urls import build_trace_url, resolve_trace_url_template
from tests.support.services import FakeLangfuse, FakeLogfire, FakePhoenix, FakeService, run_fake_service


class FakeLogfireTokenApi(FakeService):
    authorization = FakeLogfire.authorization
    get_environment = FakeLogfire.get_environment

    def build_response(self, request):
        if (request.method, request.path) != ("GET", "/v1/read-token-info"):
            return 404, {}
        return 200, {"organization_name": "acme", "project_name": "shop"}


@pytest.mark.parametrize(
    ("service", "source", "path"),
    [
        (FakeLogfireTokenApi(), "logfire://?service=a", "/acme/shop?q=trace_id%3D%27ab12%27"),
        (FakeLangfuse([]), "langfuse://", "/trace/ab12"),
        (FakePhoenix([]), "phoenix://shop", "/redirects/traces/ab12"),
    ],
)
def test_service_sources_have_trace_urls(service, source, path, monkeypatch):
    with run_fake_service(service, monkeypatch):
        url = build_trace_url(resolve_trace_url_template([source]), "ab12")
        assert resolve_trace_url_template([source, "traces/"]) is None
    assert url.startswith("http://127.0.0.1:")
    assert url.endswith(path)


def test_failed_lookup_gives_no_template(monkeypatch, caplog):
    service = FakeLogfireTokenApi()
    service.override_response = lambda _: (403, {}, {})
    with run_fake_service(service, monkeypatch):
        assert resolve_trace_url_template(["logfire://"]) is None
    assert "mine.trace_url" in caplog.text


@pytest.mark.parametrize(
    "template",
    [
        "javascript:alert(1)//{trace_id}",
        "https://user:hunter2@example.com/{trace_id}",
        "https://example.com/{trace_id}?api_key=hunter2",
        "https://example.com/{trace_id}#access_token=hunter2",
        "https://{trace_id}.example.com/",
        "https://example.com/{trace_id}> text",
        "https://example.com/",
    ],
)
def test_invalid_templates_are_rejected(template):
    assert build_trace_url(template, "ab12") is None
    with pytest.raises(CurationError, match="trace_url") as error:
        load_settings(mine={"trace_url": template})
    assert "hunter2" not in str(error.value)


def test_trace_id_is_encoded():
    assert build_trace_url("https://example.com/{trace_id}", "../a b>") == "https://example.com/..%2Fa%20b%3E"
