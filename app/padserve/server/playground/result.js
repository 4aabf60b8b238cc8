// Drawing a padded tensor with its border marked, and how long it took.

import { byId, html, shapeText } from "./dom.js";
import { elementText } from "./numbers.js";
import { toCanvas } from "./picture.js";

const PICTURE_HEIGHT = 400;

/** For each axis, the range of the output that the input fills. */
function contentRanges({ tensor, paddings }) {
  return paddings.map(([before, after], axis) => {
    const clamp = (index) => Math.min(Math.max(index, 0), tensor.shape[axis]);
    return { start: clamp(before), end: clamp(tensor.shape[axis] - after) };
  });
}

function drawCells({ dtype, shape: [height, width], data }, [rows, columns]) {
  const within = (index, { start, end }) => start <= index && index < end;
  const cell = (row, column) => {
    const kind = within(row, rows) && within(column, columns) ? "content" : "border";
    return html("td", { class: kind }, elementText(data[row * width + column], dtype));
  };
  const line = (row) => html("tr", {}, Array.from({ length: width }, (_, column) => cell(row, column)));
  return html("table", { class: "cells" }, Array.from({ length: height }, (_, row) => line(row)));
}

function drawPicture(tensor, [rows, columns]) {
  const [height, width] = tensor.shape;
  const canvas = toCanvas(tensor);
  canvas.classList.toggle("enlarged", Math.max(height, width) < PICTURE_HEIGHT / 2);
  const outline = html("div", { class: "content" });
  const insets = [rows.start / height, 1 - columns.end / width, 1 - rows.end / height, columns.start / width];
  outline.style.inset = insets.map((share) => `${100 * share}%`).join(" ");
  const frame = html("div", { class: "picture" }, canvas, outline);
  frame.style.width = `min(100%, ${(PICTURE_HEIGHT * width) / height}px)`;
  return frame;
}

function drawTensor(reply) {
  if (!reply.tensor.data.length) return html("small", {}, "The output has no elements.");
  return (reply.tensor.shape.length === 3 ? drawPicture : drawCells)(reply.tensor, contentRanges(reply));
}

function showTimings({ backend, device, headers }, roundTrip) {
  const stages = [...(headers.get("server-timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g)];
  const entries = [
    ["backend", device ? `${backend} (${device})` : backend],
    ...stages.map(([, stage, milliseconds]) => [stage, `${milliseconds} ms`]),
    ["round trip", `${roundTrip.toFixed(1)} ms`],
  ];
  byId("timings").replaceChildren(
    ...entries.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
}

export function showResult(inputShape, reply, roundTrip) {
  byId("summary").textContent = `${shapeText(inputShape)} → ${shapeText(reply.tensor.shape)}, ${reply.tensor.dtype}`;
  byId("result").replaceChildren(drawTensor(reply));
  showTimings(reply, roundTrip);
}
