// The convolution calculator. A shape may come with its channels and its batch, which are not convolved.

import { ask } from "./api.js";
import { byId, shapeText } from "./dom.js";
import { edgesOf, figure, paddedBoxes, shortenedAxis } from "./drawing.js";
import { FieldError } from "./errors.js";
import { optional, readLengths } from "./fields.js";
import { readFields } from "./forms.js";
import { toJson } from "./numbers.js";
import { livePanel } from "./panel.js";

/** The slice of a shape that each layout convolves. */
const LAYOUTS = { spatial: [0], HWC: [0, -1], CHW: [1], NHWC: [1, -1], NCHW: [2] };
const FEW_CHANNELS = 4;

const form = byId("conv-form");

/** Channels give themselves away by being few, or by standing beside a square. */
function guessLayout(shape, kernel) {
  if (shape.length < 3 || kernel.length === shape.length) return "spatial";
  const [last, first] = shape.length === 3 ? ["HWC", "CHW"] : ["NHWC", "NCHW"];
  const [outer, middle, inner] = [shape.at(shape.length === 3 ? 0 : 1), shape.at(-2), shape.at(-1)].map(Number);
  if (inner <= FEW_CHANNELS !== outer <= FEW_CHANNELS) return inner <= FEW_CHANNELS ? last : first;
  if ((outer === middle) !== (middle === inner)) return outer === middle ? last : first;
  const fixes = {
    "The last": { layout: last },
    [shape.length === 3 ? "The first" : "The second"]: { layout: first },
    None: { layout: "spatial" },
  };
  throw new FieldError(`which axis of ${shapeText(shape)} holds the channels?`, "layout", { fixes });
}

async function fetchAnswer(signal) {
  const fields = readFields(form);
  const [whole, kernel] = ["shape", "kernel"].map((name) => readLengths(fields[name], name));
  const layout = fields.layout || guessLayout(whole, kernel);
  const shape = whole.slice(...LAYOUTS[layout]);
  if (!shape.length) throw new FieldError(`${shapeText(whole)} has too few axes for ${layout}`, "layout");
  const perAxis = (name) => {
    const lengths = optional(readLengths, fields, name);
    return lengths?.length === 1 ? lengths[0] : lengths;
  };
  const request = { shape, kernel: perAxis("kernel"), stride: perAxis("stride"), dilation: perAxis("dilation") };
  return {
    shape,
    layout,
    reply: await ask("v1/padding-calculator/conv", { ...request, scheme: fields.scheme }, signal),
  };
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
