// The file that each file field holds. It is kept here and the input is emptied, since a browser says nothing when
// the same path is chosen twice, though the file may have changed.

import { quoted } from "./dom.js";
import { FieldError } from "./errors.js";

const chosen = new Map();

export function choose(input, file) {
  chosen.set(input, file);
  input.value = "";
  input.closest(".drop").querySelector(".chosen").textContent = file.name;
  input.form.dispatchEvent(new Event("input"));
}

/** Undefined until one is chosen. An upload of a file that cannot be read would fail as if the server were down. */
export async function chosenFile(input) {
  const file = chosen.get(input);
  if (!file?.size) return file;
  // Chromium refuses to read a file that has changed; Firefox reads what is left of it.
  const lastByte = await file.slice(-1).arrayBuffer().catch(() => null);
  if (!lastByte?.byteLength) {
    throw new FieldError(`${quoted(file.name)} has changed or cannot be read; choose it again`, input.name);
  }
  return file;
}

export const stemOf = (name) => name.replace(/(?<=.)\.[^.]*$/, "");

for (const input of document.querySelectorAll("[type=file]")) {
  input.addEventListener("change", () => input.files.length && choose(input, input.files[0]));
}
