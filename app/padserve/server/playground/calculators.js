// The two padding calculators, and drawings of their answers. A drawing's unit is one element.

import { ask } from "./api.js";
import { byId, html, shapeText, svg } from "./dom.js";
import { readNumber, readNumbers, toJson } from "./numbers.js";
import { livePanel } from "./panel.js";

const MAX_RULES = 128;
const MAX_STEPS = 8;
const ROWS_DRAWN = 3;

/** The fields that are filled in; `read` makes a value of a text field. */
function readForm(form, read) {
  const filled = [...form.elements].filter(({ value }) => value.trim());
  const valueOf = ({ type, value, name }) => (type === "text" ? read(value, name) : value);
  return Object.fromEntries(filled.map((control) => [control.name, valueOf(control)]));
}

const box = (kind, x, y, width, height) => svg("rect", { class: kind, x, y, width: Math.max(0, width), height });

/** A tensor at the origin, inside its padding, ruled into elements where they can be told apart. */
function paddedBoxes(height, width, { top, right, bottom, left }) {
  const [across, down] = [left + width + right, top + height + bottom];
  const rules = (length, line) => Array.from({ length }, (_, index) => line(index)).join("");
  const ruling = () =>
    rules(across, (x) => `M${x - left} ${-top}v${down}`) + rules(down, (y) => `M${-left} ${y - top}h${across}`);
  return [
    box("border", -left, -top, across, down),
    box("content", 0, 0, width, height),
    Math.max(across, down) <= MAX_RULES && svg("path", { class: "rules", d: ruling() }),
  ];
}

function figure(viewBox, shapes, caption) {
  const drawing = svg("svg", { viewBox: viewBox.join(" "), role: "img", "aria-label": caption }, shapes);
  return html("figure", {}, drawing, html("small", {}, caption));
}

const toNumbers = (record) => Object.fromEntries(Object.entries(record).map(([key, value]) => [key, Number(value)]));

function drawReach(request, reply) {
  const padding = toNumbers(reply);
  const { size, processed_elements: step, accessed_elements: read = step, ...rest } = toNumbers(request);
  const skipped = request.border_mode === "undefined" ? (rest.border_size ?? 0) : 0;
  const steps = Math.max(0, Math.ceil((size - 2 * skipped) / step));
  const shown = Math.min(steps, MAX_STEPS);
  // A long row is drawn from the first of its last few steps, since the answer lies at its end.
  const hidden = (steps - shown) * step;
  const width = size - hidden;
  const left = hidden ? 0 : padding.left;
  const starts = Array.from({ length: shown }, (_, index) => skipped + (rest.access_offset ?? 0) + index * step);
  const first = Math.min(-left, ...starts);
  const span = Math.max(1, width + padding.right - first);
  const unit = Math.max(1, span / 48);
  const rows = Math.round(ROWS_DRAWN * unit);
  const readsTop = rows + padding.bottom + unit / 2;
  const reads = starts.map((start, index) => box("read", start, readsTop + 0.7 * unit * index, read, 0.45 * unit));
  const caption =
    `A row takes ${steps} step${steps === 1 ? "" : "s"} of ${step}, each reading ${read} elements.` +
    (hidden ? ` The first ${hidden} elements are not drawn.` : "");
  const viewBox = [first, -padding.top, span, padding.top + readsTop + 0.7 * unit * shown];
  return figure(viewBox, [...paddedBoxes(rows, width, { ...padding, left }), ...reads], caption);
}

function showReach({ request, reply }) {
  const sides = ["top", "right", "bottom", "left"];
  byId("reach-summary").textContent = sides.map((side) => `${side} ${reply[side]}`).join(", ");
  byId("reach-drawing").replaceChildren(drawReach(request, reply));
}

function showConvolution({ request, reply }) {
  byId("conv-summary").textContent = `paddings ${toJson(reply.paddings)}, output ${shapeText(reply.output_shape)}`;
  const [height, width] = [1, 1, ...request.shape].slice(-2).map(Number);
  const [top, bottom, left, right] = [[0, 0], [0, 0], ...reply.paddings].slice(-2).flat().map(Number);
  const viewBox = [-left, -top, left + width + right, top + height + bottom];
  const caption = request.shape.length > 2 ? "The last two axes, with their padding." : "The input with its padding.";
  const boxes = paddedBoxes(height, width, { top, right, bottom, left });
  byId("conv-drawing").replaceChildren(figure(viewBox, boxes, caption));
}

function readPerAxis(text, name) {
  const numbers = readNumbers(text.replace(/[x×]/gi, " "), name);
  return numbers.length === 1 && name !== "shape" ? numbers[0] : numbers;
}

function calculator(form, path, read, show) {
  const fetchAnswer = async (signal) => {
    const request = readForm(form, read);
    return { request, reply: await ask(path, request, signal) };
  };
  return livePanel(form, fetchAnswer, show);
}

export const refreshReach = calculator(byId("reach-form"), "v1/padding-calculator", readNumber, showReach);
export const refreshConv = calculator(byId("conv-form"), "v1/padding-calculator/conv", readPerAxis, showConvolution);
