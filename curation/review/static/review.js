// Entry point of the review page: it maps keyboard, pointer and URL events to commands.

import { COMMANDS, NON_REPEATABLE_COMMANDS } from "./review_commands.js";
import { renderCaseList } from "./review_list.js";
import { changeFilters, getCurrentCase, renderPage, restoreLocation, showStatus } from "./review_page.js";
import { isLoaded, pollServer, refreshStore, sendRequest, store } from "./review_store.js";
import { createElement, getElement, setChildren } from "./review_view.js";

const DOUBLE_TAP_MS = 350;
const KEY_BINDINGS = [
  [["y"], "The run was right", "markCorrect"],
  [["i"], "The run was wrong", "markIncorrect"],
  [["a"], "Approve", "approveCase"],
  [["r"], "Reject", "rejectCase"],
  [["d"], "Withdraw the decision", "withdrawDecision"],
  [["g"], "Decide the whole group", "openGroupDialog"],
  [["u"], "Undo", "undoLastAction"],
  [["p"], "Pass this axis", "passAxis"],
  [["f"], "Fail this axis", "failAxis"],
  [["w"], "Clear this axis", "clearAxis"],
  [["x"], "Set the expected output", "editOutput"],
  [["o"], "Expected output, from observed", "editObservedOutput"],
  [["t"], "Set the expected calls", "editCalls"],
  [["T"], "Expected calls, from observed", "editObservedCalls"],
  [["e"], "Edit the request", "editPrompt"],
  [["c"], "Write a note", "editNote"],
  [["+"], "Add a case", "addCase"],
  [["/"], "Search", "focusSearch"],
  [["j", "ArrowRight"], "Next case", "selectNextCase"],
  [["k", "ArrowLeft"], "Previous case", "selectPreviousCase"],
  [["n"], "Next undecided case", "selectNextUndecided"],
  [["]"], "Next group", "selectNextGroup"],
  [["["], "Previous group", "selectPreviousGroup"],
  [["ArrowDown"], "Next axis", "selectNextAxis"],
  [["ArrowUp"], "Previous axis", "selectPreviousAxis"],
  [["J"], "Scroll the run down", "scrollRunDown"],
  [["K"], "Scroll the run up", "scrollRunUp"],
  [["v"], "Expand or collapse the run", "toggleDetails"],
  [["?"], "Show this help", "showHelp"],
];
const CASE_INDEPENDENT_COMMANDS = ["addCase", "showHelp", "closeDialog", "discardAction", "toggleSidebar", "clearFilters", "selectListedCase"];

function runCommand(name, argument) {
  showStatus(""); // The message describes the previous command.
  if (getCurrentCase() || (isLoaded() && CASE_INDEPENDENT_COMMANDS.includes(name))) COMMANDS[name](argument);
}

addEventListener("keydown", (event) => {
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const isAltShortcut = event.altKey && /^([a-z]|Arrow.*)$/i.test(event.key);
  if (isShortcut || isAltShortcut || event.isComposing) return;
  if (event.repeat && event.key === "Enter" && event.target.matches("button")) return event.preventDefault();
  if (getElement("help").open && event.key === "?" && !event.repeat) return getElement("help").close();
  if (getElement("group").open) return void (event.repeat || runCommand("applyGroupOperation", event.key));
  if (document.querySelector("dialog[open]")) return;
  if (event.target.matches("#filters [name]")) {
    if (event.key === "Escape" || (event.key === "Enter" && event.target.matches("input"))) event.target.blur();
    return;
  }
  const name = KEY_BINDINGS.find(([keys]) => keys.includes(event.key))?.[2];
  if (!name || (event.repeat && name in NON_REPEATABLE_COMMANDS)) return;
  event.preventDefault();
  runCommand(name);
});

// What a click on `target` does. The click is dropped if that changed after the button was pressed.
function describeTarget(target) {
  const { command, argument } = target.closest("[data-command]")?.dataset ?? {};
  return JSON.stringify([command, argument, getCurrentCase()?.name, command === "undoLastAction" && store.undoStack.at(-1)?.id]);
}

let pressedTarget, isTouch, previousTap;
addEventListener("pointerdown", (event) => {
  pressedTarget = describeTarget(event.target);
  isTouch = event.pointerType === "touch";
});

addEventListener("click", (event) => {
  const isPointerClick = event.detail > 0;
  // Not every touch browser counts taps in `detail`.
  const isDoubleTap = isTouch && previousTap && event.timeStamp - previousTap.timeStamp < DOUBLE_TAP_MS &&
    Math.hypot(event.x - previousTap.x, event.y - previousTap.y) < 24;
  previousTap = event;
  const control = event.target.closest("[data-command]");
  if (!control) return;
  const { command, argument } = control.dataset;
  if (isPointerClick) {
    control.blur(); // Otherwise Space or Enter would repeat the command on the next case.
    if (describeTarget(control) !== pressedTarget) return;
    if ((event.detail > 1 || isDoubleTap) && command in NON_REPEATABLE_COMMANDS) return;
  }
  runCommand(command, argument);
});

getElement("filters").addEventListener("input", () => isLoaded() && changeFilters());
// After a choice by pointer, letter keys are commands again and do not select another option.
getElement("filters").addEventListener("change", ({ target }) => target.matches("select:hover") && target.blur());
getElement("list").addEventListener("scroll", () => renderCaseList(getCurrentCase()));
addEventListener("resize", renderPage);
addEventListener("online", refreshStore);

// The printed URL has the bearer token as its fragment. It moves to localStorage, so that a case's URL has no secret
// and opens in any tab. A tab never changes its token without a reload, because the port may later serve another set.
const hasTokenFragment = () => /^#[\w-]+$/.test(location.hash);
function storeToken() {
  localStorage.token = location.hash.slice(1);
  history.replaceState(null, "", "/");
}

const warnIfUnsaved = (event) => store.outbox.length && event.preventDefault();
addEventListener("beforeunload", warnIfUnsaved);

function reloadPage() {
  removeEventListener("beforeunload", warnIfUnsaved); // Unsaved actions are restored and sent after the reload.
  location.reload();
}

addEventListener("hashchange", () => {
  if (!hasTokenFragment()) return void (isLoaded() && restoreLocation());
  storeToken();
  reloadPage();
});

// Another tab opened the URL of a restarted server. If it serves the same set, this tab reconnects with that token.
addEventListener("storage", async ({ key, newValue: token }) => {
  if (key !== "token" || !token || token === store.token) return;
  const session = await sendRequest("/session", undefined, token).catch(() => null);
  if (!session || (store.session && session.key !== store.session.key)) return;
  const editor = getElement("editor");
  editor.open ? editor.addEventListener("close", reloadPage) : reloadPage(); // A reload would discard the editor's text.
});

const ARROW_SYMBOLS = { ArrowRight: "→", ArrowLeft: "←", ArrowDown: "↓", ArrowUp: "↑" };
setChildren("keys", KEY_BINDINGS.map(([keys, description]) =>
  createElement("p", createElement("span", keys.map((key) => createElement("kbd", ARROW_SYMBOLS[key] ?? key))), description)));
if (hasTokenFragment()) storeToken();
store.token = localStorage.token;
store.onChange = renderPage;
renderPage();
pollServer();
