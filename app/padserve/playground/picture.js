// Pictures as files that the server reads, and [height, width, 3] tensors as canvases.

import { html, quoted } from "./dom.js";
import { FieldError } from "./errors.js";
import { stemOf } from "./files.js";
import { drawSample } from "./sample.js";

const SIGNATURES = { "image/jpeg": /^\xff\xd8\xff/, "image/png": /^\x89PNG/, "image/webp": /^RIFF.{4}WEBP/s };

/** Browsers leave a larger canvas blank. */
export const fitsCanvas = (height, width) => Math.max(height, width) <= 16384 && height * width <= 2 ** 26;

async function mediaType(file) {
  const head = String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
  return Object.keys(SIGNATURES).find((type) => SIGNATURES[type].test(head));
}

/** Loading gives the size without decoding the pixels. */
function load(file) {
  const image = html("img", { src: URL.createObjectURL(file) });
  const unreadable = `${quoted(file.name)} is not a picture that this browser can read; save it as JPEG or PNG`;
  return new Promise((resolve, reject) => {
    image.onload = () => resolve(image);
    image.onerror = () => reject(new FieldError(unreadable, "picture"));
  }).finally(() => URL.revokeObjectURL(image.src));
}

function draw(image) {
  const { height, width } = image;
  if (!fitsCanvas(height, width)) throw new FieldError(`${height} × ${width} is too large to convert here`, "picture");
  const canvas = html("canvas", { width, height });
  canvas.getContext("2d").drawImage(image, 0, 0, width, height);
  return canvas;
}

async function madeHere(canvas, name) {
  const file = new File([await new Promise((resolve) => canvas.toBlob(resolve))], name);
  return { file, type: "image/png", height: canvas.height, width: canvas.width };
}

/**
 * `{file, type, height, width}`. A JPEG, PNG or WebP file goes to the server as it is, so that the
 * snippets give the page's result from it. Any other picture, and the sample, is made into a PNG file.
 */
export async function openPicture(file) {
  if (!file) return madeHere(drawSample(), "sample.png");
  const [type, image] = [await mediaType(file), await load(file)];
  if (!type) return madeHere(draw(image), `${stemOf(file.name)}-rgb.png`);
  return { file, type, height: image.height, width: image.width };
}

export function toCanvas({ shape: [height, width], data }) {
  const image = new ImageData(width, height);
  const colours = image.data.fill(255);
  for (let from = 0, to = 0; from < data.length; from += 3, to += 4) {
    colours[to] = data[from];
    colours[to + 1] = data[from + 1];
    colours[to + 2] = data[from + 2];
  }
  const canvas = html("canvas", { width, height, role: "img", "aria-label": "The padded picture" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
