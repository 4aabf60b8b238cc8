// Carrying one of a model's pad operators, or its letterbox, into the other panels.

import { DIALECTS } from "./dialects.js";
import { byId, quoted } from "./dom.js";
import { setFields } from "./forms.js";
import { noteOrigin } from "./notice.js";
import { elementText, toJson } from "./numbers.js";

/** These stand in for what the file leaves open. */
const [SOME_RANK, SOME_LENGTH] = [4, 64];
/** What a crop leaves of the sample. */
const [SAMPLE_ROWS, SAMPLE_COLUMNS] = [3, 4];
/** With no amount past this, the output has fewer cells than the page takes. */
const LONGEST_AMOUNT = 400;
const SHOWN_CELLS = 1_000_000;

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

/** As a link does, this moves the keyboard's place too. */
function goTo(id) {
  location.hash = id;
  byId(id).scrollIntoView(); // The address may have named it already.
}

function open(id, dtype, fields, note) {
  const form = byId(`${id}-form`);
  const isOffered = [...form.elements.dtype.options].some(({ value }) => value && value === dtype);
  setFields(form, { ...fields, dtype: isOffered ? dtype : "float32" });
  noteOrigin(form, note);
  goTo(id);
}

/** Its numbers fit every type. */
function sampleMatrix(rows, columns, isBool) {
  const cell = (row, column) => (isBool ? (row + column + 1) % 2 : ((row * columns + column) % 99) + 1);
  const line = (_, row) => Array.from({ length: columns }, (_, column) => cell(row, column)).join(" ");
  return Array.from({ length: rows }, line).join("\n");
}

function isSample({ value, defaultValue }) {
  const lines = value.split("\n");
  const [rows, columns] = [Math.max(lines.length, SAMPLE_ROWS), Math.max(lines[0].split(" ").length, SAMPLE_COLUMNS)];
  const isMade = (isBool) => value === sampleMatrix(rows, columns, isBool);
  return !value.trim() || value === defaultValue || isMade(false) || isMade(true);
}

/** A matrix that the user typed stays. A sample gives way to one that suits the type and outlasts the crop. */
function suitedMatrix(dtype, [top, bottom, left, right]) {
  const { matrix } = byId("pad-form").elements;
  if (!isSample(matrix)) return matrix.value;
  const cropped = (before, after) => Math.max(-before, 0) + Math.max(-after, 0);
  return sampleMatrix(SAMPLE_ROWS + cropped(top, bottom), SAMPLE_COLUMNS + cropped(left, right), dtype === "bool");
}

/** The amounts, shortened where the page could not hold the sample or its output. */
function shownAmounts(amounts) {
  const [top, bottom, left, right] = amounts.map(Math.abs);
  if ((SAMPLE_ROWS + top + bottom) * (SAMPLE_COLUMNS + left + right) <= SHOWN_CELLS) return amounts;
  return amounts.map((amount) => Math.max(-LONGEST_AMOUNT, Math.min(amount, LONGEST_AMOUNT)));
}

/** The matrix has two axes, so it gets the last two that the operator pads. */
export function tryOnMatrix(operator) {
  const { name, input, output, layer } = operator;
  const pairs = pairsOf(operator);
  const padded = [...pairs.keys()].filter((axis) => pairs[axis].some(Number));
  const axes = pairs.length === 2 ? [0, 1] : padded.slice(-2);
  const asked = [[0, 0], [0, 0], ...axes.map((axis) => pairs[axis])].slice(-2).flat();
  const amounts = shownAmounts(asked);
  const [top, bottom, left, right] = amounts;
  const quantization = output?.quantization ?? input?.quantization;
  const quantized = typeof quantization?.scale === "number";
  const roles = [
    "it pads no axis",
    `its axis ${axes[0]} is the columns`,
    `its axes ${axes.join(" and ")} are the rows and columns`,
  ];
  const note = [
    `${quoted(name)} on this matrix: ${roles[axes.length]}.`,
    padded.length > 2 && "It pads other axes too, which Translate shows.",
    amounts !== asked && `Its amounts are cut to ${LONGEST_AMOUNT} here; Translate has them whole.`,
  ];
  setFields(byId("pad-form"), { source: "matrix" });
  const fields = {
    ...{ matrix: suitedMatrix(input?.dtype, amounts), sizing: "paddings", top, bottom, left, right, mode: layer.mode },
    ...{ value: elementText(layer.pad_value ?? "", input?.dtype), value_kind: "stored", quantized },
    ...(quantized && { scale: elementText(quantization.scale, "float32"), zero_point: quantization.zero_point ?? 0 }),
  };
  open("pad", input?.dtype, fields, note.filter(Boolean).join(" "));
}

export function translate(operator) {
  const { input, layer } = operator;
  const pairs = pairsOf(operator);
  const standIn = (pair, axis) => (pair.some(Number) || axis ? SOME_LENGTH + Math.abs(pair[0]) + Math.abs(pair[1]) : 1);
  const shape = pairs.map((pair, axis) => input?.shape?.[axis] ?? standIn(pair, axis));
  const paddings = DIALECTS[layer.dialect].arrange({ pairs });
  const fields = { dialect: layer.dialect, paddings: toJson(paddings), shape: shape.join(", "), mode: layer.mode };
  const isWhole = input?.shape?.every(Number.isInteger);
  const note = isWhole ? "" : "The file leaves some lengths open, so the shape here has stand-ins.";
  open("translator", input?.dtype, { ...fields, move: "" }, note);
}

/** The letterbox that a model was trained with. Each field that it leaves out goes back to its default. */
export function useLetterbox(name, letterbox) {
  const form = byId("pad-form");
  const text = (field) => [letterbox[field] ?? ""].flat().join(", ");
  const [height, width = height] = [letterbox.size].flat();
  const { resize = "contain", align = "center", interpolation = "linear", layout = "hwc", dtype = "uint8" } = letterbox;
  const typed = ["short_side", "long_side", "scaled", "multiple", "mean", "std", "real_pad_value"];
  setFields(form, {
    ...{ source: "picture", sizing: "letterbox", height, width, letterbox_dtype: dtype, quantized: false },
    ...Object.fromEntries(typed.map((field) => [field, text(field)])),
    ...{ resize, align, interpolation, layout, colour: text("pad_value"), bgr: false },
    ...{ upscale: letterbox.upscale ?? true, antialias: Boolean(letterbox.antialias) },
    on_white: letterbox.background !== undefined,
  });
  noteOrigin(form, `The letterbox is that of ${quoted(name)}.`);
  goTo("pad");
}
