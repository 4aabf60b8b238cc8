// Messages that belong to no field.

import { byId } from "./dom.js";

const SHOWN_MS = 9000;

let timer;

/** It floats for a while, so it is in view wherever the page is scrolled to. */
export function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(timer);
  timer = setTimeout(notify, SHOWN_MS, "");
}

byId("notice").addEventListener("click", () => notify(""));

/** Says at the top of a form where its fields came from, until they or the model file change. */
export function noteOrigin(form, text) {
  const note = form.querySelector(".origin");
  note.textContent = text;
  for (const each of [form, byId("model-form")]) {
    each.addEventListener("input", () => (note.textContent = ""), { once: true });
  }
}
