// The case list: search, filters, and a virtualized list that renders only the rows in its viewport.

import { getLabelValue, getVerdict, isUnsaved, store } from "./review_store.js";
import { createElement, formatCount, getElement, getPrompt, setChildren, updateChildren } from "./review_view.js";

const ROW_HEIGHT_PX = 46;
const OVERSCAN_ROWS = 6;
const filterInputs = [...document.querySelectorAll("#filters [name]")];
let listedCases = [];
let indexedCaseCount = 0;

export const getListedCases = () => listedCases;
export const getFilters = () => Object.fromEntries(filterInputs.map(({ name, value }) => [name, value]));
export const getGroup = (item) => store.session.groups.find(({ id }) => id === item.group);

function matchesDecision(item, filter) {
  if (filter === "correct" || filter === "incorrect") return getVerdict(item) === filter;
  return (getLabelValue(item, "decision") ?? "undecided") === filter;
}

function createPredicate({ q: query, group, stratum, decision }) {
  const terms = query.toLowerCase().split(/\s+/).filter(Boolean);
  const matchesTerms = (item) => {
    item.searchText ??= [item.name, item.prompt, ...item.search_terms, getGroup(item).name].join("\n").toLowerCase();
    const labelText = `${getLabelValue(item, "prompt") ?? ""}\n${getLabelValue(item, "note") ?? ""}`.toLowerCase();
    return terms.every((term) => item.searchText.includes(term) || labelText.includes(term));
  };
  return (item) =>
    (!group || item.group === group) &&
    (!stratum || item.strata.includes(stratum)) &&
    (!decision || matchesDecision(item, decision)) &&
    (!terms.length || matchesTerms(item));
}

// The list is a snapshot. A label never removes a row, which would move the other rows under the pointer.
export function applyFilters(filters = getFilters()) {
  for (const input of filterInputs) {
    if (input.value !== (filters[input.name] ?? "")) input.value = filters[input.name] ?? "";
    if (input.selectedIndex === -1) input.value = ""; // The URL names an unknown option.
  }
  listedCases = [...store.cases.values()].filter(createPredicate(getFilters()));
  getElement("list").scrollTop = 0;
}

// Add the new cases of the store to the group filter, and to the end of the list if they match the filters.
export function indexNewCases() {
  if (indexedCaseCount === store.cases.size) return;
  const items = [...store.cases.values()];
  const casesByGroup = Map.groupBy(items, (item) => item.group);
  const select = filterInputs.find(({ name }) => name === "group");
  const selectedGroup = select.value;
  const groups = store.session.groups.filter(({ id }) => casesByGroup.has(id));
  select.replaceChildren(
    new Option("All failure groups", ""),
    ...groups.map(({ id, name }) => new Option(`${name.slice(0, 90)} (${casesByGroup.get(id).length})`, id)),
  );
  select.value = selectedGroup;
  listedCases = [...listedCases, ...items.slice(indexedCaseCount).filter(createPredicate(getFilters()))];
  indexedCaseCount = items.length;
}

// The cases of each group that match the filters other than the group filter, in the order of the groups.
export function listCasesByGroup() {
  const items = [...store.cases.values()].filter(createPredicate({ ...getFilters(), group: "" }));
  const casesByGroup = Map.groupBy(items, (item) => item.group);
  return store.session.groups.map(({ id }) => ({ id, items: casesByGroup.get(id) ?? [] }));
}

export function scrollToCase(item) {
  const list = getElement("list");
  const index = listedCases.indexOf(item);
  if (index < 0) return;
  getElement("rows").style.height = `${listedCases.length * ROW_HEIGHT_PX}px`;
  const minScrollTop = (index + 3) * ROW_HEIGHT_PX - list.clientHeight;
  list.scrollTop = Math.min(Math.max(list.scrollTop, minScrollTop), index * ROW_HEIGHT_PX);
}

function createRow(item, currentCase) {
  const decision = getLabelValue(item, "decision");
  const state = (decision === "approved" && getVerdict(item)) || decision || "undecided";
  const row = createElement(`button.row.${state}`,
    createElement("span", getPrompt(item).slice(0, 120)),
    createElement("small", item.strata.includes("suspect") && createElement("em", "suspect "), getGroup(item).name.slice(0, 120)));
  row.classList.toggle("unsaved", isUnsaved(item, "decision"));
  Object.assign(row.dataset, { command: "selectListedCase", argument: item.name });
  return Object.assign(row, { tabIndex: -1, ariaCurrent: item === currentCase, ariaDescription: state });
}

export function renderCaseList(currentCase) {
  const [list, rows] = [getElement("list"), getElement("rows")];
  const isFiltered = Object.values(getFilters()).some(Boolean);
  const caseCount = formatCount(store.cases.size, "case");
  updateChildren("matches", isFiltered ? `${listedCases.length.toLocaleString("en")} of ${caseCount}` : `${caseCount}, most useful first`);
  getElement("clear-filters").disabled = !isFiltered;
  const startIndex = Math.max(0, Math.floor(list.scrollTop / ROW_HEIGHT_PX) - OVERSCAN_ROWS);
  const endIndex = startIndex + Math.ceil(innerHeight / ROW_HEIGHT_PX) + 2 * OVERSCAN_ROWS;
  rows.style.height = `${listedCases.length * ROW_HEIGHT_PX}px`;
  rows.style.paddingTop = `${startIndex * ROW_HEIGHT_PX}px`;
  if (!listedCases.length) return setChildren("rows", createElement("p.note", isFiltered ? "No case matches." : "The set has no cases."));
  updateChildren("rows", listedCases.slice(startIndex, endIndex).map((item) => createRow(item, currentCase)));
}
