// A passing message that belongs to no field. It floats, so it is in view wherever the page is scrolled to.

import { byId } from "./dom.js";

const SHOWN_MS = 9000;

let timer;

export function notify(text) {
  byId("notice").textContent = text;
  clearTimeout(timer);
  timer = setTimeout(notify, SHOWN_MS, "");
}

byId("notice").addEventListener("click", () => notify(""));
