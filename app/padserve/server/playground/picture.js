// Between pictures and [height, width, 3] tensors.

import { html } from "./dom.js";
import { FieldError } from "./errors.js";

/** The types that hold 0 to 255 and that every browser has an array for. */
export const PIXEL_ARRAYS = {
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** Browsers leave a larger canvas blank. */
export const fitsCanvas = (height, width) => Math.max(height, width) <= 16384 && height * width <= 2 ** 26;

/** Lopsided, so that reflect, wrap and edge each look different. */
function samplePicture() {
  const canvas = html("canvas", { width: 400, height: 260 });
  const pen = canvas.getContext("2d");
  const paint = (style, path) => {
    pen.fillStyle = style;
    pen.fill(new Path2D(path));
  };
  const sky = pen.createLinearGradient(0, 0, 0, 200);
  sky.addColorStop(0, "#3f6fd1");
  sky.addColorStop(1, "#ffd9a3");
  paint(sky, "M0 0H400V260H0Z");
  paint("#fff3c4", "M326 58a26 26 0 1 0 52 0a26 26 0 1 0 -52 0");
  paint("#5b5f9e", "M0 130L62 48L140 150L196 104L290 190L400 160V260H0Z");
  paint("#f4f6ff", "M62 48L85 78L70 73L60 86L51 74L39 78Z");
  paint("#2f7f6b", "M0 196Q110 156 220 206T400 200V260H0Z");
  paint("#1c574d", "M0 244Q170 206 400 240V260H0Z");
  paint("#f7efe2", "M322 204H358V232H322Z");
  paint("#c8452f", "M316 206L340 184L364 206ZM343 215H352V232H343Z");
  return canvas;
}

async function decode(file) {
  const image = html("img", { src: URL.createObjectURL(file) });
  try {
    await image.decode();
    return image;
  } catch {
    throw new FieldError(`${file.name} is not a picture that this browser can read`, "picture");
  } finally {
    URL.revokeObjectURL(image.src);
  }
}

/** The pixels of `file`, or of the sample without one. What is transparent becomes white. */
export async function readPicture(file, dtype, longestSide) {
  const image = file ? await decode(file) : samplePicture();
  const scale = Math.min(1, longestSide / Math.max(image.height, image.width));
  const [height, width] = [image.height, image.width].map((length) => Math.max(1, Math.round(length * scale)));
  if (!fitsCanvas(height, width)) throw new FieldError(`${height} × ${width} is too large to draw; shrink it`, "picture");
  const pen = html("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  pen.fillStyle = "white";
  pen.fillRect(0, 0, width, height);
  pen.drawImage(image, 0, 0, width, height);
  const pixels = new PIXEL_ARRAYS[dtype](height * width * 3);
  copyColours(pen.getImageData(0, 0, width, height).data, 4, pixels, 3);
  return { shape: [height, width, 3], pixels };
}

export function toCanvas({ shape: [height, width], data }) {
  const image = new ImageData(width, height);
  copyColours(data, 3, image.data.fill(255), 4);
  const canvas = html("canvas", { width, height, role: "img", "aria-label": "The padded picture" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function copyColours(source, sourceStep, target, targetStep) {
  for (let from = 0, to = 0; from < source.length; from += sourceStep, to += targetStep) {
    target[to] = source[from];
    target[to + 1] = source[from + 1];
    target[to + 2] = source[from + 2];
  }
}
