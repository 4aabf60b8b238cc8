// Drawing a padded matrix as a grid of cells.

import { html } from "./dom.js";
import { elementText } from "./numbers.js";

const MAX_LINES = 80;
/** How many lines of a longer axis are drawn on each side of an edge. */
const NEAR_EDGE = 8;

/** The indices to draw, with a null for each run that is left out. */
function linesToDraw(length, { start, end }) {
  const all = Array.from({ length }, (_, index) => index);
  if (length <= MAX_LINES) return all;
  const isNear = (index) =>
    [0, start, end, length].some((edge) => edge - NEAR_EDGE <= index && index < edge + NEAR_EDGE);
  return all.filter((index) => isNear(index) || isNear(index - 1)).map((index) => (isNear(index) ? index : null));
}

export const realText = (stored, { scale, zero_point = 0 }) =>
  String(Number(((Number(stored) - zero_point) * scale).toPrecision(6)));

/** `ranges` has the rows and the columns that the input fills. A quantized cell also shows what it stands for. */
export function drawGrid({ dtype, shape, data, quantization }, ranges) {
  const [rows, columns] = shape.map((length, axis) => linesToDraw(length, ranges[axis]));
  const cell = (...place) => {
    if (place.includes(null)) return html("td", {}, place[0] === null ? "⋮" : "⋯");
    const isContent = place.every((index, axis) => ranges[axis].start <= index && index < ranges[axis].end);
    const value = data[place[0] * shape[1] + place[1]];
    const real = quantization && html("small", {}, realText(value, quantization));
    return html("td", { class: isContent ? "content" : "border" }, elementText(value, dtype), real);
  };
  return html(
    "table",
    { class: "cells" },
    rows.map((row) =>
      html(
        "tr",
        {},
        columns.map((column) => cell(row, column)),
      ),
    ),
  );
}

/** With tabs between the cells, as a spreadsheet takes them. */
export function toTable({ dtype, shape: [height, width], data }) {
  const line = (_, row) => data.slice(row * width, (row + 1) * width).map((value) => elementText(value, dtype));
  return Array.from({ length: height }, line)
    .map((cells) => cells.join("\t"))
    .join("\n");
}
