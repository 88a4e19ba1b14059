// Dialog that previews the listed cases of one group, and labels them in one action.

import { createLabel, createWithdrawalLabels, findFieldExclusion } from "./review_decisions.js";
import { getFilters, getGroup, getListedCases } from "./review_list.js";
import { getLabelId, getLabelKey, getLabelValue, saveAction, store } from "./review_store.js";
import { createButton, createElement, formatCount, getElement, getPrompt, hasFields, setChildren } from "./review_view.js";

const PREVIEW_PAGE_SIZE = 50;
let operations = {};

function createPreviewRow(item) {
  const exclusion = findFieldExclusion(item);
  const output = item.observed.structured_output;
  const createField = ([name, value]) => createElement("span.observed-field", createElement("span.note", `${name} `), value);
  return createElement("tr",
    createElement("td.text", getPrompt(item).slice(0, 200)),
    createElement("td.text", exclusion ? createElement("span.note", `Skipped: ${exclusion}`) : hasFields(output) ? Object.entries(output).map(createField) : output),
    createElement("td.note", getLabelValue(item, "decision")));
}

function createPreview(items) {
  const table = createElement("table",
    createElement("tr", ["Request", "Observed structured fields", "Decision"].map((title) => createElement("th", title))));
  const preview = createElement("div.preview", table);
  const appendPage = () => table.append(...items.slice(table.rows.length - 1, table.rows.length - 1 + PREVIEW_PAGE_SIZE).map(createPreviewRow));
  preview.onscroll = () => preview.scrollTop + 2 * preview.clientHeight > preview.scrollHeight && appendPage();
  appendPage();
  return Object.assign(preview, { tabIndex: 0, autofocus: true });
}

export function openGroupDialog(currentCase) {
  const groupName = getGroup(currentCase).name;
  const items = getListedCases().filter((item) => item.group === currentCase.group);
  const { undecided = [], decided = [] } = Object.groupBy(items, (item) => (getLabelValue(item, "decision") ? "decided" : "undecided"));
  // The labels and their `base_id` are fixed now, so the action covers only what the dialog shows.
  const createOperation = (verb, noun, targets, createLabels) => ({
    title: `${verb} ${formatCount(targets.length, noun)}`,
    groupName,
    labels: targets.flatMap(createLabels).map((label) => ({ ...label, base_id: getLabelId(store.cases.get(label.case), getLabelKey(label)) })),
  });
  operations = {
    a: createOperation("Approve", "undecided case", undecided, (item) => createLabel(item, "decision", "approved")),
    r: createOperation("Reject", "undecided case", undecided, (item) => createLabel(item, "decision", "rejected")),
    o: createOperation("Accept the fields of", "case", items.filter((item) => !findFieldExclusion(item)), (item) =>
      createLabel(item, "expected_output", item.observed.structured_output)),
    d: createOperation("Withdraw", "decision", decided, createWithdrawalLabels),
  };
  const isFiltered = Object.values({ ...getFilters(), group: "" }).some(Boolean);
  setChildren(
    "group",
    createElement("div.heading", Object.assign(createElement("h2", groupName), { id: "group-title" }), createButton("Cancel", { command: "closeDialog", key: "Esc" })),
    createElement("p.note",
      `${formatCount(items.length, "case")}${isFiltered ? " matching the filters" : ""}. `,
      "Accepted fields become the expected output; free text is left out. One undo reverses the whole step."),
    createPreview(items),
    createElement("div.operations", Object.entries(operations).map(([key, { title, labels }]) =>
      Object.assign(createButton(title, { command: "applyGroupOperation", argument: key, key }), { disabled: !labels.length }))),
  );
  getElement("group").showModal();
}

export function applyGroupOperation(key) {
  if (!Object.hasOwn(operations, key) || !operations[key].labels.length) return;
  const { title, groupName, labels } = operations[key];
  getElement("group").close();
  saveAction(`${title} · ${groupName}`, labels);
}
