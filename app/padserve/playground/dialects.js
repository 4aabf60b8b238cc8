// One pad, `{dtype, shape, pairs, mode}`, as each framework writes it, with a warning from those that would refuse it.

import { ask } from "./api.js";
import { html } from "./dom.js";
import { toJson } from "./numbers.js";
import { OBJECTIONS, torchAxisCount } from "./runtimes.js";
import { copyButton } from "./takeaway.js";

const asPairs = { order: "outermost axis first", perAxis: 2, arrange: ({ pairs }) => pairs };

/** `perAxis` is the length of a row of amounts, where they come in rows. `pictures` is its users' usual layout. */
export const DIALECTS = {
  numpy: { ...asPairs, pictures: "HWC" },
  torch: {
    order: "last axis first",
    pictures: "NCHW",
    arrange: (pad) => pad.pairs.toReversed().slice(0, torchAxisCount(pad)).flat(),
    write: (amounts) => `(${amounts.join(", ")})`,
    modes: { edge: 'mode="replicate"', wrap: 'mode="circular"' },
  },
  onnx: {
    order: "all begins, then all ends",
    pictures: "NCHW",
    arrange: ({ pairs }) => [0, 1].flatMap((side) => pairs.map((pair) => pair[side])),
    modes: { wrap: "wrap needs opset 19" },
  },
  tflite: { ...asPairs, pictures: "NHWC" },
  armnn: { ...asPairs, pictures: "NHWC" },
  acl: { order: "innermost axis first", perAxis: 2, pictures: "NHWC", arrange: ({ pairs }) => pairs.toReversed() },
  xla: {
    order: "low, high, interior",
    perAxis: 3,
    pictures: "NHWC",
    arrange: ({ pairs, interior }) => pairs.map((pair, axis) => [...pair, interior?.[axis] ?? 0]),
  },
};

/** The pad with its axes in another order. A null in `axes` is a new axis of length 1. */
export function transposed(pad, axes) {
  const pick = (entries, missing) => entries && axes.map((axis) => entries[axis] ?? missing);
  return { ...pad, shape: pick(pad.shape, 1), pairs: pick(pad.pairs, [0, 0]), interior: pick(pad.interior, 0) };
}

/** A pad of a [height, width, channels] picture, in the layout that is usual for the dialect. */
export function asUsualPicture(pad, dialect) {
  const layout = DIALECTS[dialect].pictures;
  return {
    ...transposed(
      pad,
      [...layout].map((letter) => ({ H: 0, W: 1, C: 2 })[letter] ?? null),
    ),
    layout,
  };
}

/** No tensor is made, so the server's limit on an output does not matter. */
export const planAmounts = (shape, layer, signal) =>
  ask("v1/plan?any_size=true", { tensor: { dtype: "uint8", shape }, ...layer }, signal);

function objection(dialect, pad) {
  if (dialect !== "xla" && pad.interior?.some(Number))
    return "only XLA puts values between neighbours, so this leaves them out";
  return (
    OBJECTIONS[dialect](pad) ||
    (pad.hasColour && "the runtime takes one value for the border, not one for each channel")
  );
}

/** `padFor(dialect)` gives the pad. The server is asked whether the dialect allows its amounts. */
export function compareDialects(padFor, signal) {
  const compare = async ([dialect, { order, arrange, write = toJson, modes = {} }]) => {
    const pad = padFor(dialect);
    const { shape, mode, layout } = pad;
    const paddings = arrange(pad);
    const refusal = () =>
      planAmounts(shape, { paddings, dialect, mode }, signal).then(
        () => "",
        (error) =>
          error.status === 422 ? error.message.replace(/^paddings .* are negative: /, "") : Promise.reject(error),
      );
    const note = [layout && `for ${layout}`, order, modes[mode]].filter(Boolean).join("; ");
    return { dialect, amounts: write(paddings), note, warning: objection(dialect, pad) || (await refusal()) };
  };
  return Promise.all(Object.entries(DIALECTS).map(compare));
}

export function showDialects(table, comparisons) {
  const row = ({ dialect, amounts, note, warning }) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, dialect),
      html(
        "td",
        {},
        html("code", {}, amounts),
        html("small", {}, note),
        warning && html("small", { class: "warning" }, warning),
      ),
      html(
        "td",
        {},
        copyButton(`${dialect} amounts`, () => amounts),
      ),
    );
  table.replaceChildren(html("tbody", {}, comparisons.map(row)));
}
