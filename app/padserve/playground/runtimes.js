// What each dialect's own runtime refuses, though padserve does it. Each function gives a reason, or nothing.
// The limits on amounts are not here, since the server's dialects have them.

const MIRRORS = ["constant", "reflect", "symmetric"];

const lacksMode = (runtime, modes, mode) => !modes.includes(mode) && `${runtime} has no ${mode} mode`;

/** How many of the last axes PyTorch's list speaks of. Outside constant mode it must leave out one or two. */
export function torchAxisCount({ pairs, mode }) {
  const first = pairs.findIndex((pair) => pair.some(Number));
  const padded = first < 0 ? 0 : pairs.length - first;
  return Math.min(pairs.length, Math.max(1, padded, mode === "constant" ? 0 : pairs.length - 2));
}

function torch(pad) {
  const { shape, pairs, mode, dtype } = pad;
  if (mode === "symmetric") return "PyTorch has no symmetric mode";
  if (mode === "constant") {
    const overcrops = pairs.some(([before, after], axis) => Math.min(before, 0) + Math.min(after, 0) < -shape[axis]);
    return overcrops && "PyTorch refuses a crop that is longer than its axis";
  }
  const count = torchAxisCount(pad);
  if (count > 3) return "outside constant mode, PyTorch pads at most the last 3 axes, of at most 5";
  if (count === shape.length)
    return "outside constant mode, PyTorch needs a leading axis that is not padded: pass x[None]";
  if (mode !== "wrap" && /^(bool|uint(16|32|64)|float8)/.test(dtype)) return `PyTorch has no ${mode} mode for ${dtype}`;
  const padsAndCrops = pairs.some(([before, after]) => before * after < 0);
  return (
    padsAndCrops && mode !== "edge" && "PyTorch pads and crops one axis in another order, so its border may differ"
  );
}

function tflite({ shape, mode, dtype }) {
  if (mode !== "constant") return lacksMode("TFLite", MIRRORS, mode);
  if (shape.length > 5) return "LiteRT's PAD takes at most 5 axes";
  return /^(uint(16|32|64)|float64)$/.test(dtype) && `LiteRT's PAD does not take ${dtype}`;
}

function onnx({ mode, dtype }) {
  if (mode === "symmetric") return "ONNX has no symmetric mode";
  return dtype.endsWith("int16") && `ONNX Runtime's Pad does not take ${dtype}`;
}

export const OBJECTIONS = {
  numpy: ({ pairs }) =>
    pairs.flat().some((amount) => amount < 0) && "numpy.pad refuses negative amounts: slice instead",
  torch,
  onnx,
  tflite,
  armnn: ({ mode }) => lacksMode("Arm NN", MIRRORS, mode),
  acl: ({ mode }) => lacksMode("Arm Compute Library", MIRRORS, mode),
  xla: ({ mode }) => lacksMode("jax.lax.pad", ["constant"], mode),
};
