// Calls to the server. Paths are relative, since the app may be mounted under a prefix.

import { FieldError, OutageError } from "./errors.js";
import { askForKey, keyHeaders, stopAskingForKey } from "./key.js";
import { parseJson, toJson } from "./numbers.js";

export const BASE_URL = new URL(".", location.href).href;

/** Longer than a full server keeps a request waiting, by default. An upload gets more, by its size. */
const PATIENCE_SECONDS = 15;
const SLOW_BYTES_PER_SECOND = 250_000;
const OUTAGE_STATUSES = [502, 503, 504];

export const textOf = ({ bytes }) => new TextDecoder().decode(bytes);

export const jsonOf = (reply) => parseJson(textOf(reply));

async function fetchInTime(path, options, signal) {
  const bodyBytes = options.body?.size ?? options.body?.byteLength ?? 0;
  const seconds = PATIENCE_SECONDS + Math.floor(bodyBytes / SLOW_BYTES_PER_SECOND);
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), 1000 * seconds);
  const start = performance.now();
  try {
    const response = await fetch(BASE_URL + path, { ...options, signal: AbortSignal.any([signal, late.signal]) });
    const { ok, status, headers } = response;
    return { ok, status, headers, bytes: await response.arrayBuffer(), milliseconds: performance.now() - start };
  } catch {
    throw new OutageError(`the server ${late.signal.aborted ? `did not answer in ${seconds} s` : "cannot be reached"}`);
  } finally {
    clearTimeout(timer);
  }
}

function refusalOf(reply) {
  const { status } = reply;
  if (status === 401) return new OutageError("enter the server's API key at the top of the page");
  // A proxy's own refusal may be a web page.
  const refusal = reply.headers.get("content-type")?.includes("json") ? jsonOf(reply) : {};
  if (OUTAGE_STATUSES.includes(status)) {
    return new OutageError(`the server cannot be reached: ${refusal.error ?? `its proxy answered ${status}`}`);
  }
  const unexplained = status === 413 ? "this is more than the server's proxy takes" : `the server answered ${status}`;
  return new FieldError(refusal.error ?? unexplained, refusal.field, { status });
}

/** A whole reply with status 200: `{headers, bytes, milliseconds}`. Anything else is thrown. */
async function call(path, { headers, ...options }, signal) {
  const reply = await fetchInTime(path, { ...options, headers: { ...headers, ...keyHeaders() } }, signal);
  signal.throwIfAborted();
  if (reply.status === 401) askForKey();
  if (!reply.ok) throw refusalOf(reply);
  stopAskingForKey();
  return reply;
}

export const get = (path, signal) => call(path, { cache: "no-store" }, signal);

export const post = (path, body, signal, headers) =>
  call(path, { method: "POST", body, headers: { "content-type": "application/octet-stream", ...headers } }, signal);

export const postJson = (path, request, signal) =>
  post(path, toJson(request), signal, { "content-type": "application/json" });

export const ask = async (path, request, signal) => jsonOf(await postJson(path, request, signal));

/** A route with these fields as its query, in which lists are flat. */
export function withQuery(path, fields) {
  const flat = (value) => [value].flat(2).map(encodeURIComponent).join(",");
  const given = Object.entries(fields).filter(([, value]) => value !== undefined);
  return `${path}?${given.map(([key, value]) => `${key}=${flat(value)}`).join("&")}`;
}
