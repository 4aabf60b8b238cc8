// Reading and filling forms, and keeping what was typed for as long as the tab lives.

/** Each field's text. A box that is not ticked is left out. */
export const readFields = (form) => Object.fromEntries(new FormData(form));

function assign(form, fields) {
  for (const [name, value] of Object.entries(fields)) {
    const control = form.elements[name];
    if (control) control[control.type === "checkbox" ? "checked" : "value"] = value;
  }
}

/** As if the user had entered them, one after another. */
export function setFields(form, fields) {
  for (const [name, value] of Object.entries(fields)) {
    assign(form, { [name]: value });
    form.dispatchEvent(new Event("input"));
  }
}

/**
 * `data-when="source=picture sizing=fit|letterbox"` shows a part only while each field has one of those values.
 * `short_side=` asks for a blank one. A comma parts alternatives.
 */
export function showRelevantParts(form) {
  const fields = readFields(form);
  const holds = ([name, values]) => values.split("|").includes(fields[name]?.trim());
  const allHold = (conditions) => conditions.split(" ").every((condition) => holds(condition.split("=")));
  for (const part of form.querySelectorAll("[data-when]")) part.hidden = !part.dataset.when.split(",").some(allHold);
}

function editedFields(form) {
  const fields = readFields(form);
  const isEdited = ({ name, type, value, defaultValue }) =>
    name && type !== "file" && !(type === "text" && value === defaultValue);
  const entry = ({ name, type, checked, value }) => [
    name,
    type === "checkbox" ? checked : type === "radio" ? fields[name] : value,
  ];
  return Object.fromEntries([...form.elements].filter(isEdited).map(entry));
}

/** The page works without storage, which may be full or forbidden. */
function withStorage(use) {
  try {
    use(sessionStorage);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error;
  }
}

/** Sets of edited fields, each under its form's id or the name that it was put away under. */
const kept = {};
withStorage((storage) => Object.assign(kept, JSON.parse(storage.getItem(location.pathname))));

/** Brings the fields back after Back or a reload. */
export function remember(form) {
  assign(form, kept[form.id] ?? {});
  addEventListener("pagehide", () => {
    kept[form.id] = editedFields(form);
    withStorage((storage) => storage.setItem(location.pathname, JSON.stringify(kept)));
  });
}

/** Puts the fields away under the name `from`, and brings out those of `to`. */
export function swapFields(form, from, to) {
  kept[from] = editedFields(form);
  form.reset();
  assign(form, kept[to] ?? {});
}
