// A file dropped anywhere on the page goes to the field that suits it.

import { byId } from "./dom.js";

const hasFiles = (event) => event.dataTransfer.types.includes("Files");

function deliver(file, target) {
  const isModel = /\.(tflite|onnx)$/i.test(file.name) || target.closest("#model");
  const input = isModel ? byId("model-form").elements.model : byId("pad-form").elements.picture;
  if (!isModel) input.form.elements.source.value = "picture";
  const transfer = new DataTransfer();
  transfer.items.add(file);
  input.files = transfer.files;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  input.scrollIntoView({ block: "nearest" });
}

export function acceptDrops() {
  const highlight = (isOn) => document.body.classList.toggle("dragging", isOn);
  document.addEventListener("dragover", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    highlight(true);
  });
  document.addEventListener("dragleave", () => highlight(false));
  document.addEventListener("drop", (event) => {
    highlight(false);
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    deliver(event.dataTransfer.files[0], event.target);
  });
}
