// Reading one field's text. An error begins with the field's name, for which the page shows its label.

import { html, quoted } from "./dom.js";
import { FieldError } from "./errors.js";
import { toNumber } from "./numbers.js";

const DECIMAL_COMMA = /^\s*[-+−]?(0,\d+|\d+,(\d{1,2}|\d{4,}))\s*$/;
const FRACTION = /^\s*(-?[\d.]+)\s*\/\s*([\d.]+)\s*$/;

const refusal = (text, field, wanted) =>
  new FieldError(text.trim() ? `${field} must be ${wanted}, not ${quoted(text)}` : `${field} needs ${wanted}`, field);

/** `read(text, field, ...)` for a field that is filled in, and undefined for one left blank. */
export const optional = (read, fields, name, ...more) =>
  fields[name]?.trim() ? read(fields[name], name, ...more) : undefined;

/** Also as 0,5 or 1/255. */
export function readNumber(text, field) {
  const [, above, below] = text.match(FRACTION) ?? [];
  const number = toNumber(below ? String(above / below) : DECIMAL_COMMA.test(text) ? text.replace(",", ".") : text);
  if (number === undefined) throw refusal(text, field, "a number");
  return number;
}

export function readWhole(text, field, least = -Infinity) {
  const digits = String(toNumber(text)).replace(/\.0+$/, "");
  if (!/^-?\d+$/.test(digits)) throw refusal(text, field, "a whole number");
  if (digits < least) throw refusal(text, field, `at least ${least}`);
  return toNumber(String(BigInt(digits)));
}

export function readList(text, field, read = readNumber) {
  if (/(^|[,([])\s*,/.test(text)) throw new FieldError(`${field} lacks a number before a comma`, field);
  const entries = text.match(/[^\s,;()[\]{}]+/g) ?? [""];
  return entries.map((entry) => read(entry, field));
}

/** One number, or a list of them. */
export function readPerChannel(text, field) {
  if (DECIMAL_COMMA.test(text) || FRACTION.test(text)) return readNumber(text, field);
  const numbers = readList(text, field);
  return numbers.length === 1 ? numbers[0] : numbers;
}

/** One level, three of them, or any colour that CSS knows. */
export function readColour(text, field) {
  if (!CSS.supports("color", text)) {
    const isNumeric = /^[\s([]*([-+−.\d]|nan|inf)/i.test(text);
    const levels = isNumeric ? readPerChannel(text, field) : [];
    if (!Array.isArray(levels) || levels.length === 3) return levels;
    throw refusal(text, field, "one number, or a colour such as 255, 128, 0 or #ff8000");
  }
  const pen = html("canvas", { width: 1, height: 1 }).getContext("2d");
  pen.fillStyle = text;
  pen.fillRect(0, 0, 1, 1);
  return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
}

/** As 224x224, (1, 3, 224, 224) or torch.Size([3, 224, 224]). An open batch axis counts as 1. */
export function readLengths(text, field, least = 0) {
  const plain = text.replace(/^\s*[\w.]+\(/, "(").replace(/^[\s([]*(none|batch\w*|[nb?]|-1)(?=[\s,x×])/i, "1");
  return readList(plain.replace(/(?<=\d\s*)[x×*]/gi, " "), field, (entry) => readWhole(entry, field, least));
}
