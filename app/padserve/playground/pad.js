// The main panel: sends the form to the server and shows all that follows from the reply.

import { asUsualPicture, compareDialects, showDialects } from "./dialects.js";
import { byId } from "./dom.js";
import { setFields, showRelevantParts, swapFields } from "./forms.js";
import { livePanel } from "./panel.js";
import { readRequest } from "./request.js";
import { showResult } from "./result.js";
import { run } from "./running.js";
import { showSnippets } from "./snippets.js";
import { reword } from "./wording.js";

const MODE_HINTS = {
  constant: "Fills with the value. For a picture, that may be a colour: 255, 128, 0 or #ff8000.",
  edge: "Repeats the edge: 1 1 | 1 2 3 | 3 3",
  reflect: "Mirrors about the edge: 3 2 | 1 2 3 | 2 1",
  symmetric: "Mirrors, edge included: 2 1 | 1 2 3 | 3 2",
  wrap: "Goes on from the other side: 2 3 | 1 2 3 | 1 2",
};

const form = byId("pad-form");

/** Of a letterbox, it is the pad that follows the scaling. */
function padOf({ dtype, layer, letterbox }, { shown, paddings: pairs }) {
  const shape = shown.shape.map((length, axis) => length - pairs[axis][0] - pairs[axis][1]);
  const values = [layer?.channel_values ?? letterbox?.pad_value].flat();
  const hasColour = new Set(values.map(String)).size > 1 && pairs.flat().some((amount) => amount > 0);
  return { dtype, shape, pairs, mode: layer?.mode ?? "constant", hasColour };
}

async function fetchAnswer(signal) {
  const request = await readRequest(form);
  const outcome = await run(request, signal).catch((error) => Promise.reject(reword(error, request)));
  const pad = padOf(request, outcome);
  const dialects = await compareDialects((dialect) => (request.picture ? asUsualPicture(pad, dialect) : pad), signal);
  return { request, outcome, dialects };
}

function show({ request, outcome, dialects }) {
  byId("reading").textContent = request.reading ?? "";
  showResult(request, outcome);
  showDialects(byId("dialects"), dialects);
  showSnippets(request, outcome);
}

function arrangeForm() {
  const { source, sizing, mode, value, matrix, comma, quantized, letterbox_dtype, zero_point } = form.elements;
  if (source.value !== lastSource) {
    const chosen = source.value;
    swapFields(form, lastSource, chosen);
    source.value = lastSource = chosen;
  }
  // A rule for the sides takes the place of Resize, and only a letterbox has center_even.
  const { resize, align, short_side, long_side, scaled } = form.elements;
  if ([short_side, long_side, scaled].some((side) => side.value.trim())) resize.value = "contain";
  if (sizing.value !== "letterbox" && align.value === "center_even") align.value = "center";
  showRelevantParts(form);
  comma.closest("label").hidden = !comma.value && !/\d,\d|;/.test(matrix.value);
  // A new default replaces only what the user has not edited.
  for (const input of form.querySelectorAll("[data-picture]")) input.defaultValue = input.dataset[source.value];
  if (sizing.value === "letterbox" && letterbox_dtype.value === "int8") zero_point.defaultValue = -128;
  for (const side of ["height", "width"]) form.elements[side].placeholder = sizing.value === "fit" ? "as it is" : "";
  value.disabled = mode.value !== "constant";
  value.placeholder = quantized.checked ? "the zero point" : "0";
  byId("mode-hint").textContent = MODE_HINTS[mode.value];
}

/** Only integers are quantized, and only in constant mode does the zero point show. */
function suitQuantization() {
  const { quantized, dtype, letterbox_dtype: boxed, picture_dtype: pixels } = form.elements;
  if (!quantized.checked) return;
  const select = [dtype, boxed, pixels].find((each) => !each.closest("[hidden]"));
  setFields(form, { mode: "constant", ...(!select.value.includes("int") && { [select.name]: "uint8" }) });
}

export const refreshPad = livePanel(form, fetchAnswer, show);

/** A matrix and a picture each have their own set of the fields. */
let lastSource = form.elements.source.value;

form.addEventListener("input", arrangeForm);
form.elements.quantized.addEventListener("change", suitQuantization);
// What a comma meant in one paste says nothing of the next.
form.elements.matrix.addEventListener("paste", () => (form.elements.comma.value = ""));
arrangeForm();
