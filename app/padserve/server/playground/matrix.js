// Reading a matrix as people type or paste it: from a spreadsheet, MATLAB, JSON or a NumPy session.

import { FieldError } from "./errors.js";
import { readNumbers } from "./numbers.js";

const FIELD = "tensor.data";
const CALL = /^[\w.]*(?:array|tensor|matrix)\s*\((.*?)(?:,\s*dtype\s*=[^)]*)?\)$/is;

function bracketDepth(text) {
  let depth = 0;
  let deepest = 0;
  for (const bracket of text.match(/[[\](){}]/g) ?? []) {
    depth += "[({".includes(bracket) ? 1 : -1;
    deepest = Math.max(deepest, depth);
  }
  return deepest;
}

export function readMatrix(typed) {
  const text = typed.trim().replace(CALL, "$1");
  const depth = bracketDepth(text);
  if (depth > 2) throw new FieldError(`the playground draws two axes, and these brackets nest ${depth} deep`, FIELD);
  // Where each row has brackets of its own, a line break may fall inside a row.
  const rowEnd = depth === 2 ? /[\])}]\s*,?/ : /[\])}]\s*,?|[;\r\n]/;
  const rows = text.split(rowEnd).map((row) => readNumbers(row, FIELD)).filter((row) => row.length);
  if (!rows.length) throw new FieldError("type some numbers, a row on each line", FIELD);
  const odd = rows.findIndex((row) => row.length !== rows[0].length);
  if (odd >= 0) {
    throw new FieldError(`row ${odd + 1} has length ${rows[odd].length}, but row 1 has ${rows[0].length}`, FIELD);
  }
  return rows;
}
