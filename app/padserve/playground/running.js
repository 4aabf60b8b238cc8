// Having the server run the pad form's request.
//
// An outcome has the `inputShape`, the `tensor` to save, the one that is `shown` and its `paddings`, the server's
// `reply`, and where there is one, the `stored` value of the border.

import { ask, jsonOf, post, postJson } from "./api.js";
import { ARRAYS, elementBytes } from "./arrays.js";
import { shapeText } from "./dom.js";
import { FieldError } from "./errors.js";
import { toLevels } from "./levels.js";
import { fitsCanvas } from "./picture.js";
import { boxedPath, jsonBody, letterboxPath, rawPath } from "./request.js";

const MAX_CELLS = 1_000_000;
/** A tab holds several copies of a picture's tensor, and a phone's has little room. */
const MAX_MEBIBYTES = 128;
const SHRUNK_SIDE = 2048;

function checkFits(what, shape, dtype, field, fixes) {
  const elements = shape.reduce((product, length) => product * length, 1);
  const mebibytes = Math.ceil((elements * elementBytes(dtype)) / 2 ** 20);
  const isPicture = shape.length === 3;
  if (isPicture ? mebibytes <= MAX_MEBIBYTES && fitsCanvas(shape[0], shape[1]) : elements <= MAX_CELLS) return;
  const size = `${shapeText(shape)}${mebibytes > MAX_MEBIBYTES ? `, ${mebibytes} MiB as ${dtype}` : ""}`;
  throw new FieldError(`${what} would be ${size}, too large for this page`, field, { fixes });
}

/** Planning first spares the browser an output that it cannot hold. Returns the border's stored value. */
async function plan({ dtype, quantization, layer }, shape, signal) {
  const field = layer.fit ? "height width" : "top bottom left right";
  const request = { tensor: { dtype, shape, quantization }, ...layer };
  const { tensor, layers } = await ask("v1/plan", request, signal).catch((error) => {
    throw error.status === 413 ? new FieldError("the output would be too large for the server", field) : error;
  });
  checkFits("the output", tensor.shape, dtype, field);
  return layer.mode === "constant" && !layer.channel_values ? layers[0].pad_value : undefined;
}

async function padMatrix(request, signal) {
  const inputShape = [request.rows.length, request.rows[0].length];
  const stored = await plan(request, inputShape, signal);
  const reply = await postJson("v1/pad", jsonBody(request), signal);
  const { tensor, paddings, backend, device } = jsonOf(reply);
  return { inputShape, tensor, shown: tensor, paddings, stored, reply, ranOn: `${backend} (${device})` };
}

function readRaw(reply) {
  const header = (name) => reply.headers.get(`padserve-${name}`);
  const numbers = (name) => header(name)?.split(",").map(Number);
  const [dtype, amounts] = [header("dtype"), numbers("paddings")];
  const tensor = { dtype, shape: numbers("shape"), data: new ARRAYS[dtype](reply.bytes) };
  const paddings = [amounts.slice(0, 2), amounts.slice(2, 4), [0, 0]];
  return {
    tensor,
    paddings,
    reply,
    ranOn: header("backend"),
    source: numbers("source-shape"),
    scale: numbers("scale"),
  };
}

const sendPicture = async (path, { file, type }, signal) =>
  readRaw(await post(path, file, signal, { "content-type": type }));

let lastDecoded = {};

/** The last picture is kept, so that a change to the border costs no second decoding. */
async function decode({ picture, decoding, dtype }, signal) {
  const ratio = decoding.size / Math.max(picture.height, picture.width);
  const shape = [Math.round(picture.height * ratio), Math.round(picture.width * ratio), 3];
  const fixes = { [`Shrink it to ${SHRUNK_SIDE}`]: { longest: SHRUNK_SIDE }, "Letterbox it": { sizing: "letterbox" } };
  checkFits("the picture", shape, dtype, "longest", fixes);
  const path = letterboxPath(decoding);
  if (lastDecoded.file !== picture.file || lastDecoded.path !== path) {
    lastDecoded = { file: picture.file, path, tensor: (await sendPicture(path, picture, signal)).tensor };
  }
  return lastDecoded.tensor;
}

async function padPicture(request, signal) {
  const { dtype } = request;
  const { shape, data } = await decode(request, signal);
  const stored = await plan(request, shape, signal);
  const input = { dtype, shape, data: dtype === "uint8" ? data : new ARRAYS[dtype](data) };
  const padded = readRaw(await post(rawPath(request, { dtype, shape }), new Blob([input.data]), signal));
  return { ...padded, input, inputShape: shape, shown: padded.tensor, stored };
}

async function letterbox(request, signal) {
  const { picture, dtype } = request;
  if (!ARRAYS[dtype]) throw new FieldError(`this browser is too old to show ${dtype}`, "letterbox_dtype");
  checkFits("the output", [...request.letterbox.size, 3], dtype, "height width");
  const boxed = await sendPicture(boxedPath(request), picture, signal);
  return { ...boxed, inputShape: [...boxed.source, 3], shown: toLevels(boxed.tensor, request) };
}

/** A canvas would add an alpha channel. A letterbox to the picture's own size changes no pixel. */
export async function toPng({ shape, data }) {
  const path = letterboxPath({ shape, size: shape.slice(0, 2) });
  const levels = new Blob([new Uint8ClampedArray(data)]); // As on the canvas.
  return new Blob([(await post(path, levels, new AbortController().signal, { accept: "image/png" })).bytes]);
}

export const run = (request, signal) =>
  (request.rows ? padMatrix : request.layer ? padPicture : letterbox)(request, signal);
