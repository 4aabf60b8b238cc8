// Listing the pad operators of a TFLite or ONNX file.

import { post, readJson } from "./api.js";
import { byId, html, shapeText } from "./dom.js";
import { toJson } from "./numbers.js";
import { livePanel } from "./panel.js";

const form = byId("model-form");
const invitation = byId("model-summary").textContent;

async function fetchAnswer(signal) {
  const [file] = form.elements.model.files;
  return file && { name: file.name, ...(await readJson(await post("v1/inspect", file, signal))) };
}

const describe = (tensor) => `${tensor?.dtype ?? "any type"}, ${tensor?.shape ? shapeText(tensor.shape) : "any shape"}`;

function listItem({ op, name, input, output, layer, runtime_inputs: late }) {
  return html(
    "li",
    {},
    html("p", {}, html("strong", {}, op), " ", name),
    html("small", {}, `${describe(input)} → ${describe(output)}`),
    late.length > 0 && html("small", {}, `Known only when the model runs: ${late.join(", ")}`),
    html("pre", {}, toJson(layer)),
  );
}

function show(model) {
  const operators = model?.operators ?? [];
  const count = `${operators.length || "no"} pad operator${operators.length === 1 ? "" : "s"}`;
  byId("model-summary").textContent = model ? `${model.name} (${model.format}) has ${count}.` : invitation;
  byId("operators").replaceChildren(...operators.map(listItem));
}

export const refreshModel = livePanel(form, fetchAnswer, show);
