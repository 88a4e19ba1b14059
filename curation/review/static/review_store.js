// Client state: the cases as saved on the server, and the unsaved actions, which are mirrored in localStorage.
// An action is one undoable step: { id, description, labels }, plus `refusal` if the server did not save it.

import { applyFormChanges } from "./review_editor.js";

const POLL_INTERVAL_MS = 1500;
const NON_RETRYABLE_STATUSES = [413, 422];
const ACTION_ID_LENGTH = 24;
export const VERDICT_KEY = "axis:task_completion";

export const store = {
  token: null,
  session: null,
  cases: new Map(),
  outbox: [],
  refusedActions: [],
  undoStack: [],
  slowRequestCount: 0,
  redactionCount: 0,
  saveError: null,
  readError: null,
  syncWarning: null,
  onChange() {},
};
const pendingResolvers = new Map();
let unsavedLabelsByCase = new Map();
let revision = 0;
let isSending = false;

export const generateId = () => crypto.randomUUID().replaceAll("-", "").slice(0, ACTION_ID_LENGTH);
export const getLabelKey = ({ kind, axis }) => (axis ? `axis:${axis}` : kind);
const findUnsavedLabels = (item, labelKey) =>
  unsavedLabelsByCase.get(item.name)?.filter((label) => getLabelKey(label) === labelKey) ?? [];
export const isUnsaved = (item, labelKey) => findUnsavedLabels(item, labelKey).length > 0;
export const getLabelId = (item, labelKey) => findUnsavedLabels(item, labelKey).at(-1)?.id ?? item.label_ids[labelKey] ?? "";
// The saved value, with the unsaved labels applied.
export const getLabelValue = (item, labelKey) =>
  findUnsavedLabels(item, labelKey).reduce((value, label) => applyFormChanges(value, label.value), item.labels[labelKey] ?? null);

// Whether one action wrote both labels. A label's id starts with its action's id.
export function isSameAction(item, leftKey, rightKey) {
  const [leftId, rightId] = [leftKey, rightKey].map((key) => getLabelId(item, key).slice(0, ACTION_ID_LENGTH));
  return Boolean(leftId) && leftId === rightId;
}

export const listFailedAxes = (item) => item.axes.filter((axis) => getLabelValue(item, `axis:${axis}`) === "fail");

// The `reviewer_verdict` that `curation labels apply` derives from the axis labels.
export function getVerdict(item) {
  if (listFailedAxes(item).length) return "incorrect";
  return getLabelValue(item, VERDICT_KEY) === "pass" ? "correct" : null;
}

// GET `path`, or POST `body` to it, and return the parsed JSON. An HTTP error is thrown with its `status`.
export async function sendRequest(path, body, token = store.token) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  let response, payload;
  try {
    response = await fetch(path, { headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
    payload = await response.json();
  } catch {
    throw new Error("The server is not responding. Restart curation review, and open its new address.");
  }
  if (!response.ok) throw Object.assign(new Error(payload.error), { status: response.status });
  return payload;
}

// Send a request, and merge the changed cases in its response into the store.
export async function requestChanges(path, body) {
  const payload = await sendRequest(`${path}?since=${revision}`, body);
  if (payload.revision > revision) {
    revision = payload.revision;
    for (const changes of payload.cases) store.cases.set(changes.name, Object.assign(store.cases.get(changes.name) ?? {}, changes));
  }
  store.syncWarning = payload.warning;
  store.redactionCount = payload.redaction_count;
  return payload;
}

// Show the progress bar until `promise` settles.
export async function trackProgress(promise) {
  store.slowRequestCount++;
  store.onChange();
  try {
    return await promise;
  } finally {
    store.slowRequestCount--;
    store.onChange();
  }
}

const getStoragePrefix = () => `${store.session.key}:action:`;

function persistAction(action) {
  try {
    localStorage.setItem(getStoragePrefix() + action.id, JSON.stringify(action));
  } catch {
    // If localStorage is full, the action is still sent, and the tab warns before closing.
  }
}

function notifyOutboxChange() {
  unsavedLabelsByCase = Map.groupBy(store.outbox.flatMap((action) => action.labels), (label) => label.case);
  store.onChange();
}

// Queue `labels` ({ case, kind, axis, value }) as one action. Each label names the label that it replaces in `base_id`,
// so that the server can detect a conflict. The promise resolves after the first attempt, to the action if refused.
export function saveAction(description, labels, { isUndoable = true } = {}) {
  const id = generateId();
  const action = { id, description, createdAt: performance.timeOrigin + performance.now() };
  action.labels = labels.map((label, index) => ({
    base_id: getLabelId(store.cases.get(label.case), getLabelKey(label)),
    ...label,
    id: id + index.toString(16).padStart(8, "0"),
  }));
  if (isUndoable) {
    const createInverse = ({ id, case: name, kind, axis, value }) => {
      const previousValue = getLabelValue(store.cases.get(name), getLabelKey({ kind, axis }));
      const removedFields = value && typeof value === "object" && Object.keys(value).map((field) => [field, ""]);
      const isPatch = removedFields && previousValue && typeof previousValue === "object";
      // The server restores the stored value. This one is displayed until it responds.
      const displayValue = isPatch ? { ...Object.fromEntries(removedFields), ...previousValue } : previousValue;
      return { case: name, kind, axis, value: displayValue, reverts: id };
    };
    store.undoStack.push({ id, description, labels: action.labels.map(createInverse) });
  }
  store.outbox.push(action);
  persistAction(action);
  const firstAttempt = new Promise((resolve) => pendingResolvers.set(id, resolve));
  notifyOutboxChange();
  flushOutbox();
  return firstAttempt;
}

export function discardRefusedAction({ id }) {
  store.refusedActions = store.refusedActions.filter((action) => action.id !== id);
  localStorage.removeItem(getStoragePrefix() + id);
  store.onChange();
}

// Tabs restore the same refused actions. One that is resolved in another tab must not be offered here.
addEventListener("storage", ({ key, newValue }) => {
  const action = newValue === null && store.refusedActions.find(({ id }) => getStoragePrefix() + id === key);
  if (action) discardRefusedAction(action);
});

// Keep the refused `labels` of `action` for the reviewer to resolve, and remove the references to them.
function recordRefusal(action, labels, refusal) {
  const baseIds = new Map(labels.map((label) => [label.id, label.base_id]));
  for (const laterAction of [...store.outbox, ...store.undoStack]) {
    for (const label of laterAction.labels) if (baseIds.has(label.reverts)) baseIds.set(label.id, baseIds.get(label.reverts));
    laterAction.labels = laterAction.labels.filter((label) => !baseIds.has(label.reverts));
    for (const label of laterAction.labels) if (label.base_id) label.base_id = baseIds.get(label.base_id) ?? label.base_id;
  }
  store.undoStack = store.undoStack.filter((entry) => entry.labels.length);
  const refusedAction = { ...action, labels, refusal };
  store.refusedActions.push(refusedAction);
  [...store.outbox, refusedAction].forEach(persistAction);
  return refusedAction;
}

// Actions are sent sequentially, so that an undo cannot be saved before the action that it reverts.
async function flushOutbox() {
  if (isSending) return;
  isSending = true;
  while (store.outbox.length) {
    const [action] = store.outbox;
    const { conflicts = {}, error } = await requestChanges("/labels", { labels: action.labels }).catch((error) => ({ error }));
    store.saveError = error && !NON_RETRYABLE_STATUSES.includes(error.status) ? error.message : null;
    if (store.saveError) break;
    store.outbox.shift();
    const refusedLabels = action.labels.filter((label) => error || Object.hasOwn(conflicts, label.case));
    const refusal = { message: error?.message ?? Object.values(conflicts)[0], isConflict: !error };
    const refusedAction = refusedLabels.length ? recordRefusal(action, refusedLabels, refusal) : undefined;
    if (!refusedAction) localStorage.removeItem(getStoragePrefix() + action.id);
    pendingResolvers.get(action.id)?.(refusedAction);
    pendingResolvers.delete(action.id);
    notifyOutboxChange();
  }
  for (const resolve of pendingResolvers.values()) resolve();
  pendingResolvers.clear();
  isSending = false;
  store.onChange();
}

function restoreActions() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith(getStoragePrefix()));
  const actions = keys.map((key) => JSON.parse(localStorage.getItem(key))).filter(Boolean);
  actions.sort((left, right) => left.createdAt - right.createdAt);
  for (const action of actions) (action.refusal ? store.refusedActions : store.outbox).push(action);
  notifyOutboxChange();
}

// Fetch changes, and retry the unsaved actions.
export async function refreshStore() {
  const serializeState = () => JSON.stringify([revision, store.readError, store.syncWarning, store.redactionCount]);
  const previousState = serializeState();
  try {
    if (!store.session) {
      const session = await sendRequest("/session");
      if (!store.session) {
        store.session = session;
        restoreActions();
      }
    }
    await requestChanges("/changes");
    store.readError = null;
  } catch (error) {
    store.readError = error.message;
  }
  if (store.outbox.length) flushOutbox();
  if (serializeState() !== previousState) store.onChange();
}

export async function pollServer() {
  try {
    await refreshStore();
  } finally {
    setTimeout(pollServer, POLL_INTERVAL_MS);
  }
}

export const isLoaded = () => revision > 0;
