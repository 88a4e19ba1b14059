"""What the per-case comparison with the baseline adds to the gate's verdict."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from curation._internal.text import format_count
from curation.evaluation.gate.report import AxisReport, CaseChange, CaseStatus, Verdict

_FINDINGS: dict[CaseStatus, tuple[Verdict, str]] = {
    "regressed": ("fail", "{cases} regressed on {axes}, confirmed by repeated trials"),
    "changed": ("fail", "{cases} changed on {axes} since the baseline, confirmed by repeated trials"),
    "unconfirmed": (
        "inconclusive",
        "{cases} did worse on {axes}, in too few trials to rule out chance; "
        "evaluate again, with a higher --max-cost if the cap was reached",
    ),
    "unanswered": ("inconclusive", "{cases} that the baseline scored now always stopped at a call with no answer"),
}


def describe_case_findings(changes: Sequence[CaseChange], verdict: Verdict) -> Iterator[tuple[Verdict, str]]:
    """Yield `verdict` with a reason, for each status in `changes` that leads to that verdict."""
    for status, (status_verdict, template) in _FINDINGS.items():
        if status_verdict == verdict and (cases := [change for change in changes if change.status == status]):
            axes = ", ".join(dict.fromkeys(axis.axis for change in cases for axis in change.axes))
            yield verdict, template.format(cases=format_count(len(cases), "case"), axes=axes)


def mark_failed_axes(axes: Mapping[str, AxisReport], changes: Sequence[CaseChange]) -> dict[str, AxisReport]:
    """Return `axes` with the verdict `fail` on each axis on which a case in `changes` was confirmed."""
    confirmed_changes = [change for change in changes if change.status in ("regressed", "changed")]
    marked_axes = dict(axes)
    for name, count in Counter(axis.axis for change in confirmed_changes for axis in change.axes).items():
        earlier_reasons = axes[name].reasons if axes[name].verdict == "fail" else []
        reason = f"{name}: {format_count(count, 'case')} did worse than, or differed from, the baseline in every trial"
        marked_axes[name] = axes[name].model_copy(update={"verdict": "fail", "reasons": [*earlier_reasons, reason]})
    return marked_axes
