"""Expose the test fakes to other programs: `python -m tests.support.commands NAME ARGUMENT...`."""

import json
import sys
from pathlib import Path

import polars as pl

from tests.support import services
from tests.support.bedrock import FakeBedrock, build_passing_response, build_tool_use
from tests.support.otlp_encoding import encode_protobuf, frame_messages


def serve_bedrock(latency_s):
    """Print the URL of a fake Bedrock, and serve until standard input closes.

    Then print the request count, the most requests in flight and the judges' input token count.
    """
    with FakeBedrock() as bedrock:
        bedrock.latency, bedrock.responder = float(latency_s), respond_as_booking_agent
        print(bedrock.url, flush=True)
        sys.stdin.read()
    request_count, bedrock.requests = len(bedrock.requests), [r for r in bedrock.requests if "haiku" in r["modelId"]]
    print(request_count, bedrock.peak_in_flight, bedrock.input_tokens)


def respond_as_booking_agent(request):
    if "haiku" in request["modelId"] or "toolConfig" not in request:
        return build_passing_response(request)
    if len(request["messages"]) == 1:
        return build_tool_use("search_flights", {"origin": "OSL", "destination": "LIM"})
    return build_tool_use("final_result", {"flight_id": "XX102"})


def convert_traces(otlp_path, output_directory):
    """Write the spans of an OTLP JSON Lines file in each service's export format."""
    directory, spans = Path(output_directory), services.load_flat_spans(Path(otlp_path))
    (directory / "otlp.pb").write_bytes(frame_messages(map(encode_protobuf, Path(otlp_path).read_bytes().splitlines())))
    converters = {
        "logfire": services.build_logfire_row,
        "langfuse": services.build_langfuse_observation,
        "phoenix": services.build_phoenix_span,
    }
    for name, converter in converters.items():
        lines = (json.dumps(converter(span), default=str) + "\n" for span in spans)
        (directory / f"{name}.jsonl").write_text("".join(lines))
    rows = [
        {key: services.encode_cell(value) for key, value in services.build_logfire_row(span).items()} for span in spans
    ]
    table = pl.DataFrame(rows, infer_schema_length=None)
    table.write_csv(directory / "logfire.csv")
    table.write_parquet(directory / "logfire.parquet")


if __name__ == "__main__":
    {"serve-bedrock": serve_bedrock, "convert-traces": convert_traces}[sys.argv[1]](*sys.argv[2:])
