// The labels that each decision writes. Every function returns a list of { case, kind, axis, value }.

import { getLabelValue, getVerdict, isSameAction, listFailedAxes, VERDICT_KEY } from "./review_store.js";

const VERDICT_AXIS = VERDICT_KEY.slice("axis:".length);
const EXPECTATION_KINDS = ["expected_tools", "expected_output"];

export const createLabel = (item, kind, value, axis) => ({ case: item.name, kind, axis, value });
export const isRatable = (item) => item.axes.includes(VERDICT_AXIS);

// Expectations that "Run was right" copied from a suspect are withdrawn with that verdict.
export function createAxisLabels(item, axis, value) {
  const revokesVerdict = value === "fail" || (axis === VERDICT_AXIS && value !== "pass");
  const copiedKinds = revokesVerdict ? EXPECTATION_KINDS.filter((kind) => isSameAction(item, kind, VERDICT_KEY)) : [];
  return [createLabel(item, "axis", value, axis), ...copiedKinds.map((kind) => createLabel(item, kind, null))];
}

export function createCorrectRunLabels(item) {
  const labels = [createLabel(item, "decision", "approved"), createLabel(item, "axis", "pass", VERDICT_AXIS)];
  for (const axis of listFailedAxes(item)) if (axis !== VERDICT_AXIS) labels.push(createLabel(item, "axis", null, axis));
  if (!item.strata.includes("suspect")) return labels;
  // Evaluation never uses a suspect's recording as a reference, so the reference is stated as expectations.
  const observedValues = { expected_tools: item.observed.expected_tools, expected_output: item.observed.structured_output };
  for (const [kind, value] of Object.entries(observedValues)) {
    const isReplaceable = getLabelValue(item, kind) === null || isSameAction(item, kind, VERDICT_KEY);
    if (value && isReplaceable) labels.push(createLabel(item, kind, value));
  }
  return labels;
}

export const createIncorrectRunLabels = (item) => [createLabel(item, "decision", "approved"), ...createAxisLabels(item, VERDICT_AXIS, "fail")];

// A verdict that was given with the decision is withdrawn with it. Separately labeled axes stay.
export const createWithdrawalLabels = (item) => [
  createLabel(item, "decision", null),
  ...(isSameAction(item, "decision", VERDICT_KEY) ? createAxisLabels(item, VERDICT_AXIS, null) : []),
];

// Return why the observed fields of `item` must not be accepted in bulk, or null if they can be.
export function findFieldExclusion(item) {
  const verdict = getVerdict(item) ?? item.user_verdict;
  if (getLabelValue(item, "decision") === "rejected") return "rejected";
  if (getLabelValue(item, "expected_output") !== null) return "has an expected output";
  if (getLabelValue(item, "prompt")) return "the request was edited";
  if (verdict === "incorrect") return "the run was wrong";
  if (item.strata.includes("suspect") && getVerdict(item) !== "correct") return "suspect";
  return item.observed.structured_output ? null : "no structured fields";
}
