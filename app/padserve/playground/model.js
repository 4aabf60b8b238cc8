// Listing the pad operators of a TFLite or ONNX file, or the letterbox of a preprocessor_config.json.

import { jsonOf, post } from "./api.js";
import { button, byId, counted, html, shapeText } from "./dom.js";
import { chosenFile } from "./files.js";
import { elementText, toJson } from "./numbers.js";
import { livePanel } from "./panel.js";
import { copyButton } from "./takeaway.js";
import { translate, tryOnMatrix, useLetterbox } from "./trial.js";

const form = byId("model-form");
const invitation = byId("model-summary").textContent;

async function fetchAnswer(signal) {
  const file = await chosenFile(form.elements.model);
  if (!file) return null;
  const reply = await post("v1/inspect", file, signal).catch((error) => {
    if (error.status) error.field = "model";
    throw error;
  });
  return { file, name: file.name, ...jsonOf(reply) };
}

const describe = (tensor) => `${tensor?.dtype ?? "any type"}, ${tensor?.shape ? shapeText(tensor.shape) : "any shape"}`;

const describeQuantization = ({ scale, zero_point = 0 }) =>
  Array.isArray(scale)
    ? "; a scale for each channel"
    : `; scale ${elementText(scale, "float32")}, zero point ${zero_point}`;

function listItem(operator, index) {
  const { op, name, input, output, layer, runtime_inputs: late } = operator;
  const hasAmounts = !late.includes("paddings") && !late.includes("axes");
  const id = `operator-${index + 1}`;
  const leaveFor = (carry) => () => {
    history.replaceState(null, "", `#${id}`); // Back returns here.
    carry(operator);
  };
  const actions = [
    hasAmounts && button("Try", leaveFor(tryOnMatrix), { "aria-label": `Try ${name}` }),
    hasAmounts && button("Translate", leaveFor(translate), { "aria-label": `Translate ${name}` }),
    copyButton(name, () => toJson(layer)),
  ];
  const title = html("p", {}, html("strong", {}, op), " ", name);
  return html(
    "li",
    { id, tabindex: -1 },
    html("div", { class: "caption" }, title, html("div", { class: "buttons" }, actions)),
    html(
      "small",
      {},
      `${describe(input)} → ${describe(output)}`,
      input?.quantization && describeQuantization(input.quantization),
    ),
    late.length > 0 && html("small", { class: "warning" }, `Known only when the model runs: ${late.join(", ")}`),
    html("pre", {}, toJson(layer)),
  );
}

let lastUsed;

/** It fills the form once for each file, and later only at the button. */
function showLetterbox({ file, name, letterbox }) {
  const use = () => useLetterbox(name, letterbox);
  const actions = [button("Try", use, { "aria-label": `Try ${name}` }), copyButton(name, () => toJson(letterbox))];
  const item = html("li", {}, html("div", { class: "buttons" }, actions), html("pre", {}, toJson(letterbox)));
  byId("model-summary").textContent = `${name} gives this letterbox.`;
  byId("operators").replaceChildren(item);
  if (file !== lastUsed) use();
  lastUsed = file;
}

function show(model) {
  if (model?.letterbox) return showLetterbox(model);
  const operators = model?.operators ?? [];
  const count = counted(operators.length || "no", "pad operator");
  byId("model-summary").textContent = model ? `${model.name} (${model.format}) has ${count}.` : invitation;
  byId("operators").replaceChildren(...operators.map(listItem));
}

export const refreshModel = livePanel(form, fetchAnswer, show);
