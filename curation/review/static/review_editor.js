// Modal dialog for all text input. A form is a string, or an object with one string per output field.

import { createElement, getElement, hasFields, setChildren } from "./review_view.js";

// Field names come from traces, so a name such as "constructor" must not resolve to the prototype's property.
const getOwnValue = (object, name) => (hasFields(object) && Object.hasOwn(object, name) ? object[name] : undefined);
const getFieldText = (form, name) => getOwnValue(form, name) ?? "";

// Return the form that results from saving `changes` over `saved`. An empty field is removed.
export function applyFormChanges(saved, changes) {
  if (!hasFields(changes)) return changes;
  const entries = Object.entries({ ...(hasFields(saved) && saved), ...changes }).filter(([, text]) => text.trim());
  return entries.length ? Object.fromEntries(entries) : null;
}

// Options:
//   form    The initial text.
//   submit  Receives the edited form. Resolves to an error message, or to undefined on success.
//   draft   A rejected submission to restore, and `error` its message.
//   describeField  Returns the elements to show below the input of a field, given its name ("" if there are no fields).
export function openEditor({ title, hint, form, submit, draft, error, describeField = () => [] }) {
  const dialog = getElement("editor");
  const initialForm = hasFields(draft) ? { ...(hasFields(form) && form), ...draft } : (draft ?? form);
  const fieldEntries = hasFields(initialForm) ? Object.entries(initialForm) : [["", initialForm ?? ""]];
  const errorElement = Object.assign(createElement("p.error", error), { role: "alert" });
  const saveButton = createElement("button", createElement("kbd", "Enter"), "Save");
  const inputs = new Map();

  function createField([name, value], index) {
    const id = `editor-field-${index}`;
    const input = Object.assign(createElement("textarea"), { id, value, rows: 1, spellcheck: false });
    const description = Object.assign(createElement("div.field-description", describeField(name)), { id: `${id}-description` });
    input.setAttribute("aria-describedby", description.id);
    inputs.set(name, input);
    if (!hasFields(initialForm)) return createElement("div.single-field", Object.assign(input, { ariaLabel: title }), description);
    return createElement("div.field", Object.assign(createElement("label", name), { htmlFor: id }), input, description);
  }

  // The server starts each sentence of a validation error with the path of the invalid field.
  function markInvalidFields(message) {
    const sentences = message.split(/(?<=\.) /);
    const isInvalid = (name) => sentences.some((text) => [" ", ".", "[", ":"].some((suffix) => text.startsWith(name + suffix)));
    for (const [name, input] of inputs) input.ariaInvalid = Boolean(message) && (!name || isInvalid(name));
    [...inputs.values()].find((input) => input.ariaInvalid === "true")?.focus();
  }

  async function submitForm() {
    if (saveButton.ariaBusy === "true") return;
    saveButton.ariaBusy = true;
    const fields = Object.fromEntries([...inputs].map(([name, input]) => [name, input.value]));
    const errorMessage = await submit(hasFields(initialForm) ? fields : fields[""]);
    saveButton.ariaBusy = false;
    // The dialog may have been closed or reused while the request was pending.
    if (!(dialog.open && errorElement.isConnected)) return void (errorMessage && setChildren("status", `Not saved. ${errorMessage}`));
    if (!errorMessage) return dialog.close();
    errorElement.textContent = errorMessage;
    markInvalidFields(errorMessage);
  }

  setChildren(
    "editor",
    Object.assign(createElement("h2", title), { id: "editor-title" }),
    createElement("p.note", hint),
    fieldEntries.map(createField),
    createElement("div.editor-footer",
      errorElement,
      createElement("div.heading",
        createElement("span.note", "Shift+Enter starts a new line."),
        Object.assign(createElement("button", createElement("kbd", "Esc"), "Cancel"), { onclick: () => dialog.close() }),
        Object.assign(saveButton, { onclick: submitForm }))),
  );
  dialog.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.tagName !== "TEXTAREA") return;
    event.preventDefault();
    submitForm();
  };
  dialog.showModal();
  markInvalidFields(error ?? "");
}

// Edit the expected output of `item`. `submit` receives only the fields that differ from `saved`, the label when the
// editor opened, so that the server can merge them with the edits of another tab.
export function openOutputEditor({ item, saved, form, submit, ...options }) {
  const observed = item.observed.expected_output;
  const fieldNames = [...item.fields, ...Object.keys(hasFields(saved) ? saved : {})];
  const emptyFields = Object.fromEntries(fieldNames.map((name) => [name, ""]));

  function describeField(name) {
    const observedText = name ? getFieldText(observed, name) : !hasFields(observed) && observed;
    return [
      createElement("p.field-hint", getFieldText(item.field_hints, name)),
      observedText && createElement("p.field-observed", "Observed: ", createElement("bdi", observedText)),
    ];
  }

  function submitChanges(editedForm) {
    if (!hasFields(editedForm)) return editedForm === (saved ?? "") ? undefined : submit(editedForm);
    const changes = Object.entries(editedForm).filter(([name, text]) => text !== getFieldText(saved, name));
    return changes.length ? submit(Object.fromEntries(changes)) : undefined;
  }

  openEditor({
    ...options,
    title: "Expected output",
    hint: "Only what you fill in is compared, exactly. Leave free text empty.",
    form: hasFields(form) || (form == null && fieldNames.length) ? { ...emptyFields, ...form } : form,
    submit: submitChanges,
    describeField,
  });
}

// Edit the expected calls of `item`, above a list of its tools and their arguments.
export function openCallsEditor({ item, ...options }) {
  const describeArgument = ([name, text]) => createElement("dd", createElement("code", name), text && `: ${text}`);
  const describeTool = (name) => [
    createElement("dt", createElement("code", name)),
    Object.entries(getOwnValue(item.tool_hints, name) ?? {}).map(describeArgument),
  ];
  openEditor({
    ...options,
    title: "Expected calls",
    hint: 'One call per line, in order: its name, then any arguments to compare exactly, as in book {"seats": 2}. ' +
      "Leave out free text. [] expects no call.",
    describeField: () => createElement("dl.tool-hints", item.tools.map(describeTool)),
  });
}
