// Carrying one of a model's pad operators into the other panels.

import { DIALECTS } from "./dialects.js";
import { byId, quoted } from "./dom.js";
import { setFields } from "./forms.js";
import { notify } from "./notice.js";
import { elementText, toJson } from "./numbers.js";

/** These stand in for what the file leaves open. */
const [SOME_RANK, SOME_LENGTH] = [4, 64];

/** A pair for each axis of the input. */
function pairsOf({ input, layer: { dialect, paddings, axes } }) {
  if (dialect !== "onnx") return paddings;
  const count = paddings.length / 2;
  const least = axes && Math.max(SOME_RANK, ...axes.map((axis) => (axis < 0 ? -axis : axis + 1)));
  const pairs = Array.from({ length: input?.shape?.length ?? least ?? count }, () => [0, 0]);
  for (let index = 0; index < count; index++) {
    pairs.splice(axes?.[index] ?? index, 1, [paddings[index], paddings[count + index]]);
  }
  return pairs;
}

function open(id, dtype, fields) {
  const form = byId(`${id}-form`);
  const isOffered = [...form.elements.dtype.options].some(({ value }) => value === dtype);
  setFields(form, { ...fields, dtype: isOffered ? dtype : "float32" });
  // As a link does, this moves the keyboard's place too.
  location.hash = id;
}

/** The matrix has two axes, so it gets the last two that the operator pads. */
export function tryOnMatrix(operator) {
  const { name, input, output, layer } = operator;
  const pairs = pairsOf(operator);
  const padded = [...pairs.keys()].filter((axis) => pairs[axis].some(Number));
  const axes = pairs.length === 2 ? [0, 1] : padded.slice(-2);
  const [top, bottom, left, right] = [[0, 0], [0, 0], ...axes.map((axis) => pairs[axis])].slice(-2).flat();
  const quantization = output?.quantization ?? input?.quantization;
  const quantized = typeof quantization?.scale === "number";
  open("pad", input?.dtype, {
    ...{ source: "matrix", sizing: "paddings", top, bottom, left, right, mode: layer.mode },
    ...{ value: elementText(layer.pad_value ?? "", input?.dtype), value_kind: "stored", quantized },
    ...(quantized && { scale: elementText(quantization.scale, "float32"), zero_point: quantization.zero_point ?? 0 }),
  });
  const roles = [
    "it pads no axis",
    `its axis ${axes[0]} is the columns`,
    `its axes ${axes.join(" and ")} are the rows and columns`,
  ];
  const rest = padded.length > 2 ? " It pads other axes too, which Translate shows." : "";
  notify(`${quoted(name)} on this matrix: ${roles[axes.length]}.${rest}`);
}

export function translate(operator) {
  const { input, layer } = operator;
  const pairs = pairsOf(operator);
  const standIn = (pair, axis) => (pair.some(Number) || axis ? SOME_LENGTH + Math.abs(pair[0]) + Math.abs(pair[1]) : 1);
  const shape = pairs.map((pair, axis) => input?.shape?.[axis] ?? standIn(pair, axis));
  const paddings = DIALECTS[layer.dialect].arrange({ pairs });
  open("translator", input?.dtype, {
    dialect: layer.dialect,
    paddings: toJson(paddings),
    shape: shape.join(", "),
    mode: layer.mode,
    move: "",
  });
  notify(
    input?.shape?.every(Number.isInteger) ? "" : "The file leaves some lengths open, so the shape here has stand-ins.",
  );
}
