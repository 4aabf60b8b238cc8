// Calls to the server, and its key. Paths are relative, since the app may be mounted under a prefix.

import { byId } from "./dom.js";
import { FieldError } from "./errors.js";
import { parseJson, toJson } from "./numbers.js";

export const BASE_URL = new URL(".", location.href).href;

let key = "";

export const hasKey = () => key !== "";

/** Calls `retry` whenever a key is entered. The key lives as long as the page, and is stored nowhere. */
export function onKey(retry) {
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    key = byId("key").value.trim();
    byId("key-form").hidden = true;
    retry();
  });
}

function askForKey() {
  byId("key-error").textContent = key && "The server refused that key.";
  if (!byId("key-form").hidden) return;
  byId("key-form").hidden = false;
  byId("key").focus();
  byId("key").select();
}

/** A reply with status 200. Anything else is thrown as a FieldError. */
export async function post(path, body, signal, contentType = "application/octet-stream") {
  const headers = { "content-type": contentType };
  // A header holds bytes, one to a character.
  if (key) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const response = await fetch(BASE_URL + path, { method: "POST", body, headers, signal }).catch(() => {
    throw new FieldError("the server cannot be reached");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  if (response.status === 401 && !signal.aborted) askForKey();
  throw new FieldError(refusal.error ?? `the server answered ${response.status}`, refusal.field, response.status);
}

export const postJson = (path, request, signal) => post(path, toJson(request), signal, "application/json");

export const readJson = async (response) => parseJson(await response.text());

export const ask = async (path, request, signal) => readJson(await postJson(path, request, signal));
