// The server's API key. It lives as long as the page, and is stored nowhere.

import { byId } from "./dom.js";

const form = byId("key-form");

let key = "";

export const hasKey = () => key !== "";

/** A header holds bytes, one to a character. */
export const keyHeaders = () =>
  key ? { authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};

/** Calls `retry` whenever a key is entered. */
export function onKey(retry) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    key = byId("key").value.trim();
    byId("key").blur();
    stopAskingForKey();
    retry();
  });
}

export const stopAskingForKey = () => (form.hidden = true);

/** It takes the focus only if nothing has it. */
export function askForKey() {
  if (!form.hidden) return;
  byId("key-error").textContent = key && "The server refused that key.";
  form.hidden = false;
  if (document.activeElement !== document.body) return;
  byId("key").focus();
  byId("key").select();
}
