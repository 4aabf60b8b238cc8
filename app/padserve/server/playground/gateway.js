// A live view of each gateway model, from the server's metrics.
//
// The upstream's state comes from there too: a proxy may take the 503 of a model's readiness route for a failure of
// the replica, and stop sending it requests.

import { get, jsonOf, textOf } from "./api.js";
import { byId, facts, html } from "./dom.js";
import { livePanel } from "./panel.js";

const POLL_MS = 1000;
const RECENT_MS = 10_000;
const SERIES = /^padserve_gateway_(\w+)\{model=("(?:[^"\\]|\\.)*")\} (\S+)$/gm;

/** The readings of the last while, oldest first. */
let readings = [];
let nextPoll;

/** For each model's name, its series by their names. */
function parseMetrics(text) {
  const models = new Map();
  for (const [, series, label, value] of text.matchAll(SERIES)) {
    const name = JSON.parse(label);
    models.set(name, { ...models.get(name), [series]: Number(value) });
  }
  return models;
}

async function fetchAnswer(signal) {
  const models = jsonOf(await get("v1/models", signal)).models.filter(({ upstream }) => upstream);
  return { models, metrics: models.length ? parseMetrics(textOf(await get("metrics", signal))) : new Map() };
}

const meter = (value, max) => html("meter", { value, max });

function describeBatches(now, earlier, mostRows) {
  const isRecent = now.batch_rows_count > earlier.batch_rows_count;
  const since = (series) => now[series] - (isRecent ? earlier[series] : 0);
  const mean = (histogram) => since(`${histogram}_sum`) / (since(`${histogram}_count`) || 1);
  const milliseconds = (histogram) => `${(1000 * mean(histogram)).toFixed(1)} ms`;
  if (!now.batch_rows_count) return html("small", {}, "No batch yet.");
  const entries = [
    ["rows in a batch", `${mean("batch_rows").toFixed(1)} of ${mostRows}`, meter(mean("batch_rows"), mostRows)],
    ["share of padding", `${Math.round(100 * mean("padding_ratio"))}%`, meter(mean("padding_ratio"), 1)],
    ["wait for a batch", milliseconds("wait_seconds")],
    ["upstream's time", milliseconds("upstream_seconds")],
    ["waiting now", String(now.waiting_requests)],
    ["batches in all", now.batch_rows_count.toLocaleString("en")],
  ];
  const span = isRecent ? `Means of the last ${RECENT_MS / 1000} seconds.` : "Idle. Means since the server started.";
  return [html("dl", {}, facts(entries)), html("small", {}, span)];
}

function listItem({ name, upstream, batch, inputs = {} }, metrics) {
  const now = metrics.get(name);
  const counts = readings.map((reading) => reading.metrics.get(name) ?? now);
  // Counts fall when the server starts again.
  const hasFallen = (each, index) => !index || each.batch_rows_count < counts[index - 1].batch_rows_count;
  const earlier = counts.findLast(hasFallen);
  const state = html(
    "span",
    { class: now.upstream_up ? "pill up" : "pill down" },
    `upstream ${now.upstream_up ? "ready" : "down"}`,
  );
  const padded = Object.keys(inputs).join(", ");
  const about = html("small", {}, `In front of ${upstream.model}${padded && `; pads ${padded}`}`);
  const title = html("div", { class: "caption" }, html("div", {}, html("strong", {}, name), about), state);
  return html("li", {}, title, describeBatches(now, earlier, batch.max_size));
}

function show({ models, metrics }) {
  const time = performance.now();
  readings = [...readings.filter((reading) => time - reading.time <= RECENT_MS), { time, metrics }];
  const measured = models.filter(({ name }) => metrics.has(name));
  byId("no-gateways").hidden = models.length > 0;
  byId("gateways").replaceChildren(...measured.map((model) => listItem(model, metrics)));
  clearTimeout(nextPoll);
  // A tab that is out of sight gets no frames, and so asks for nothing.
  if (models.length) nextPoll = setTimeout(() => requestAnimationFrame(() => refreshGateways()), POLL_MS);
}

export const refreshGateways = livePanel(byId("gateway-form"), fetchAnswer, show);
