"""OpenTelemetry exporter that writes spans to OTLP/JSON Lines files."""

import base64
import itertools
import logging
import os
import secrets
import threading
from collections.abc import Sequence
from datetime import UTC, date, datetime
from pathlib import Path

from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped, unused-ignore]
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from pydantic_ai import Agent
from pydantic_core import to_json

from curation.errors import CurationError

TRACE_FILE_PATTERN = "/????-??-??-*.jsonl"

logger = logging.getLogger(__name__)
_registered_directories: set[Path] = set()


def record_traces(
    output_directory: str | Path, *, service_version: str | None = None, environment: str | None = None
) -> None:
    """Write this process's traces to files. Call at startup, after any OpenTelemetry or Logfire setup.

    Args:
        output_directory: Where to write the files. A second call with the same directory has no effect.
        service_version: Overrides the `service.version` resource attribute.
        environment: Overrides the `deployment.environment.name` resource attribute.

    Raises:
        CurationError: If the directory is not writable, or the tracer provider does not accept span processors.
    """
    exporter = JsonLinesSpanExporter(output_directory, service_version=service_version, environment=environment)
    if exporter.output_directory in _registered_directories:
        return
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider())
    provider = trace.get_tracer_provider()
    # Logfire's provider has this method without being an SDK provider.
    if not hasattr(provider, "add_span_processor"):
        raise CurationError(
            f"Cannot record traces: the tracer provider, {type(provider).__name__}, takes no span processors. "
            "Use the OpenTelemetry SDK's provider, or export through a Collector."
        )
    # A batch processor drops spans in a burst, and loses its queue on SIGTERM or when a forked worker exits.
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    _registered_directories.add(exporter.output_directory)
    # Preserve the application's instrumentation settings, such as include_content=False.
    if not Agent._instrument_default:
        Agent.instrument_all()


class JsonLinesSpanExporter(SpanExporter):
    """Appends spans as OTLP/JSON Lines to `<output_directory>/<UTC day>-<writer>.jsonl`, with mode 0600.

    Args:
        output_directory: Where to write the files. Created if missing.
        service_version: Overrides the `service.version` resource attribute.
        environment: Overrides the `deployment.environment.name` resource attribute.
        writer: File name suffix. Defaults to a value unique to the process.

    Raises:
        CurationError: If `output_directory` is not writable.
    """

    def __init__(
        self,
        output_directory: str | Path,
        *,
        service_version: str | None = None,
        environment: str | None = None,
        writer: str | None = None,
    ) -> None:
        self.output_directory = Path(output_directory).expanduser().resolve()
        resource = {"service.version": service_version, "deployment.environment.name": environment}
        self._resource = {key: value for key, value in resource.items() if value}
        self._writer = writer
        self._random_suffix = secrets.token_hex(4)  # Containers that share a volume often have the same PID.
        self._locks: dict[int, threading.Lock] = {}  # Keyed by PID, because a fork can inherit an acquired lock.
        try:
            _prepare_directory(self.output_directory)
        except OSError as error:
            raise CurationError(
                f"{output_directory}: cannot write traces ({error.strerror}). Pass a writable directory."
            ) from error

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Append `spans` to the file of their UTC end date. On `OSError`, log a warning and return FAILURE."""
        pid = os.getpid()
        writer = self._writer or f"{pid}-{self._random_suffix}"
        try:
            for day, batch in itertools.groupby(spans, _get_end_date):
                line, path = self._encode_spans(list(batch)), self.output_directory / f"{day}-{writer}.jsonl"
                with self._locks.setdefault(pid, threading.Lock()):
                    if not path.exists():
                        _prepare_directory(self.output_directory)  # A cleanup job may have deleted the directory.
                    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                        file.write(line)
        except OSError as error:
            logger.warning("%s: spans were not written (%s)", self.output_directory, error.strerror)
            return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Return True. Writes are not buffered, so `timeout_millis` is unused."""
        return True

    def _encode_spans(self, spans: Sequence[ReadableSpan]) -> bytes:
        request = MessageToDict(encode_spans(spans), use_integers_for_enums=True)
        for resource_spans in request["resourceSpans"]:
            resource = resource_spans.setdefault("resource", {})
            resource["attributes"] = [
                *(entry for entry in resource.get("attributes", ()) if entry["key"] not in self._resource),
                *({"key": key, "value": {"stringValue": value}} for key, value in self._resource.items()),
            ]
            for span in (span for scope in resource_spans["scopeSpans"] for span in scope["spans"]):
                # Unlike protobuf JSON, OTLP/JSON encodes ids as hex, not base64.
                for span_or_link in (span, *span.get("links", ())):
                    for key in span_or_link.keys() & {"traceId", "spanId", "parentSpanId"}:
                        span_or_link[key] = base64.b64decode(span_or_link[key]).hex()
        return to_json(request) + b"\n"


def _get_end_date(span: ReadableSpan) -> date:
    return datetime.fromtimestamp((span.end_time or 0) // 10**9, UTC).date()


def _prepare_directory(directory: Path) -> None:
    """Create `directory`, and add a .gitignore rule for the trace files that leaves other files unaffected."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (directory / ".gitignore").open("a+b") as file:
        file.seek(0)
        rules = file.read()
        if TRACE_FILE_PATTERN.encode() not in rules:
            file.write((f"\n{TRACE_FILE_PATTERN}\n" if rules else f"{TRACE_FILE_PATTERN}\n/.gitignore\n").encode())
