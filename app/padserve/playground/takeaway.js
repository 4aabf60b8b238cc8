// Taking an answer off the page: to the clipboard, or to a file.

import { button, html } from "./dom.js";
import { notify } from "./notice.js";

const CONFIRMED_MS = 1500;
const DOWNLOAD_MS = 60_000;

/** navigator.clipboard is missing over plain HTTP, which is how a device on a LAN is reached. */
function copy(text) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", fill);
  return isCopied;
}

/** `what` tells a screen reader's user this button from the others. */
export function copyButton(what, getText, label = "Copy") {
  const act = (node) => {
    node.textContent = copy(getText()) ? "Copied" : "Not copied";
    setTimeout(() => (node.textContent = label), CONFIRMED_MS);
  };
  return button(label, act, { "aria-label": `Copy ${what}` });
}

/** The file is made only once it is asked for. */
export function saveButton(label, name, makeBlob) {
  const save = async () => {
    const href = URL.createObjectURL(await makeBlob());
    html("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
  };
  return button(label, () => save().catch(({ message }) => notify(`Not saved: ${message}.`)));
}
