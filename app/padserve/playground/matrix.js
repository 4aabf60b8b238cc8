// Reading a matrix as people type or paste it. This file takes off what a language prints around the numbers.

import { readBracketed } from "./brackets.js";
import { matrixError } from "./cells.js";
import { counted } from "./dom.js";
import { isKept, toNumber } from "./numbers.js";
import { readTable } from "./table.js";

const COMMENT = /^ *(# |% |\/\/|```).*\n?/gm;
const NUMPY_SCALAR = /\bnp\.(?:float|u?int)\d+\(([^()]*)\)/g;
const PREAMBLE = /^\s*(Out ?\[\d+\]:|Parameter containing:|(>>+ *)?(?!sep=)[a-z_][\w.]* *=)/i;
const SIZE_LINE = /^\s*\d+[×x]\d+ .*(matrix|array|vector).*\n/i;
const SCALE_LINE = /^\s*1\.0+e([-+]\d+) \*\s*\n/;
/** A call such as `tensor([[1, 2]], device='cuda:0')`, of which only the list matters. */
const CALL = /^[^[]*(?:array|tensor|matrix|constant)\s*\(\s*(\[.*\])(?:\s*,(?:[^,()[\]]|\([^()]*\))*)*\s*\)[>;]?$/is;
const TYPE_NAME = /\bdtype\s*=\s*['"]?(?:\w+\.)?(\w+)/;

function checkIsWhole(text) {
  if (/\.\.\.|…/.test(text)) {
    throw matrixError("this print leaves numbers out at “...”; print all of them, as x.tolist() does");
  }
  if (/^\s*Columns? \d+/m.test(text)) throw matrixError("MATLAB printed this in blocks of columns; paste mat2str(A)");
}

function readRows(text, comma, notes) {
  const [scaleLine, exponent] = text.match(SCALE_LINE) ?? [];
  if (scaleLine) {
    notes.push(`Each number is multiplied by 1e${Number(exponent)}.`);
    const scaled = (number) => toNumber(`${number}e${exponent}`) ?? number;
    return readTable(text.slice(scaleLine.length), comma, notes).map((row) => row.map(scaled));
  }
  const [, list] = text.trim().match(CALL) ?? [];
  if (list || /^\s*[[({]/.test(text)) {
    return readBracketed(list ?? text, Boolean(list), notes);
  }
  return readTable(text, comma, notes);
}

/** The rows of numbers, a sentence on how they were read, and their dtype if it is stated. `comma` may be empty. */
export function readMatrix(typed, comma) {
  const spaced = typed
    .replace(/\r\n?/g, "\n")
    .replace(/[\u00a0\u2009\u202f]/g, " ")
    .replace(/[\ufeff\u200b]/g, "");
  const text = spaced.replace(COMMENT, "").replace(PREAMBLE, "").replace(SIZE_LINE, "").replace(NUMPY_SCALAR, "$1");
  checkIsWhole(text);
  const notes = [];
  const rows = readRows(text, comma, notes);
  const size = `Read as ${counted(rows.length, "row")} of ${counted(rows[0].length, "number")}.`;
  return { rows, reading: [size, ...notes].join(" "), statedType: typed.match(TYPE_NAME)?.[1] };
}

/** The type that the paste states, if it is `offered`. Else the first that keeps the numbers and the border as typed. */
export function suitedType({ rows, statedType }, offered, borderValue) {
  if (offered.includes(statedType)) return statedType;
  const numbers = [...rows.flat(), toNumber(borderValue)].filter((number) => number !== undefined);
  if (numbers.every((number) => typeof number === "boolean")) return "bool";
  if (numbers.every((number) => isKept(number, Math.fround(Number(number)), "float32"))) return "float32";
  if (!numbers.every((number) => /^-?\d+$/.test(number))) return "float64";
  const holds = (least, most) => numbers.every((number) => least <= BigInt(`${number}`) && BigInt(`${number}`) < most);
  return holds(-(2n ** 63n), 2n ** 63n) ? "int64" : holds(0n, 2n ** 64n) ? "uint64" : "float64";
}
