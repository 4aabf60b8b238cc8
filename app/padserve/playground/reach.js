// The padding calculator: how far a vectorised kernel reaches past a row's end.

import { ask } from "./api.js";
import { byId, counted, html } from "./dom.js";
import { box, edgesOf, figure, paddedBoxes, shortenedAxis } from "./drawing.js";
import { optional, readWhole } from "./fields.js";
import { readFields } from "./forms.js";
import { livePanel } from "./panel.js";

const SIDES = ["top", "right", "bottom", "left"];
const ROWS_DRAWN = 3n;
const MAX_STEPS = 4;
const READ_PITCH = 0.8;

const form = byId("reach-form");

async function fetchAnswer(signal) {
  const fields = readFields(form);
  const request = {
    size: readWhole(fields.size, "size"),
    processed_elements: readWhole(fields.processed_elements, "processed_elements"),
    accessed_elements: optional(readWhole, fields, "accessed_elements"),
    access_offset: optional(readWhole, fields, "access_offset"),
    border_size: optional(readWhole, fields, "border_size"),
    border_mode: fields.border_mode,
    option: fields.option || undefined,
  };
  return { request, reply: await ask("v1/padding-calculator", request, signal) };
}

const whole = (number, fallback = 0n) => BigInt(String(number ?? fallback));

/** The drawing, and how many elements before the padding the first read begins. */
function draw(request, reply) {
  const [top, right, bottom, left] = SIDES.map((side) => whole(reply[side]));
  const [size, step] = [whole(request.size), whole(request.processed_elements)];
  const read = whole(request.accessed_elements, step);
  const skipped = request.border_mode === "undefined" ? whole(request.border_size) : 0n;
  const steps = size > 2n * skipped ? (size - 2n * skipped + step - 1n) / step : 0n;
  const isLong = steps > MAX_STEPS;
  const drawn = isLong ? [0n, steps - 1n] : Array.from({ length: Number(steps) }, (_, index) => BigInt(index));
  const reads = drawn
    .map((index) => skipped + whole(request.access_offset) + index * step)
    .map((at) => [at, at + read]);
  const [columns, rows] = [edgesOf(left, size, right), edgesOf(top, ROWS_DRAWN, bottom)];
  const [across, down] = [shortenedAxis([...columns, ...reads.flat()], 16), shortenedAxis(rows, 4)];
  const bars = reads.map(([start, end], index) => {
    const y = down.length + READ_PITCH * (index + 0.5);
    return box("read", across.at(start), y, across.at(end), y + READ_PITCH / 2);
  });
  const caption =
    `A row of ${size} takes ${counted(steps, "step")} of ${step}, each reading ${counted(read, "element")}.` +
    (isLong ? " The first and the last are drawn." : "");
  const shapes = [...paddedBoxes(across, columns, down, rows), ...bars];
  const drawing = figure(shapes, across.length, down.length + READ_PITCH * bars.length, { left, right }, caption);
  return { drawing, overrun: steps ? -left - reads[0][0] : 0n };
}

function show({ request, reply }) {
  byId("reach-summary").textContent = SIDES.map((side) => `${side} ${reply[side]}`).join(", ");
  const { drawing, overrun } = draw(request, reply);
  const warning = `The first read leaves the buffer on the left, by ${counted(overrun, "element")}.`;
  byId("reach-drawing").replaceChildren(drawing);
  if (overrun > 0) byId("reach-summary").append(" ", html("small", { class: "warning" }, warning));
}

export const refreshReach = livePanel(form, fetchAnswer, show);
