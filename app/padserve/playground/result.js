// Showing a padded tensor with its border marked, the ways to keep it, and how long it took.

import { fromList, toNpy } from "./arrays.js";
import { byId, facts, html, shapeText } from "./dom.js";
import { stemOf } from "./files.js";
import { drawGrid, realText, toTable } from "./grid.js";
import { channelRanges, isClipped } from "./levels.js";
import { elementText, isKept } from "./numbers.js";
import { toCanvas } from "./picture.js";
import { toPng } from "./running.js";
import { copyButton, saveButton } from "./takeaway.js";

const SMALL_PICTURE = 200;

/** For each axis, the range of the output that the input fills. */
function contentRanges({ shown, paddings }) {
  return paddings.map(([before, after], axis) => {
    const clamp = (index) => Math.min(Math.max(index, 0), shown.shape[axis]);
    return { start: clamp(before), end: clamp(shown.shape[axis] - after) };
  });
}

function framePicture(canvas, [rows, columns]) {
  const { height, width } = canvas;
  canvas.classList.toggle("enlarged", Math.max(height, width) < SMALL_PICTURE);
  const outline = html("div", { class: "content" });
  const insets = [rows.start / height, 1 - columns.end / width, 1 - rows.end / height, columns.start / width];
  outline.style.inset = insets.map((share) => `${100 * share}%`).join(" ");
  return html("div", { class: "picture", style: `--aspect: ${width / height}` }, canvas, outline);
}

/** The name of the output's files, less the extension. */
export const outputStem = ({ picture, letterbox }) =>
  picture ? `${stemOf(picture.file.name)}-${letterbox ? "letterboxed" : "padded"}` : "padded";

/** The drawing, and the buttons that go with it. */
function present(request, outcome) {
  const { tensor, shown } = outcome;
  const stem = outputStem(request);
  if (!shown.data.length) return [html("small", {}, "The output has no elements.")];
  const saveNpy = saveButton("Save .npy", `${stem}.npy`, () => toNpy(request.rows ? fromList(tensor) : tensor));
  if (request.rows) {
    return [drawGrid(shown, contentRanges(outcome)), copyButton("cells", () => toTable(tensor), "Copy cells"), saveNpy];
  }
  const savePng = saveButton("Save PNG", `${stem}.png`, () => toPng(shown));
  return [framePicture(toCanvas(shown), contentRanges(outcome)), savePng, saveNpy];
}

const minus = (name, amount) => (amount < 0 ? `${name} + ${-amount}` : `${name} − ${amount}`);

function remark({ picture, dtype, quantization, letterbox }, { stored, scale, paddings: [[top], [left]] }) {
  if (letterbox) {
    const [y, x] = scale.map((factor) => Number(factor.toPrecision(6)));
    const point = `((${minus("x", left)}) / ${x}, (${minus("y", top)}) / ${y})`;
    return `${letterbox.dtype ? "Drawn with mean and std undone. " : ""}A point (x, y) here is at ${point} in your picture.`;
  }
  if (!quantization) return picture && dtype !== "uint8" ? "The drawing and the PNG hold each number to 0 to 255." : "";
  const border =
    stored === undefined ? "" : ` The border stores ${stored}, which stands for ${realText(stored, quantization)}.`;
  return `Real value = ${quantization.scale} × (${minus("stored", quantization.zero_point ?? 0)}).${border}`;
}

/** The drawing undoes a mean and a std, and holds every number to a level, so these say what the tensor holds. */
function showRanges({ picture, letterbox, dtype, quantization }, { tensor }) {
  const isOtherThanDrawn = picture && (dtype !== "uint8" || quantization) && tensor.data.length;
  const ranges = isOtherThanDrawn ? channelRanges(tensor, letterbox) : [];
  const text = (value) => (Number.isInteger(value) ? value : Number(value.toPrecision(4)));
  const entries = ranges.map(([name, least, most, hasNan]) => {
    const held = [least <= most && `${text(least)} to ${text(most)}`, hasNan && "NaN"];
    return [`${name} holds`, held.filter(Boolean).join(", and ")];
  });
  byId("ranges").replaceChildren(...facts(entries));
}

/** A sentence on the first typed number that the output shows otherwise. Empty if there is none. */
function rounding({ rows, dtype }, { tensor: { shape, data }, paddings: [[top], [left]] }) {
  if (!rows || !dtype.includes("float")) return "";
  for (let row = Math.max(-top, 0); row < Math.min(rows.length, shape[0] - top); row++) {
    for (let column = Math.max(-left, 0); column < Math.min(rows[0].length, shape[1] - left); column++) {
      const [typed, stored] = [rows[row][column], data[(row + top) * shape[1] + column + left]];
      if (!isKept(typed, stored, dtype)) return `${dtype} rounds ${typed} to ${elementText(stored, dtype)}.`;
    }
  }
  return "";
}

/** A wide border would otherwise be all that is in sight. */
function scrollToContent(stage) {
  const cell = stage.querySelector("td.content")?.getBoundingClientRect();
  const view = stage.getBoundingClientRect();
  if (!cell) return;
  if (cell.top < view.top || cell.bottom > view.bottom) stage.scrollTop += cell.top - view.top - view.height / 3;
  if (cell.left < view.left || cell.right > view.right) stage.scrollLeft += cell.left - view.left - view.width / 3;
}

function showTimings({ ranOn, reply }) {
  const stages = [...(reply.headers.get("server-timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g)];
  const entries = [
    ["backend", ranOn],
    ...stages.map(([, stage, milliseconds]) => [stage, `${milliseconds} ms`]),
    ["round trip", `${reply.milliseconds.toFixed(1)} ms`],
  ];
  byId("timings").replaceChildren(...facts(entries));
}

export function showResult(request, outcome) {
  const { inputShape, tensor } = outcome;
  const [drawing, ...buttons] = present(request, outcome);
  byId("summary").textContent = `${shapeText(inputShape)} → ${shapeText(tensor.shape)}, ${tensor.dtype}`;
  byId("result").replaceChildren(drawing);
  byId("keep").replaceChildren(...buttons);
  byId("remark").textContent = remark(request, outcome);
  byId("clipped").hidden = !(request.letterbox && isClipped(request));
  byId("rounded").textContent = rounding(request, outcome);
  byId("rounded").hidden = !byId("rounded").textContent;
  showRanges(request, outcome);
  showTimings(outcome);
  scrollToContent(byId("result"));
}
