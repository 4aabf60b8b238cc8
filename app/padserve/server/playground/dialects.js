// One padding as each framework writes it. The server says which of them would refuse it.

import { ask } from "./api.js";
import { byId, html } from "./dom.js";
import { toJson } from "./numbers.js";

const asPairs = { layout: "outermost axis first", arrange: (pairs) => pairs };
const reversed = (pairs) => [...pairs].reverse();
const DIALECTS = {
  numpy: asPairs,
  tflite: asPairs,
  armnn: asPairs,
  acl: { layout: "innermost axis first", arrange: reversed },
  onnx: {
    layout: "all begins, then all ends",
    arrange: (pairs) => [0, 1].flatMap((side) => pairs.map((pair) => pair[side])),
  },
  torch: { layout: "flat pairs, last axis first", arrange: (pairs) => reversed(pairs).flat() },
};

function caveat(dialect, mode, pairs) {
  const padsAndCrops = pairs.some(([before, after]) => before * after < 0);
  return dialect === "torch" && mode === "reflect" && padsAndCrops && "pads before it crops, so the border may differ";
}

export function compareDialects({ dtype, shape, layer: { mode } }, pairs, signal) {
  const compare = async ([dialect, { layout, arrange }]) => {
    const paddings = arrange(pairs);
    try {
      await ask("v1/plan", { tensor: { dtype, shape }, paddings, dialect, mode }, signal);
      return { dialect, paddings, layout, warning: caveat(dialect, mode, pairs) };
    } catch (error) {
      if (error.status !== 422) throw error;
      return { dialect, paddings, layout, warning: error.message };
    }
  };
  return Promise.all(Object.entries(DIALECTS).map(compare));
}

export function showDialects(comparisons) {
  const row = ({ dialect, paddings, layout, warning }) => {
    const note = html("small", warning ? { class: "error" } : {}, warning || layout);
    return html("tr", {}, html("th", { scope: "row" }, dialect), html("td", {}, html("code", {}, toJson(paddings)), note));
  };
  byId("dialects").tBodies[0].replaceChildren(...comparisons.map(row));
}
