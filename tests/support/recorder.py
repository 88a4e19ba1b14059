"""Run real Pydantic AI agents with scripted models, and parse their spans into runs."""

import json
import warnings

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

from curation.capture import JsonLinesSpanExporter
from curation.privacy.redaction import RedactionOptions, redact_run
from curation.traces.scan import PartitionRange, ReadStatistics, scan_ranges
from curation.traces.sources.files import find_files


def build_call(name, **arguments):
    """Return a tool call whose ID is its `name`."""
    return ToolCallPart(name, arguments, name)


class Recorder:
    """Creates agents whose spans are written to `trace_directory`, with the instrumentation `settings`."""

    def __init__(self, trace_directory, **settings):
        self.trace_directory = trace_directory
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(JsonLinesSpanExporter(trace_directory)))
        self.provider = provider
        with warnings.catch_warnings(action="ignore"):  # formats 2 to 4 are deprecated
            self.settings = InstrumentationSettings(tracer_provider=provider, **settings)

    def create_agent(self, *responses, name="shop", capabilities=(), **options):
        """Return an agent whose model gives `responses` in order. Each is a text or a list of tool calls."""
        remaining_responses = iter(responses)

        def generate_response(messages, info):
            response = next(remaining_responses)
            return ModelResponse([TextPart(response)] if isinstance(response, str) else response)

        async def stream_response(messages, info):
            response = next(remaining_responses)
            yield (
                response
                if isinstance(response, str)
                else {
                    index: DeltaToolCall(call.tool_name, json.dumps(call.args), tool_call_id=call.tool_call_id)
                    for index, call in enumerate(response)
                }
            )

        model = FunctionModel(generate_response, stream_function=stream_response)
        return Agent(model, name=name, capabilities=[Instrumentation(self.settings), *capabilities], **options)

    def read_runs(self, *, with_summaries=False, parsed_agents=(), **redaction_options):
        """Return the redacted runs in start order. `with_summaries` enables the summary fast path."""
        self.provider.shutdown()
        statistics = ReadStatistics()
        ranges = [PartitionRange(0, file) for file in find_files(str(self.trace_directory))]
        runs = []
        for fragment in scan_ranges(ranges, statistics):
            if with_summaries:
                runs += assemble_with_summaries(fragment, statistics, parsed_agents=parsed_agents)
            else:
                runs += fragment.assemble_runs(statistics)
        assert not statistics.errors
        runs.sort(key=lambda run: run.started_at)
        return [redact_run(run, RedactionOptions(**redaction_options)) for run in runs]


def assemble_with_summaries(fragment, statistics, *, parsed_agents=(), with_usage=False):
    """Return the runs of `fragment`, with a summary for each clean run that is not of `parsed_agents`."""
    summaries = fragment.summarize_runs(with_usage=with_usage).items()
    return fragment.assemble_runs(statistics, {id: s for id, s in summaries if s.run.agent not in parsed_agents})


def is_summary(run):
    """Return whether `run`, which was read without usage, is a summary."""
    return run.outcome == "success" and run.model is None
