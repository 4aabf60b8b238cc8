// The file that each file field holds. It is kept here and the input is emptied, since a browser says nothing when
// the same path is chosen twice, though the file may have changed.

import { quoted } from "./dom.js";
import { FieldError } from "./errors.js";
import { setFields } from "./forms.js";

const chosen = new Map();

export function choose(input, file) {
  chosen.set(input, file);
  input.value = "";
  input.closest(".drop").querySelector(".chosen").textContent = file.name;
  setFields(input.form, {});
}

/** Undefined until one is chosen. An upload of a file that cannot be read would fail as if the server were down. */
export async function chosenFile(input) {
  const file = chosen.get(input);
  await file
    ?.slice(0, 1)
    .arrayBuffer()
    .catch(() => {
      throw new FieldError(`${quoted(file.name)} has changed or cannot be read; choose it again`, input.name);
    });
  return file;
}

export const stemOf = (name) => name.replace(/(?<=.)\.[^.]*$/, "");

for (const input of document.querySelectorAll("[type=file]")) {
  input.addEventListener("change", () => input.files.length && choose(input, input.files[0]));
}
