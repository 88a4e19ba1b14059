"""Format the result of `curation check-replay` for the terminal."""

from curation._internal.tables import Table, format_dollars
from curation._internal.text import format_count, format_single_line
from curation.evaluation.validation.replay_accuracy import ReplayAccuracy, ToolAccuracy
from curation.evaluation.validation.result_comparison import Accuracy

MIN_SIMULATED_RATE = 0.9
ACCURACY_COLUMNS = ("Calls", "Answered", "Equal", "Same shape", "Equal fields")


def build_replay_tables(result: ReplayAccuracy) -> list[Table]:
    """Return the nonempty tables of `result`: by source, by tool, wrong answers and unanswered calls."""
    tools = result.tools.items()
    tables = [
        Table(
            "By source",
            ["Source", *ACCURACY_COLUMNS],
            [[source, *_format_accuracy(accuracy)] for source, accuracy in result.sources.items()],
        ),
        Table(
            "By tool",
            ["Tool", "Effect", "Source", *ACCURACY_COLUMNS],
            [
                [name, tool.effect, source, *_format_accuracy(accuracy)]
                for name, tool in tools
                for source, accuracy in _get_source_rows(tool)
            ],
        ),
        Table(
            "Examples of reads that got a different result",
            ["Tool", "Source", "Case", "Step"],
            [
                [answer.tool, answer.source, answer.case, answer.step]
                for answer in {(answer.tool, answer.source): answer for answer in result.wrong_answers}.values()
            ],
        ),
        Table(
            "Unanswered by the recordings",
            ["Tool", "Calls", "What to do"],
            [
                [name, tool.calls - tool.answered, _suggest_remedy(tool, has_simulator=result.simulation is not None)]
                for name, tool in tools
                if tool.answered < tool.calls
            ],
        ),
    ]
    return [table for table in tables if table.rows]


def format_replay_summary(result: ReplayAccuracy) -> list[str]:
    """Return the lines that follow the tables of `result`."""
    total = result.total
    equal_text = f", and {_format_rate(total.equal_rate)} of the answers equal the real result" * bool(total.answered)
    lines = [
        f"{result.set}, {format_count(result.cases, 'case')}: of {format_count(total.calls, 'hidden call')}, "
        f"the recordings answer {_format_rate(total.answered_rate)}{equal_text}.",
        "These rates apply to calls that a case did not record. A call that it did record gets its recording.",
    ]
    if simulation := result.simulation:
        call_count = result.sources["simulator"].calls if "simulator" in result.sources else 0
        lines.append(
            f"The simulator ({simulation.model}) was measured on {format_count(call_count, 'unanswered call')}, "
            f"for {format_dollars(simulation.cost_usd)}."
        )
        if simulation.unfinished:
            lines.append(
                f"{format_count(simulation.unfinished, 'call')} did not finish "
                f"({format_single_line(simulation.error, 200).removesuffix('.')}). Run the command again to continue."
            )
    return lines


def _get_source_rows(tool: ToolAccuracy) -> list[tuple[str, Accuracy]]:
    return [*tool.sources.items()] or [("none", tool)]


def _suggest_remedy(tool: ToolAccuracy, *, has_simulator: bool) -> str:
    if tool.is_live:
        return "Nothing: the tool is live."
    alternatives = "give it a stub" if tool.effect == "write" else "give it a stub, or list it in `live`"
    if not has_simulator:
        return f"Set `judge_model` to simulate it, {'or ' * (tool.effect == 'write')}{alternatives}."
    if (simulator_counts := tool.sources.get("simulator")) is None:
        return f"It was not in the simulator's sample. For real data, {alternatives}."
    if simulator_counts.answered < MIN_SIMULATED_RATE * simulator_counts.calls:
        return f"The simulator often has no valid result: {alternatives}."
    return f"The simulator answers it. For real data, {alternatives}."


def _format_accuracy(accuracy: Accuracy) -> list[object]:
    rates = accuracy.answered_rate, accuracy.equal_rate, accuracy.same_shape_rate, accuracy.equal_field_rate
    return [accuracy.calls, *map(_format_rate, rates)]


def _format_rate(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"
