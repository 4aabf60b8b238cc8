// The server's refusals of a pad, in the form's own words and at the boxes that are at fault.

import { quoted } from "./dom.js";
import { FieldError } from "./errors.js";

const AXES = [
  { side: "height", lines: "rows", amounts: "top bottom" },
  { side: "width", lines: "columns", amounts: "left right" },
];

function tooLong([, axis, length, target], { picture }) {
  const { side } = AXES[axis];
  const fixes = { ...(picture && { "Letterbox it": { sizing: "letterbox" } }), "Crop it": { crop: true } };
  const advice = picture ? ". A letterbox scales the whole picture to fit; a crop keeps only a part" : "";
  const message = `the ${picture ? "picture" : "matrix"}'s ${side} is ${length}, more than ${target}${advice}`;
  return new FieldError(message, side, { fixes });
}

function badElement([, index, cause], { rows }) {
  const [row, column] = [Math.floor(index / rows[0].length), index % rows[0].length];
  return new FieldError(`row ${row + 1}, column ${column + 1}: ${rows[row][column]} ${cause}`, "matrix");
}

const REWORDINGS = [
  [/^tensor: (zero_point .*)/, ([, message]) => new FieldError(message, "zero_point")],
  [/^axis (\d) has length (\d+), past its target of (\d+)/, tooLong],
  [/^element (\d+) of \S*data (.*)/, badElement],
  [
    /leave axis (\d) \(length (\d+)\)/,
    ([, axis, length]) => new FieldError(`this crops more than the ${length} ${AXES[axis].lines}`, AXES[axis].amounts),
  ],
  [
    /^(\w+) padding .* of axis (\d) .* no element/,
    ([, mode, axis]) =>
      new FieldError(`this leaves no ${AXES[axis].lines} for ${mode} to copy from`, AXES[axis].amounts),
  ],
  [
    /^channel_values has|^with channel_values/,
    () => new FieldError("give one number; or one for each column, and pad only the top and bottom", "value"),
  ],
  [/^element \d+ of channel_values (.*)/, ([, cause]) => new FieldError(`one of these ${cause}`, "value")],
  [/^image (.*)/s, ([, rest], { picture }) => new FieldError(`${quoted(picture.file.name)} ${rest}`, "picture")],
];

export function reword(error, request) {
  for (const [pattern, make] of error.status ? REWORDINGS : []) {
    const match = error.message.match(pattern);
    if (match) return make(match, request);
  }
  return error;
}
