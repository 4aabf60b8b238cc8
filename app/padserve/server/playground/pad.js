// The main panel: sends the form to the server and shows all that follows from the reply.

import { ask, post, postJson, readJson } from "./api.js";
import { compareDialects, showDialects } from "./dialects.js";
import { byId, html } from "./dom.js";
import { FieldError } from "./errors.js";
import { livePanel } from "./panel.js";
import { fitsCanvas, PIXEL_ARRAYS } from "./picture.js";
import { jsonBody, rawPath, readRequest } from "./request.js";
import { showResult } from "./result.js";
import { showSnippets } from "./snippets.js";

const MAX_CELLS = 10_000;
const MODE_HINTS = {
  constant: "Fills with the value. For a picture, that may be a colour: 255, 128, 0 or #ff8000.",
  edge: "Repeats the edge: 1 1 | 1 2 3 | 3 3",
  reflect: "Mirrors about the edge: 3 2 | 1 2 3 | 2 1",
  symmetric: "Mirrors, edge included: 2 1 | 1 2 3 | 3 2",
  wrap: "Goes on from the other side: 2 3 | 1 2 3 | 1 2",
};

const form = byId("pad-form");

/** Planning first spares the browser an output that it cannot draw. */
async function checkDrawable({ dtype, shape, layer, pixels }, signal) {
  const sizeField = layer.fit ? "fit" : "paddings";
  const plan = await ask("v1/plan", { tensor: { dtype, shape }, ...layer }, signal).catch((error) => {
    if (error.status === 413) error.field ??= sizeField;
    throw error;
  });
  const [height, width] = plan.tensor.shape;
  if (!(pixels ? fitsCanvas(height, width) : height * width <= MAX_CELLS)) {
    throw new FieldError(`the output would be ${height} × ${width}, too large for this page to draw`, sizeField);
  }
}

async function padMatrix(request, signal) {
  const response = await postJson("v1/pad", jsonBody(request), signal);
  return { ...(await readJson(response)), headers: response.headers };
}

async function padPicture(request, signal) {
  const response = await post(rawPath(request), request.pixels, signal);
  const header = (name) => response.headers.get(`padserve-${name}`);
  const [shape, amounts] = ["shape", "paddings"].map((name) => header(name).split(",").map(Number));
  const dtype = header("dtype");
  return {
    tensor: { dtype, shape, data: new PIXEL_ARRAYS[dtype](await response.arrayBuffer()) },
    paddings: shape.map((_, axis) => amounts.slice(2 * axis, 2 * axis + 2)),
    backend: header("backend"),
    headers: response.headers,
  };
}

async function fetchAnswer(signal) {
  const request = await readRequest(form);
  await checkDrawable(request, signal);
  const start = performance.now();
  const reply = await (request.pixels ? padPicture : padMatrix)(request, signal);
  const roundTrip = performance.now() - start;
  return { request, reply, roundTrip, dialects: await compareDialects(request, reply.paddings, signal) };
}

function show({ request, reply, roundTrip, dialects }) {
  showResult(request.shape, reply, roundTrip);
  showDialects(dialects);
  showSnippets(request);
}

function arrangeForm() {
  const { source, mode, value } = form.elements;
  for (const part of form.querySelectorAll("[data-when]")) {
    const [name, wanted] = part.dataset.when.split("=");
    part.hidden = form.elements[name].value !== wanted;
  }
  // A new default replaces only what the user has not edited.
  for (const input of form.querySelectorAll("[data-picture]")) input.defaultValue = input.dataset[source.value];
  value.disabled = mode.value !== "constant";
  byId("mode-hint").textContent = MODE_HINTS[mode.value];
}

form.elements.picture_dtype.append(...Object.keys(PIXEL_ARRAYS).map((dtype) => html("option", {}, dtype)));
form.addEventListener("input", arrangeForm);
arrangeForm();

export const refreshPad = livePanel(form, fetchAnswer, show);
