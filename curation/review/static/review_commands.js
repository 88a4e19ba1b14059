// The commands that keys and buttons run. A button passes its `data-argument`; a key passes nothing.

import * as decisions from "./review_decisions.js";
import { openCallsEditor, openEditor, openOutputEditor } from "./review_editor.js";
import { applyGroupOperation, openGroupDialog } from "./review_group.js";
import { applyFilters, getFilters, getListedCases, listCasesByGroup } from "./review_list.js";
import { changeFilters, getAdjacentCase, getAxisIndex, getCurrentCase, isRunUnavailable, isUndecided, selectAxis, selectCase, showStatus } from "./review_page.js";
import { discardRefusedAction, generateId, getLabelId, getLabelValue, requestChanges, saveAction, store, trackProgress } from "./review_store.js";
import { getElement, getPrompt, hasFields } from "./review_view.js";

const EDIT_TITLES = { expected_output: "Set the expected output", expected_tools: "Set the expected calls", prompt: "Edit the request", note: "Write a note" };
const RUN_UNAVAILABLE_MESSAGE = "The run is not loaded, so it cannot be rated until the server responds.";
const describeAction = (title, item) => `${title} · ${getPrompt(item).slice(0, 80)}`;
const findRefusedAction = (id) => store.refusedActions.find((action) => action.id === id);
let editorGeneration = 0;

function decideCase(title, labels) {
  const item = getCurrentCase();
  const nextCase = getAdjacentCase(1);
  saveAction(describeAction(title, item), labels);
  selectCase(nextCase);
  if (nextCase !== item || !getListedCases().length) return;
  showStatus(getListedCases().some(isUndecided) ? "End of the list. Press n for the next undecided case." : "Every listed case is decided.");
}

function rateRun(title, createLabels) {
  if (!decisions.isRatable(getCurrentCase())) return showStatus("The run did not finish, so it cannot be rated. Approve or reject the case.");
  if (isRunUnavailable()) return showStatus(RUN_UNAVAILABLE_MESSAGE);
  decideCase(title, createLabels(getCurrentCase()));
}

function labelAxis(title, value, clickedIndex) {
  const item = getCurrentCase();
  const index = Number(clickedIndex ?? getAxisIndex());
  const axis = item.axes[index];
  if (!axis) return;
  if (value && isRunUnavailable()) return showStatus(RUN_UNAVAILABLE_MESSAGE);
  if (getLabelValue(item, `axis:${axis}`) !== value) saveAction(describeAction(`${title} ${axis}`, item), decisions.createAxisLabels(item, axis, value));
  clickedIndex ? selectAxis(index, { scrollsRows: false }) : selectAxis(index + Boolean(value));
}

function undoLastAction() {
  const action = store.undoStack.pop();
  if (!action) return showStatus("Nothing to undo.");
  saveAction(`Undo: ${action.description}`, action.labels, { isUndoable: false });
  const [{ case: name, axis }] = action.labels;
  if (action.labels.every((label) => label.case === name)) selectCase(store.cases.get(name));
  if (axis) selectAxis(getCurrentCase().axes.indexOf(axis));
  showStatus(`Undid: ${action.description}`);
}

// Open the editor of the label `kind` with the text `form`. `refusedAction` is discarded once the edit is submitted.
function editLabel(kind, form, refusedAction) {
  const item = getCurrentCase();
  const generation = ++editorGeneration;
  let baseId = getLabelId(item, kind);
  async function submit(value) {
    const refusal = await saveAction(describeAction(EDIT_TITLES[kind], item), [{ ...decisions.createLabel(item, kind, value), base_id: baseId }]);
    if (refusedAction) discardRefusedAction(refusedAction);
    // If the editor was closed during the request, the refused text stays in an alert.
    if (!refusal || generation !== editorGeneration || !getElement("editor").open) return;
    discardRefusedAction(refusal);
    if (!refusal.refusal.isConflict) return refusal.refusal.message;
    baseId = getLabelId(item, kind);
    return `${refusal.refusal.message} Save again to overwrite it.`;
  }
  const options = { item, saved: getLabelValue(item, kind), form, submit, draft: refusedAction?.labels[0].value, error: refusedAction?.refusal.message };
  const texts = { prompt: { title: "Request", hint: "Leave it empty to revert an edit." }, note: { title: "Note", hint: "Saved in the labels file." } };
  const openDialog = { expected_output: openOutputEditor, expected_tools: openCallsEditor }[kind] ?? openEditor;
  openDialog({ ...options, ...texts[kind] });
  // In the single-column layout, the editor is a bottom sheet, and the output is scrolled above it.
  if (kind.startsWith("expected")) getElement("case").scrollTop = getElement("labels").offsetTop - getElement("left").offsetTop;
}

function editRefusedAction(id) {
  const action = findRefusedAction(id);
  const [{ case: name, kind }] = action.labels;
  if (!store.cases.has(name)) return showStatus(`${store.session.label} has no case ${name}.`);
  selectCase(store.cases.get(name));
  editLabel(kind, getLabelValue(getCurrentCase(), kind), action);
}

function overwriteConflict(id) {
  const action = findRefusedAction(id);
  saveAction(action.description, action.labels.map(({ base_id, ...label }) => label));
  discardRefusedAction(action);
}

function addCase() {
  const id = generateId();
  editorGeneration++;
  async function submitPrompt(prompt) {
    try {
      const item = store.cases.get((await trackProgress(requestChanges("/cases", { id, prompt }))).added);
      const rejection = { ...decisions.createLabel(item, "decision", "rejected"), base_id: getLabelId(item, "decision") };
      store.undoStack.push({ id, description: describeAction("Add a case", item), labels: [rejection] });
      // If the editor was closed, the reviewer is reading another case, and the next key is meant for that one.
      getElement("editor").open ? selectCase(item) : store.onChange();
    } catch (error) {
      return error.message;
    }
  }
  const hint = "The request to give the agent. The case starts approved. The first one waits for the redaction model to load.";
  openEditor({ title: "Add a case", hint, form: "", submit: submitPrompt });
}

function selectNextUndecided() {
  const items = getListedCases();
  const startIndex = items.indexOf(getCurrentCase()) + 1;
  const nextCase = [...items.slice(startIndex), ...items.slice(0, startIndex)].find(isUndecided);
  nextCase ? selectCase(nextCase) : showStatus("Every listed case is decided.");
}

function selectAdjacentGroup(offset) {
  const groups = listCasesByGroup().filter(({ id, items }) => items.length || id === getCurrentCase().group);
  const group = groups[groups.findIndex(({ id }) => id === getCurrentCase().group) + offset];
  if (!group) return;
  if (getFilters().group) applyFilters({ ...getFilters(), group: group.id });
  selectCase(group.items[0]);
}

function toggleDetails() {
  const elements = [...getElement("evidence").querySelectorAll("details")];
  const shouldOpen = elements.some((element) => !element.open);
  for (const element of elements) element.open = shouldOpen;
}

function toggleSidebar(isOpen) {
  getElement("toggle-sidebar").ariaExpanded = document.body.classList.toggle("sidebar-open", isOpen);
  if (getCurrentCase() && isOpen !== false) selectCase(getCurrentCase());
}

const scrollRun = (direction) => getElement("evidence").scrollBy(0, direction * innerHeight * 0.6);

// Commands that write a label or change what the next click does. They run once per double-click and held key.
export const NON_REPEATABLE_COMMANDS = {
  markCorrect: () => rateRun("Run was right", decisions.createCorrectRunLabels),
  markIncorrect: () => rateRun("Run was wrong", decisions.createIncorrectRunLabels),
  approveCase: () => decideCase("Approve", [decisions.createLabel(getCurrentCase(), "decision", "approved")]),
  rejectCase: () => decideCase("Reject", [decisions.createLabel(getCurrentCase(), "decision", "rejected")]),
  withdrawDecision() {
    if (isUndecided(getCurrentCase())) return;
    saveAction(describeAction("Withdraw the decision", getCurrentCase()), decisions.createWithdrawalLabels(getCurrentCase()));
  },
  passAxis: (index) => labelAxis("Pass", "pass", index),
  failAxis: (index) => labelAxis("Fail", "fail", index),
  clearAxis: (index) => labelAxis("Clear", null, index),
  editOutput: () => editLabel("expected_output", getLabelValue(getCurrentCase(), "expected_output")),
  editObservedOutput() {
    const { expected_output: output, structured_output: structuredOutput } = getCurrentCase().observed;
    editLabel("expected_output", hasFields(output) ? structuredOutput : output); // A correct agent words free text differently.
  },
  editCalls: () => editLabel("expected_tools", getLabelValue(getCurrentCase(), "expected_tools")),
  editObservedCalls: () => editLabel("expected_tools", getCurrentCase().observed.expected_tools),
  editPrompt: () => editLabel("prompt", getPrompt(getCurrentCase())),
  editNote: () => editLabel("note", getLabelValue(getCurrentCase(), "note")),
  openGroupDialog: () => openGroupDialog(getCurrentCase()),
  discardAction: (id) => discardRefusedAction({ id }),
  showHelp: () => getElement("help").showModal(),
  closeDialog: () => document.querySelector("dialog[open]").close(),
  applyGroupOperation,
  undoLastAction,
  editRefusedAction,
  overwriteConflict,
  addCase,
  toggleDetails,
};

export const COMMANDS = {
  ...NON_REPEATABLE_COMMANDS,
  selectNextCase: () => selectCase(getAdjacentCase(1)),
  selectPreviousCase: () => selectCase(getAdjacentCase(-1)),
  selectListedCase(name) {
    selectCase(store.cases.get(name), { scrollsList: false });
    toggleSidebar(false);
  },
  selectNextUndecided,
  selectNextGroup: () => selectAdjacentGroup(1),
  selectPreviousGroup: () => selectAdjacentGroup(-1),
  selectAxis: (index) => selectAxis(Number(index), { scrollsRows: false }),
  selectNextAxis: () => selectAxis(getAxisIndex() + 1),
  selectPreviousAxis: () => selectAxis(getAxisIndex() - 1),
  scrollRunDown: () => scrollRun(1),
  scrollRunUp: () => scrollRun(-1),
  focusSearch() {
    toggleSidebar(true);
    document.querySelector("#filters input").select();
  },
  clearFilters: () => changeFilters({}),
  toggleSidebar: () => toggleSidebar(),
};
