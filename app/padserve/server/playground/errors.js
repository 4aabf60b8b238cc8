// Showing an error beside its field. `data-field` lists the API's field names that a part of a form stands for.

import { html } from "./dom.js";

export class FieldError extends Error {
  constructor(message, field = null, status = null) {
    super(message);
    this.field = field;
    this.status = status;
  }
}

export function clearError(form) {
  form.querySelector(".error")?.remove();
  for (const control of form.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

export function showError(form, error) {
  const places = [...form.querySelectorAll("[data-field]")];
  const place = places.find((each) => each.dataset.field.split(" ").includes(error.field) && !each.closest("[hidden]"));
  const id = `${form.id}-error`;
  (place ?? form).append(html("span", { id, class: "error", role: "alert" }, error.message));
  for (const control of place?.querySelectorAll("input, textarea") ?? []) {
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", id);
  }
}
