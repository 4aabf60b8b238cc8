// A file that is dropped or pasted anywhere on the page goes to the field that suits it.

import { byId, quoted } from "./dom.js";
import { choose } from "./files.js";
import { setFields } from "./forms.js";
import { notify } from "./notice.js";

const MAX_TABLE_BYTES = 4 << 20;

const padForm = byId("pad-form");

function takeModel(file) {
  choose(byId("model-form").elements.model, file);
  byId("model").scrollIntoView();
}

function takePicture(file) {
  setFields(padForm, { source: "picture" });
  choose(padForm.elements.picture, file);
  byId("pad").scrollIntoView();
}

async function takeTable(file) {
  if (file.size > MAX_TABLE_BYTES) return notify(`${quoted(file.name)} is too large: a table may have 4 MiB.`);
  const [text, { matrix }] = [await file.text(), padForm.elements];
  setFields(padForm, { source: "matrix" });
  byId("pad").scrollIntoView();
  const isEdited = matrix.value && matrix.value !== matrix.defaultValue;
  if (isEdited && !confirm(`Replace your matrix with ${quoted(file.name)}?`)) return;
  setFields(padForm, { matrix: text, comma: "" });
}

/** A box takes whatever is dropped on it but JSON, and says if it is of the wrong kind. Elsewhere, the name decides. */
function deliver(file, target) {
  notify("");
  const input = target.closest(".drop")?.querySelector("input");
  if (input && !/\.json$/i.test(file.name)) choose(input, file);
  else if (/\.(tflite|onnx|json)$/i.test(file.name)) takeModel(file);
  else if (file.type.startsWith("image/") || /\.(png|jpe?g|webp|hei[cf])$/i.test(file.name)) takePicture(file);
  else if (/\.(csv|tsv|txt)$/i.test(file.name)) takeTable(file);
  else notify(`${quoted(file.name)} is not a picture, a table (.csv, .tsv, .txt) or a model (.tflite, .onnx, .json).`);
}

function receive(event, { files, items }) {
  if (!files.length) return;
  event.preventDefault();
  const entry = [...items].find(({ kind }) => kind === "file").webkitGetAsEntry();
  if (entry?.isDirectory) return notify(`${quoted(entry.name)} is a folder. Drop one of the files in it.`);
  if (files.length > 1) return notify(`That was ${files.length} files. Drop one at a time.`);
  deliver(files[0], event.target);
}

export function acceptDrops() {
  const highlight = (isOn) => document.body.classList.toggle("dragging", isOn);
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    highlight(true);
  });
  document.addEventListener("dragleave", () => highlight(false));
  document.addEventListener("drop", (event) => {
    highlight(false);
    receive(event, event.dataTransfer);
  });
  document.addEventListener("paste", (event) => {
    // A spreadsheet copies a picture of its cells along with their text.
    if (!event.clipboardData.types.includes("text/plain")) receive(event, event.clipboardData);
  });
}
