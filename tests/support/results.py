"""Builders for evaluation results."""

from datetime import UTC, datetime

from curation.evaluation.results import Axis, CaseSummary, EvalResults, Score, Trajectory, Trial

STATUS_BY_CODE = {"P": "passed", "F": "failed", "E": "errored", "S": "skipped"}


def build_results(*axes, trajectory=None, judge_model="judge", digest="d", **outcomes):
    """Build results from one outcome string per axis, with a token per case and a character per repeat.

    A character is a key of `STATUS_BY_CODE`, a digit for a numeric score, or `-` for no score.
    """
    codes_by_axis = {name: text.split() for name, text in outcomes.items()}
    first_axis_codes = next(iter(codes_by_axis.values()), [])
    trials = [
        Trial(
            case=f"case-{case_index}",
            repeat=repeat,
            trajectory=trajectory or Trajectory(ending="finished"),
            scores={
                name: parse_score(codes[case_index][repeat])
                for name, codes in codes_by_axis.items()
                if codes[case_index][repeat] != "-"
            },
        )
        for case_index, case_codes in enumerate(first_axis_codes)
        for repeat in range(len(case_codes))
    ]
    axes_by_name = {axis.name: axis for axis in axes}
    return EvalResults(
        created_at=datetime(2027, 1, 2, tzinfo=UTC),
        set="booking@v1",
        set_digest="abc",
        target="agents:booking",
        judge_model=judge_model,
        repeat=len(first_axis_codes[0]) if first_axis_codes else 1,
        axes=[axes_by_name.get(name, Axis(name=name)) for name in codes_by_axis],
        clusters={"c0": "Dates", "c1": "Seats"},
        cases={
            f"case-{index}": CaseSummary(
                prompt=f"Request {index}",
                digest=digest,
                cluster_id=f"c{index % 2}",
                stratum="retried" if index else "control",
            )
            for index in range(len(first_axis_codes))
        },
        trials=trials,
    )


def parse_score(code):
    if code.isdigit():
        return Score(status="passed" if code >= "4" else "failed", value=int(code))
    return Score(status=STATUS_BY_CODE[code], reason="Friday is not Sunday" if code == "F" else None)
