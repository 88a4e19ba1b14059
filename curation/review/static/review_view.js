// DOM rendering. Strings are inserted only as text nodes, so trace text is never parsed as HTML.

import { isRatable } from "./review_decisions.js";
import { getLabelValue, getVerdict, isLoaded, isUnsaved, store } from "./review_store.js";

export const getElement = (id) => document.getElementById(id);
const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);
export const setChildren = (id, ...children) => getElement(id).replaceChildren(...flattenChildren(children));

// `selector` has the form "tag.class1.class2". Nested arrays in `children` are flattened, and falsy values are skipped.
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...flattenChildren(children));
  return element;
}

// Like `setChildren`, but mutates the existing nodes. Replacing a node between mousedown and mouseup loses the click.
export const updateChildren = (id, ...children) => reconcileChildren(getElement(id), createElement("div", children));

function reconcileChildren(parent, template) {
  const [nodes, newNodes] = [[...parent.childNodes], [...template.childNodes]];
  for (const node of nodes.slice(newNodes.length)) node.remove();
  newNodes.forEach((newNode, index) => {
    const node = nodes[index];
    if (!node) return parent.append(newNode);
    if (node.nodeName !== newNode.nodeName) return node.replaceWith(newNode);
    if (node.isEqualNode(newNode)) return;
    if (node.nodeType === Node.TEXT_NODE) return void (node.data = newNode.data);
    for (const name of node.getAttributeNames()) if (name !== "open" && !newNode.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of newNode.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    reconcileChildren(node, newNode);
  });
}

// `dataset` has the `command` to run, and optionally its `argument` and the `key` to display.
export function createButton(text, dataset) {
  const button = createElement("button", text);
  Object.assign(button.dataset, dataset);
  return button;
}

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const getPrompt = (item) => getLabelValue(item, "prompt") || item.prompt;
export const hasFields = (form) => form !== null && typeof form === "object";
const createDetails = (summary, ...content) => createElement("details", createElement("summary", summary), content);
const countLabels = (actions) => actions.reduce((count, action) => count + action.labels.length, 0);

function createRefusal({ id, description, labels, refusal }) {
  const [{ kind, value, reverts }] = labels;
  const isEdit = labels.length === 1 && !reverts && !["decision", "axis"].includes(kind);
  const caseCount = new Set(labels.map((label) => label.case)).size;
  return createElement("div.alert",
    createElement("p.text",
      createElement("b", `Not saved${caseCount > 1 ? ` for ${formatCount(caseCount, "case")}` : ""}: ${description}\n`),
      refusal.message,
      isEdit && createElement("span.mono", ` ${hasFields(value) ? JSON.stringify(value) : (value ?? "")}`)),
    isEdit && createButton("Edit again", { command: "editRefusedAction", argument: id }),
    !isEdit && refusal.isConflict && !reverts && createButton("Overwrite", { command: "overwriteConflict", argument: id }),
    createButton("Discard", { command: "discardAction", argument: id }));
}

function getSaveState() {
  const { outbox, saveError, refusedActions, redactionCount } = store;
  if (saveError || (refusedActions.length && !outbox.length)) return ["bad", `${countLabels([...outbox, ...refusedActions])} not saved`];
  if (outbox.length) return ["", `Saving ${countLabels(outbox)}…`];
  return redactionCount ? ["", `Redacting ${redactionCount}…`] : ["good", "All saved"];
}

export function renderStatus() {
  const { session, outbox, saveError, readError, syncWarning, refusedActions, undoStack } = store;
  const saveMessage = saveError && `${formatCount(countLabels(outbox), "label")} not saved yet, and kept in this browser. ${saveError}`;
  updateChildren("messages", [saveMessage || readError, syncWarning].map((text) => text && createElement("div.alert", createElement("p", text))));
  updateChildren("refusals", refusedActions.map(createRefusal));
  const isBusy = !isLoaded() || outbox.length || store.slowRequestCount || (store.redactionCount && !syncWarning);
  getElement("busy").hidden = Boolean(!isBusy || saveError || readError);
  if (!isLoaded()) return;
  const decidedCount = store.cases.values().reduce((count, item) => count + Boolean(getLabelValue(item, "decision")), 0);
  document.title = `Review ${session.label} · curation`;
  updateChildren("title", session.label);
  updateChildren("count", `${decidedCount} of ${store.cases.size} decided`, createElement("span.wide", ` · labeling as ${session.by}`));
  Object.assign(getElement("progress"), { max: store.cases.size || 1, value: decidedCount });
  const [className, saveText] = getSaveState();
  updateChildren("saving", saveText);
  getElement("saving").className = `tag ${className}`;
  const undoText = undoStack.length ? `Undo: ${undoStack.at(-1).description}` : "Nothing to undo";
  updateChildren("undo", undoText);
  Object.assign(getElement("undo"), { disabled: !undoStack.length, title: undoText });
}

export function renderDecision(item) {
  const decision = getLabelValue(item, "decision");
  const verdict = decision === "rejected" ? null : getVerdict(item);
  for (const state of ["correct", "incorrect", "approved", "rejected"]) {
    getElement(state).ariaPressed = state === verdict || state === decision;
    getElement(state).classList.toggle("unsaved", isUnsaved(item, "decision"));
  }
  getElement("correct").disabled = getElement("incorrect").disabled = !isRatable(item);
  const referenceCaption = item.strata.includes("suspect") ? "Keep it; expect the same calls" : "Keep it as the reference";
  updateChildren("correct-caption", isRatable(item) ? referenceCaption : "The run did not finish");
  updateChildren("incorrect-caption", isRatable(item) ? "Keep it, never as a reference" : "The run did not finish");
  getElement("withdraw").disabled = !decision;
}

export function renderRequest(item, group) {
  const note = getLabelValue(item, "note");
  const decision = getLabelValue(item, "decision");
  const link = Object.assign(createElement("a.mono", item.name), { href: `#${new URLSearchParams({ case: item.name })}`, title: "Link to this case" });
  updateChildren(
    "request",
    createElement("div.card",
      createElement("p.prompt.trace", getPrompt(item)),
      createElement("p.facts.note",
        createElement("b", item.recorded_at),
        item.metadata.map(([name, value]) => createElement("span", `${name} `, createElement("b", value)))),
      getPrompt(item) !== item.prompt &&
        createDetails("Edited. The run below had this request", createElement("p.trace", item.prompt))),
    createElement("h2", group.name),
    createElement("p.facts.note",
      link,
      createElement("span", item.strata.join(", ")),
      item.represents && createElement("span", `represents ${formatCount(item.represents, "run")}`),
      item.user_verdict && createElement("span", `${item.user_verdict} according to its user`),
      createElement("span", decision ?? "undecided", item.by.length && ` · labeled by ${item.by.join(", ")}`)),
    item.risk_reasons.length > 0 && createElement("p.card.step.suspect.text", createElement("b", "Suspect: "), `${item.risk_reasons.join(". ")}.`),
    note && createElement("p.card.step.text", createElement("b", "Note: "), note),
  );
}

export function renderRun(run) {
  let retryCount = 0;
  const createStep = ({ name, status, retry, arguments: callArguments, result }) =>
    createElement(`div.card.step.${status}`,
      createElement("b", name),
      status === "retried" &&
        createElement("span.tag", retry ? `retry ${++retryCount} · ${retry.cause.replaceAll("_", " ")}` : "call rejected"),
      !["ok", "retried", "unknown"].includes(status) && createElement("span.tag.bad", status),
      typeof callArguments === "string" && createElement("p.mono.trace", callArguments),
      retry?.message && createElement("p.trace", retry.message),
      result && result !== retry?.message &&
        createDetails(`Result: ${result.slice(0, 200)}`, createElement("p.mono.trace", result)));
  const turns = run.history.map(([role, text]) =>
    createElement("div.card.step", createElement("b", role), createElement("p.trace", text)));
  setChildren(
    "run",
    run.instructions && createDetails("Instructions", createElement("p.trace", run.instructions)),
    run.attachments.map((attachment) => createDetails("Attachment", createElement("p.mono.trace", attachment))),
    turns.length &&
      Object.assign(createDetails(`History: ${formatCount(turns.length, "earlier message")}`, ...turns), { open: turns.length <= 4 }),
    createElement("h3", "Trajectory"),
    run.steps.length ? run.steps.map(createStep) : createElement("p.note", "No call was recorded."),
    run.error &&
      createElement("div.card.step.fatal", createElement("b", "The run ended in an error"), createElement("p.trace", run.error)),
  );
}

export function renderOutput(item) {
  const toFieldMap = (form) => new Map(Object.entries(hasFields(form) ? form : form === null ? {} : { "(whole)": form }));
  const [observed, expected] = [item.observed.expected_output, getLabelValue(item, "expected_output")].map(toFieldMap);
  const fieldNames = [...new Set([...observed.keys(), ...expected.keys()])];
  const createUnsavedTag = (kind) => isUnsaved(item, kind) && createElement("span.tag.bad", "not saved yet");
  const createRow = (name) =>
    createElement("tr",
      createElement("td.note", name),
      createElement("td.text", observed.get(name)),
      expected.size && createElement(`td.text.${expected.get(name) === observed.get(name) ? "" : "differs"}`, expected.get(name)));
  updateChildren(
    "fields",
    !observed.size && createElement("p.note", "The run gave no output."),
    fieldNames.length &&
      createElement("table",
        createElement("tr", createElement("th", "Field"), createElement("th", "Observed"), expected.size && createElement("th", "Expected")),
        fieldNames.map(createRow)),
    createUnsavedTag("expected_output"),
  );
  const expectedCalls = getLabelValue(item, "expected_tools");
  updateChildren(
    "call-list",
    !expectedCalls && createElement("p.note", "None set."),
    expectedCalls === "[]" ? createElement("p", "No call at all.") : expectedCalls?.split("\n").map((call) => createElement("p.mono.text.call", call)),
    createUnsavedTag("expected_tools"),
  );
}

const JUDGE_LABELS = { passed: "pass", failed: "fail" };

// `score` is undefined while the request is pending, and null if no judge scored the axis.
function createVerdict(score, humanLabel) {
  if (score === undefined) return createElement("p.verdict.note", "Asking the judge…");
  if (score === null) return createElement("p.verdict.note", "No verdict from a judge.");
  const judgeLabel = JUDGE_LABELS[score.status];
  const isAgreement = judgeLabel === humanLabel;
  const tag = judgeLabel
    ? createElement(`span.tag.${isAgreement ? "good" : "bad"}`,
        `Judge ${isAgreement ? "agrees" : "disagrees"}: ${judgeLabel}`,
        score.value && ` (${score.value})`)
    : createElement("span.tag", `Judge ${score.status}`);
  return createElement("p.verdict.text", tag, score.reason);
}

// Rows have a fixed height, and the rubric and verdict have their own pane, so that a label never moves a button.
export function renderAxes(item, currentIndex, verdicts) {
  const createAxisRow = (name, index) => {
    const value = getLabelValue(item, `axis:${name}`);
    const judgeLabel = value && JUDGE_LABELS[verdicts?.get(name)?.status];
    const createToggle = (text, key, command, toggleValue) => {
      const button = createButton(text, { command, key, argument: index });
      button.className = `${toggleValue} ${isUnsaved(item, `axis:${name}`) ? "unsaved" : ""}`;
      return Object.assign(button, { ariaPressed: value === toggleValue });
    };
    const row = createElement("div.axis",
      createElement("b", name),
      Object.assign(
        createElement("span.judge", judgeLabel && createElement(`span.tag.${judgeLabel === value ? "good" : "bad"}`, `judge: ${judgeLabel}`)),
        { title: (judgeLabel && verdicts.get(name).reason) || "" }),
      createToggle("Pass", "p", "passAxis", "pass"),
      createToggle("Fail", "f", "failAxis", "fail"),
      Object.assign(createButton("Clear", { command: "clearAxis", key: "w", argument: index }), { disabled: !value }));
    Object.assign(row.dataset, { command: "selectAxis", argument: index });
    return Object.assign(row, { ariaCurrent: index === currentIndex });
  };
  updateChildren("axis-rows", item.axes.map(createAxisRow));
  const name = item.axes[currentIndex];
  const savedValue = item.labels[`axis:${name}`];
  updateChildren(
    "axis-detail",
    savedValue && createVerdict(verdicts?.get(name), savedValue),
    createElement("p.rubric.note", name ? store.session.rubrics[name] : "None applies: a judge grades only a recorded run that did not crash."),
  );
}
