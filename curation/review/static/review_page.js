// Navigation state of the page: the current case and axis, their URL, and the per-case requests.

import { applyFilters, getFilters, getGroup, getListedCases, indexNewCases, renderCaseList, scrollToCase } from "./review_list.js";
import { getLabelValue, isLoaded, sendRequest, store, trackProgress } from "./review_store.js";
import * as view from "./review_view.js";

const { createElement, getElement, setChildren, updateChildren } = view;
const URL_DEBOUNCE_MS = 100; // Browsers rate-limit history.replaceState.
const runCache = new Map();
const verdictCache = new Map();
let currentCase, displayedRunName, unavailableRunName, urlTimer;
let axisIndex = 0;
let isInitialized = false;
let isFetchingVerdicts = false;

export const getCurrentCase = () => currentCase;
export const getAxisIndex = () => axisIndex;
export const isUndecided = (item) => !getLabelValue(item, "decision");
export const isRunUnavailable = () => unavailableRunName === currentCase.name;
export const showStatus = (message) => updateChildren("status", message);
export const getAdjacentCase = (offset) => getListedCases()[getListedCases().indexOf(currentCase) + offset] ?? currentCase;

export function renderPage() {
  view.renderStatus();
  if (!isLoaded()) return;
  indexNewCases();
  if (!isInitialized) {
    isInitialized = true;
    return restoreLocation();
  }
  renderCaseList(currentCase);
  document.body.classList.toggle("loading", !currentCase);
  if (!currentCase) return;
  view.renderDecision(currentCase);
  view.renderRequest(currentCase, getGroup(currentCase));
  view.renderOutput(currentCase);
  view.renderAxes(currentCase, axisIndex, verdictCache.get(currentCase.name));
  if (displayedRunName !== currentCase.name) showRun(currentCase);
  fetchVerdicts(currentCase);
}

// Apply the case and the filters in the URL fragment.
export function restoreLocation() {
  const parameters = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  applyFilters(parameters);
  const items = getListedCases();
  const item = store.cases.get(parameters.case) ?? items.find(isUndecided) ?? items[0] ?? store.cases.values().next().value;
  item ? selectCase(item) : renderPage();
  if (parameters.case && item?.name !== parameters.case) showStatus(`${store.session.label} has no case ${parameters.case}.`);
}

function updateLocation() {
  clearTimeout(urlTimer);
  const parameters = Object.entries({ case: currentCase.name, ...getFilters() }).filter(([, value]) => value);
  urlTimer = setTimeout(() => history.replaceState(null, "", `#${new URLSearchParams(parameters)}`), URL_DEBOUNCE_MS);
}

export function selectCase(item, { scrollsList = true } = {}) {
  if (item !== currentCase) {
    verdictCache.delete(currentCase?.name); // Refetch on return, in case the judge request failed.
    currentCase = item;
    axisIndex = Math.max(0, item.axes.findIndex((axis) => !getLabelValue(item, `axis:${axis}`)));
    for (const id of ["case", "evidence", "output", "calls", "axis-rows"]) getElement(id).scrollTop = 0;
  }
  showStatus("");
  if (scrollsList) scrollToCase(item);
  updateLocation();
  renderPage();
}

export function selectAxis(index, { scrollsRows = true } = {}) {
  axisIndex = Math.max(0, Math.min(index, currentCase.axes.length - 1));
  renderPage();
  if (scrollsRows) getElement("axis-rows").children[axisIndex]?.scrollIntoView({ block: "nearest" });
}

export function changeFilters(filters) {
  applyFilters(filters);
  const items = getListedCases();
  if (currentCase) selectCase(items.includes(currentCase) ? currentCase : (items[0] ?? currentCase));
}

function fetchRun(item) {
  if (!runCache.has(item.name)) runCache.set(item.name, sendRequest(`/run?case=${encodeURIComponent(item.name)}`));
  return runCache.get(item.name).catch(() => void runCache.delete(item.name));
}

async function showRun(item) {
  displayedRunName = item.name;
  if (store.readError || store.saveError) unavailableRunName = item.name; // The request may take long to fail.
  setChildren("run", createElement("p.note.step", "Loading the run…"));
  const run = await fetchRun(item);
  if (currentCase !== item) return;
  unavailableRunName = run ? null : item.name;
  if (!run) {
    displayedRunName = null; // The next render retries.
    return setChildren("run", createElement("p.note.step", "The run cannot be loaded until the server responds."));
  }
  view.renderRun(run);
  fetchRun(getAdjacentCase(1)); // Prefetch.
}

// At most one request is pending: browsers limit connections per host, and a slow judge must not block a save.
async function fetchVerdicts(item) {
  const cachedScores = verdictCache.get(item.name) ?? new Map();
  const missingAxes = item.axes.filter((axis) => item.labels[`axis:${axis}`] && !cachedScores.has(axis));
  if (isFetchingVerdicts || !missingAxes.length) return;
  isFetchingVerdicts = true;
  const createErrorScores = (error) =>
    Object.fromEntries(missingAxes.map((axis) => [axis, { status: "errored", reason: error.message }]));
  const scores = await trackProgress(sendRequest(`/verdicts?case=${encodeURIComponent(item.name)}`)).catch(createErrorScores);
  verdictCache.set(item.name, new Map([...cachedScores, ...missingAxes.map((axis) => [axis, null]), ...Object.entries(scores)]));
  isFetchingVerdicts = false;
  renderPage();
}
