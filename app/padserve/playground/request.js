// The pad form as a request, and that request as each route takes it.
//
// A request has `dtype`, `quantization` and `backend`, and one of: `rows` and a `layer`; a `picture`, the `decoding`
// that gives its pixels, and a `layer`; or a `picture` and a `letterbox`.

import { withQuery } from "./api.js";
import { FieldError } from "./errors.js";
import { optional, readColour, readList, readNumber, readPerChannel, readWhole } from "./fields.js";
import { chosenFile } from "./files.js";
import { readFields } from "./forms.js";
import { readMatrix, suitedType } from "./matrix.js";
import { openPicture } from "./picture.js";

const WHITE = 255;

function readQuantization(fields, dtypeField) {
  if (!fields.quantized) return undefined;
  if (!fields[dtypeField].includes("int")) {
    const fixes = { "Use uint8": { [dtypeField]: "uint8" } };
    throw new FieldError(`only integers are quantized, not ${fields[dtypeField]}`, dtypeField, { fixes });
  }
  return { scale: readNumber(fields.scale, "scale"), zero_point: optional(readWhole, fields, "zero_point") };
}

function readSize(fields, isPicture) {
  if (fields.sizing === "paddings") {
    const pair = (...sides) => sides.map((side) => optional(readWhole, fields, side) ?? 0);
    return { paddings: [pair("top", "bottom"), pair("left", "right"), ...(isPicture ? [[0, 0]] : [])] };
  }
  const fit = {
    shape: ["height", "width"].map((side) => optional(readWhole, fields, side, 0) ?? -1),
    multiple: optional(readWhole, fields, "multiple", 1),
    align: fields.align,
    crop: fields.crop && true,
  };
  return { fit, axes: [0, 1] };
}

function readValue(fields, isPicture) {
  const value = optional(isPicture ? readColour : readPerChannel, fields, "value");
  const isReal = fields.quantized && fields.value_kind === "real";
  if (!Array.isArray(value)) return { [isReal ? "real_pad_value" : "pad_value"]: value };
  if (isReal) throw new FieldError("a real value must be one number", "value");
  return { channel_values: value };
}

const readLayer = (fields, isPicture) => ({
  ...readSize(fields, isPicture),
  mode: fields.mode,
  ...readValue(fields, isPicture),
});

/** One length, or a height and a width. */
function readSides(text, field) {
  const lengths = readList(text, field, (entry) => readWhole(entry, field, 1));
  return lengths.length === 1 ? lengths[0] : lengths;
}

/** The API's fields, less those that have its default. */
function readLetterbox(fields) {
  if (fields.letterbox_dtype === "int8" && !fields.quantized) {
    const fixes = { Quantize: { quantized: true } };
    throw new FieldError("int8 needs a scale and a zero point", "letterbox_dtype", { fixes });
  }
  const unless = (usual, name) => (fields[name] === usual ? undefined : fields[name]);
  // The form has red first, and the API has the output's order.
  const byChannel = (read, name) => {
    const value = optional(read, fields, name);
    return fields.bgr && Array.isArray(value) ? value.toReversed() : value;
  };
  const sides = {
    short_side: optional(readWhole, fields, "short_side", 1),
    long_side: optional(readWhole, fields, "long_side", 1),
    scaled: optional(readSides, fields, "scaled"),
  };
  const isConverted = fields.letterbox_dtype !== "uint8" || fields.quantized;
  const realBorder = isConverted ? byChannel(readPerChannel, "real_pad_value") : undefined;
  return {
    size: ["height", "width"].map((side) => readWhole(fields[side], side, 1)),
    ...sides,
    resize: unless("contain", "resize"),
    interpolation: unless("linear", "interpolation"),
    antialias: fields.interpolation === "linear" ? fields.antialias && true : undefined,
    align: fields.resize === "stretch" ? undefined : unless("center", "align"),
    ...(fields.resize === "contain" && {
      multiple: optional(readSides, fields, "multiple"),
      upscale: fields.upscale || Object.values(sides).some(Boolean) ? undefined : false,
      pad_value: realBorder === undefined ? byChannel(readColour, "colour") : undefined,
      real_pad_value: realBorder,
    }),
    background: fields.on_white && WHITE,
    reverse_channels: fields.bgr && true,
    layout: unless("hwc", "layout"),
    ...(isConverted && {
      dtype: fields.letterbox_dtype,
      mean: byChannel(readPerChannel, "mean"),
      std: byChannel(readPerChannel, "std"),
    }),
  };
}

export async function readRequest(form) {
  const fields = readFields(form);
  const typed = (dtypeField) => ({
    dtype: fields[dtypeField],
    quantization: readQuantization(fields, dtypeField),
    backend: fields.backend === "auto" ? undefined : fields.backend,
  });
  if (fields.source === "matrix") {
    const matrix = readMatrix(fields.matrix, fields.comma);
    const offered = [...form.elements.dtype.options].map(({ value }) => value);
    if (!fields.dtype && matrix.statedType && !offered.includes(matrix.statedType)) {
      matrix.reading += ` The type ${matrix.statedType} is not on offer here.`;
    }
    fields.dtype ||= suitedType(matrix, offered, fields.value ?? "");
    return { ...matrix, layer: readLayer(fields, false), ...typed("dtype") };
  }
  const picture = await openPicture(await chosenFile(form.elements.picture));
  if (fields.sizing === "letterbox") return { picture, letterbox: readLetterbox(fields), ...typed("letterbox_dtype") };
  // A letterbox that neither enlarges nor pads gives the pixels alone.
  const size = Math.min(optional(readWhole, fields, "longest", 1) ?? Infinity, Math.max(picture.height, picture.width));
  const decoding = { size, upscale: false, multiple: 1, background: fields.on_white && WHITE };
  return { picture, decoding, layer: readLayer(fields, true), ...typed("picture_dtype") };
}

/** The body for `/v1/pad`. */
export const jsonBody = ({ dtype, rows, quantization, layer, backend }) => ({
  tensor: { dtype, data: rows, quantization },
  ...layer,
  backend,
});

/** `tensor` is the dtype and the shape, unless a .npy file gives them. */
export function rawPath({ quantization, layer: { fit = {}, ...layer }, backend }, tensor) {
  const fitFields = Object.fromEntries(Object.entries(fit).map(([key, value]) => [`fit_${key}`, value]));
  return withQuery("v1/pad/raw", { ...tensor, ...quantization, ...fitFields, ...layer, backend });
}

export const letterboxPath = (fields) => withQuery("v1/letterbox", fields);

export const boxedPath = ({ letterbox, quantization, backend }) =>
  letterboxPath({ ...letterbox, ...quantization, backend });
