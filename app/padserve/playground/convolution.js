// The convolution calculator. A shape may come with its channels and its batch, which are not convolved.

import { ask } from "./api.js";
import { byId, shapeText } from "./dom.js";
import { edgesOf, figure, paddedBoxes, shortenedAxis } from "./drawing.js";
import { FieldError } from "./errors.js";
import { optional, readLengths } from "./fields.js";
import { readFields } from "./forms.js";
import { toJson } from "./numbers.js";
import { livePanel } from "./panel.js";

const form = byId("conv-form");

const LAYOUTS = [...form.elements.layout.options].map(({ value }) => value).filter((name) => name.includes("C"));

/** A layout has a letter for each axis. The lengths cannot tell which holds the channels, so the user is asked. */
function readLayout(chosen, shape) {
  if (chosen === "spatial" || (!chosen && shape.length < 3)) return "spatial";
  if (chosen.length === shape.length) return chosen;
  const suited = LAYOUTS.filter((layout) => layout.length === shape.length).map((layout) => [layout, { layout }]);
  const fixes = { ...Object.fromEntries(suited), None: { layout: "spatial" } };
  const mismatch = chosen && `${chosen} has ${chosen.length} axes, and the shape has ${shape.length}. `;
  throw new FieldError(`${mismatch}Which axis of ${shapeText(shape)} holds the channels?`, "layout", { fixes });
}

async function fetchAnswer(signal) {
  const fields = readFields(form);
  const whole = readLengths(fields.shape, "shape");
  const layout = readLayout(fields.layout, whole);
  const shape = whole.filter((_, axis) => layout === "spatial" || "DHW".includes(layout[axis]));
  const perAxis = (name) => {
    const lengths = optional(readLengths, fields, name);
    return lengths?.length === 1 ? lengths[0] : lengths;
  };
  const request = { shape, kernel: perAxis("kernel"), stride: perAxis("stride"), dilation: perAxis("dilation") };
  const reply = await ask("v1/padding-calculator/conv", { ...request, scheme: fields.scheme }, signal);
  return { shape, layout, reply };
}

function draw({ shape, layout, reply }) {
  const [height, width] = [1, ...shape].slice(-2).map(String).map(BigInt);
  const [top, bottom, left, right] = [[0, 0], ...reply.paddings].slice(-2).flat().map(BigInt);
  const [columns, rows] = [edgesOf(left, width, right), edgesOf(top, height, bottom)];
  const [across, down] = [shortenedAxis(columns, 16), shortenedAxis(rows, 12)];
  const caption =
    (layout === "spatial"
      ? `The input of ${shapeText(shape)}`
      : `Read as ${layout}, so only ${shapeText(shape)} is convolved`) +
    (shape.length > 2 ? ", of which the last two axes are drawn." : ".");
  const sides = shape.length > 1 ? { top, right, bottom, left } : { left, right };
  return figure(paddedBoxes(across, columns, down, rows), across.length, down.length, sides, caption);
}

function show(answer) {
  const { paddings, output_shape: output } = answer.reply;
  byId("conv-summary").textContent = `paddings ${toJson(paddings)}, output ${shapeText(output)}`;
  byId("conv-drawing").replaceChildren(draw(answer));
}

export const refreshConvolution = livePanel(form, fetchAnswer, show);
