// Amounts that are pasted in one dialect, written in all the others.

import { compareDialects, DIALECTS, planAmounts, showDialects, transposed } from "./dialects.js";
import { byId, facts, shapeText } from "./dom.js";
import { FieldError } from "./errors.js";
import { readLengths, readList, readWhole } from "./fields.js";
import { readFields } from "./forms.js";
import { livePanel } from "./panel.js";

const ROW = /[([{][^()[\]{}]*[)\]}]/g;

const form = byId("translator-form");

/** A call is refused, since its name settles neither order nor mode: `F.pad` is PyTorch's, and torchvision's too. */
function readAmounts(typed, dialect) {
  const written = typed.replace(/^\s*(pads?|paddings?|pad_width|padding_config)\s*[=:]/i, "");
  const rows = written.match(ROW) ?? [];
  if (/[a-z]/i.test(written) || (rows.length && /[^\s,;()[\]{}]/.test(written.replace(ROW, "")))) {
    throw new FieldError("give the amounts alone, such as (1, 2, 3, 4), and choose their dialect and mode", "paddings");
  }
  const read = (part) => readList(part, "paddings", readWhole);
  if (rows.length > 1) return rows.map(read);
  const [amounts, { perAxis }] = [read(written), DIALECTS[dialect]];
  if (!perAxis || amounts.length % perAxis) return amounts;
  return Array.from({ length: amounts.length / perAxis }, (_, row) =>
    amounts.slice(row * perAxis, (row + 1) * perAxis),
  );
}

/** The channels follow the batch axis, which a tensor of three axes is taken to lack. */
function axesInOrder(rank, move) {
  const axes = Array.from({ length: rank }, (_, axis) => axis);
  if (move && rank < 3) throw new FieldError("a shape with channels has at least 3 axes", "move");
  const channels = rank > 3 ? 1 : 0;
  if (move === "last") axes.push(...axes.splice(channels, 1));
  if (move === "first") axes.splice(channels, 0, axes.pop());
  return axes;
}

async function fetchAnswer(signal) {
  const { dialect, mode, dtype, move, ...fields } = readFields(form);
  const paddings = readAmounts(fields.paddings, dialect);
  const shape = readLengths(fields.shape, "shape");
  const plan = await planAmounts(shape, { paddings, dialect, mode }, signal).catch((error) => {
    const [, layout] = error.message.match(/do not suit.*takes (.*)/) ?? [];
    if (layout)
      throw new FieldError(`the shape has rank ${shape.length}, and ${dialect} takes ${layout}`, "paddings shape");
    throw error.status === 413 ? new FieldError(error.message, "paddings shape") : error;
  });
  const interior = dialect === "xla" ? paddings.map((amounts) => amounts[2]) : undefined;
  const axes = axesInOrder(shape.length, move);
  const pad = transposed({ dtype, shape, mode, interior, pairs: plan.paddings }, axes);
  const output = axes.map((axis) => plan.tensor.shape[axis]);
  return { pad, output, dialects: await compareDialects(() => pad, signal) };
}

function show({ pad, output, dialects }) {
  byId("translator-summary").textContent = `${shapeText(pad.shape)} → ${shapeText(output)}`;
  const perAxis = pad.pairs.map(([before, after], axis) => [`axis ${axis}`, `${before} before, ${after} after`]);
  byId("translator-axes").replaceChildren(...facts(perAxis));
  showDialects(byId("translations"), dialects);
}

form.elements.dialect.append(...Object.keys(DIALECTS).map((name) => new Option(name, name, false, name === "torch")));

export const refreshTranslator = livePanel(form, fetchAnswer, show);
