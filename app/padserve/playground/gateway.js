// A live view of each gateway model, from the server's list of models and its metrics.
//
// A model's readiness route is not asked: a proxy may take its 503 for a failure of the replica, and stop sending it
// requests.

import { get, jsonOf, textOf } from "./api.js";
import { byId, counted, facts, html } from "./dom.js";
import { livePanel } from "./panel.js";

const POLL_MS = 1000;
const RECENT_MS = 10_000;
/** A model that has requests and ends none for this long is no longer shown as well. */
const SILENCE_MS = 3000;
const SERIES = /^padserve_gateway_(\w+)\{model=("(?:[^"\\]|\\.)*")(?:,\w+="(\w+)")?\} (\S+)$/gm;

/** For each model's name, its readings of the last while, oldest first. */
let histories = new Map();

/** For each model's name, the time and its series. A second label joins the name: `requests_total_200`. */
function parseMetrics(text) {
  const [models, time] = [new Map(), performance.now()];
  for (const [, series, model, label, value] of text.matchAll(SERIES)) {
    const name = JSON.parse(model);
    models.set(name, { time, ...models.get(name), [label ? `${series}_${label}` : series]: Number(value) });
  }
  return models;
}

async function fetchAnswer(signal) {
  const models = jsonOf(await get("v1/models", signal)).models.filter(({ upstream }) => upstream);
  return { models, metrics: models.length ? parseMetrics(textOf(await get("metrics", signal))) : new Map() };
}

/** What happened between two readings, or with one, since the server started. */
function change(now, earlier = {}) {
  const grown = Object.fromEntries(Object.entries(now).map(([name, value]) => [name, value - (earlier[name] ?? 0)]));
  const requests = grown.request_seconds_count;
  return { ...grown, requests, failures: requests - grown.requests_total_200 };
}

/** What matters most of the model's state, and its colour. */
function verdict(status, now, recent, history) {
  const lately = change(now, history.findLast(({ time }) => now.time - time >= SILENCE_MS) ?? history[0]);
  if (status.fault) return [status.is_up ? "cannot serve" : "upstream down", "bad"];
  if (recent.failures && !recent.requests_total_200) return ["every request fails", "bad"];
  if (now.requests_in_progress && !lately.requests) return ["waiting for answers", "doubtful"];
  if (status.batching === "drift") return ["answers drift", "bad"];
  if (recent.failures) return ["some requests fail", "doubtful"];
  return now.isFailing ? ["requests failed earlier", "doubtful"] : ["upstream ready", "good"];
}

function describeProof({ batching, proven_length: length }, isRagged) {
  const proven = isRagged && length ? `, up to a padded length of ${length}` : "";
  const sentences = {
    proven: `Proven: batches give the answers that requests get alone${proven}.`,
    proving: "Proving that a batch gives the answers that requests get alone.",
    drift: "Drift: a batch changed this model's answers.",
    unchecked: "Batched without a proof, as its file asks.",
  };
  return html("p", { class: batching === "drift" ? "warning" : "" }, sentences[batching]);
}

function describeRequests(now, recent) {
  const rate = (count) => (recent.time ? ((1000 * count) / recent.time).toFixed(1) : "…");
  const failed = Object.entries(recent).filter(([name, count]) => count && /^requests_total_[^2]/.test(name));
  const statuses = failed.length ? ` (status ${failed.map(([name]) => name.slice(-3)).join(", ")})` : "";
  return (
    `${rate(recent.requests)} requests and ${rate(recent.failures)} failures a second${statuses}. ` +
    `${now.requests_in_progress} in progress, ${now.waiting_requests} of them in line for a batch.`
  );
}

function describeBatches(now, recent, mostRows) {
  const counts = recent.batch_rows_count ? recent : now;
  const mean = (histogram) => counts[`${histogram}_sum`] / (counts[`${histogram}_count`] || 1);
  const milliseconds = (histogram) => (mean(histogram) ? `${(1000 * mean(histogram)).toFixed(1)} ms` : "…");
  const meter = (histogram, max) => html("meter", { value: mean(histogram), max });
  const entries = [
    ["rows in a batch", `${mean("batch_rows").toFixed(1)} of ${mostRows}`, meter("batch_rows", mostRows)],
    ["share of padding", `${Math.round(100 * mean("padding_ratio"))}%`, meter("padding_ratio", 1)],
    ["wait for a batch", milliseconds("wait_seconds")],
    ["upstream's time", milliseconds("upstream_seconds")],
  ];
  const span = counts === recent ? `of the last ${RECENT_MS / 1000} seconds` : "since the server started";
  return [html("dl", {}, facts(entries)), html("small", {}, `Means ${span}.`)];
}

function listItem({ name, upstream, batch, audit, status, inputs = {} }) {
  const history = histories.get(name);
  const now = history.at(-1);
  const [recent, { requests, failures }] = [change(now, history[0]), change(now)];
  const [state, colour] = verdict(status, now, recent, history);
  const padded = Object.keys(inputs).join(", ");
  const about = html("small", {}, `In front of ${upstream.model}${padded && `; pads ${padded}`}`);
  const pill = html("span", { class: `pill ${colour}` }, state);
  const audits = audit.every ? `${now.audits_total_passed} passed, ${now.audits_total_failed} failed` : "off";
  return html(
    "li",
    {},
    html("div", { class: "caption" }, html("div", {}, html("strong", {}, name), about), pill),
    status.fault && html("p", { class: "warning" }, status.fault),
    html("p", {}, describeRequests(now, recent)),
    !status.fault && describeProof(status, Object.values(inputs).some(({ axes }) => axes?.length)),
    !status.fault && status.why_alone && html("p", {}, `Not batched: ${status.why_alone}`),
    now.batch_rows_count && describeBatches(now, recent, batch.max_size),
    html("small", {}, `In all: ${counted(requests, "request")}, of which ${failures} failed. Audits: ${audits}.`),
  );
}

/** Counts fall when the server starts again, and the readings from before that are then of no use. */
function extended(history = [], now) {
  const { failures, requests_total_200: answered } = change(now, history.at(-1));
  const hasRestarted = failures < 0 || answered < 0;
  // Counts cannot say which of a failure and an answer came last, so only a reading with answers alone clears it.
  const isFailing = !hasRestarted && (failures > 0 || (!answered && Boolean(history.at(-1)?.isFailing)));
  return [...history.filter(({ time }) => !hasRestarted && now.time - time <= RECENT_MS), { ...now, isFailing }];
}

function show({ models, metrics }) {
  histories = new Map([...metrics].map(([name, now]) => [name, extended(histories.get(name), now)]));
  byId("no-gateways").hidden = models.length > 0;
  byId("gateways").replaceChildren(...models.filter(({ name }) => metrics.has(name)).map(listItem));
}

export const refreshGateways = livePanel(byId("gateway-form"), fetchAnswer, show, POLL_MS);
