// The pad form as a request: `{dtype, shape, rows or pixels, layer, backend}`.

import { FieldError } from "./errors.js";
import { readMatrix } from "./matrix.js";
import { readNumbers, readOptional } from "./numbers.js";
import { readPicture } from "./picture.js";

async function readTensor(fields) {
  if (fields.source === "matrix") {
    const rows = readMatrix(fields.matrix);
    return { dtype: fields.dtype, shape: [rows.length, rows[0].length], rows };
  }
  const longest = Number(readOptional(fields.longest, "picture", Infinity));
  if (!(longest >= 1)) throw new FieldError("the longer side must be at least 1", "picture");
  const dtype = fields.picture_dtype;
  return { dtype, ...(await readPicture(fields.picture.name ? fields.picture : null, dtype, longest)) };
}

function readSize(fields, isPicture) {
  if (fields.sizing === "paddings") {
    const pair = (...sides) => sides.map((side) => readOptional(fields[side], "paddings", 0));
    return { paddings: [pair("top", "bottom"), pair("left", "right"), ...(isPicture ? [[0, 0]] : [])] };
  }
  const fit = {
    shape: [fields.height, fields.width].map((length) => readOptional(length, "fit.shape", -1)),
    multiple: readOptional(fields.multiple, "fit.multiple"),
    align: fields.align,
    crop: fields.crop && true,
  };
  return { fit, axes: [0, 1] };
}

function readValue(text = "") {
  const colour = text.trim().match(/^#([\da-f]{2})([\da-f]{2})([\da-f]{2})$/i);
  const values = colour ? colour.slice(1).map((hex) => parseInt(hex, 16)) : readNumbers(text, "pad_value");
  if (!values.length) return {};
  return values.length === 1 ? { pad_value: values[0] } : { channel_values: values };
}

export async function readRequest(form) {
  const fields = Object.fromEntries(new FormData(form));
  const tensor = await readTensor(fields);
  const layer = { ...readSize(fields, "pixels" in tensor), mode: fields.mode, ...readValue(fields.value) };
  return { ...tensor, layer, backend: fields.backend };
}

/** The body for `/v1/pad`. */
export const jsonBody = ({ dtype, rows, layer, backend }) => ({ tensor: { dtype, data: rows }, ...layer, backend });

/** The path and query for `/v1/pad/raw`. */
export function rawPath({ dtype, shape, layer: { fit = {}, ...layer }, backend }) {
  const fitFields = Object.entries(fit).map(([key, value]) => [`fit_${key}`, value]);
  const fields = [...Object.entries({ dtype, shape, ...layer }), ...fitFields, ["backend", backend]];
  const flat = (value) => [value].flat(2).map(encodeURIComponent).join(",");
  const pairs = fields.filter(([, value]) => value !== undefined).map(([key, value]) => `${key}=${flat(value)}`);
  return `v1/pad/raw?${pairs.join("&")}`;
}
