// Showing an error beside its field, under the name that the page gives the field.

import { button, html, quoted } from "./dom.js";
import { setFields } from "./forms.js";

/**
 * `field` has the names of the controls at fault, or an API name that a control lists in `data-field`.
 * `fixes` maps a button's label to the fields that it sets.
 */
export class FieldError extends Error {
  constructor(message, field = null, { status = null, fixes = {} } = {}) {
    super(message);
    Object.assign(this, { field, status, fixes });
  }
}

/** The server gave no answer, or wants its key, so the same request may yet succeed. */
export class OutageError extends Error {}

const labelOf = (control) => quoted(control.dataset.label ?? control.labels[0].firstChild.textContent.trim());

const sentence = (text) => text.replace(/^./, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");

function controlsOf(form, field) {
  const names = field?.split(" ") ?? [];
  const isNamed = ({ name, dataset }) => [name, ...(dataset.field?.split(" ") ?? [])].some((it) => names.includes(it));
  return [...form.elements].filter((control) => isNamed(control) && !control.closest("[hidden]"));
}

export function clearError(form) {
  form.querySelector(".error")?.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

/** Returns what to say in place of the answer: where to look, or the error itself if no field is at fault. */
export function showError(form, { message, field, fixes = {} }) {
  const controls = controlsOf(form, field);
  if (!controls.length) return sentence(message);
  const label = controls.map(labelOf).join(" and ");
  const [, firstWord, rest] = message.match(/^(\S*)(.*)$/s);
  const isFieldName = firstWord.split(".").at(-1) === field.split(".").at(-1);
  const apply = (fields) => {
    setFields(form, fields);
    // The button is about to go, so the keyboard moves to the field that it set.
    controlsOf(form, Object.keys(fields)[0])
      .find(({ type, checked }) => type !== "radio" || checked)
      ?.focus();
  };
  const id = `${form.id}-error`;
  const text = html("p", {}, sentence(isFieldName ? label + rest : message));
  const buttons = Object.entries(fixes).map(([name, fields]) => button(name, () => apply(fields)));
  const box = html("div", { id, class: "error", role: "alert" }, text, buttons);
  controls.at(-1).closest("form > *").append(box);
  // Where both cannot be in sight, the field that is being typed in wins.
  if (form.contains(document.activeElement)) {
    for (const part of [box, document.activeElement]) part.scrollIntoView({ block: "nearest" });
  }
  for (const control of controls) {
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", id);
  }
  return `No answer for this input: check ${label}.`;
}
