// Reading a matrix in brackets, as Python, JSON, C and MATLAB write one. A comma there always separates numbers.

import { matrixError, readCells } from "./cells.js";
import { quoted } from "./dom.js";

/** NumPy breaks a long vector's line only once it is about this full. */
const WRAPPED_LINE = 55;

/** The text as a list of strings and lists, nested as its brackets are. */
function nest(text) {
  const open = [[]];
  for (const token of text.match(/[[\](){}]|[^[\](){}]+/g)) {
    if ("[({".includes(token)) open.push([]);
    else if (!"])}".includes(token)) open.at(-1).push(token);
    else if (open.length > 1) open.at(-2).push(open.pop());
    else throw matrixError("a bracket closes that was never opened");
  }
  if (open.length > 1) throw matrixError("a bracket is left open");
  return open[0];
}

function listsIn(parts) {
  const lists = parts.filter(Array.isArray);
  const stray = lists.length && parts.find((part) => !Array.isArray(part) && /[^\s,;]/.test(part));
  if (stray) throw matrixError(`${quoted(stray.replace(/^[\s,;]+/, "").trim())} stands outside the rows' brackets`);
  return lists;
}

const cellsOf = (text) =>
  text.trim()
    ? text
        .trim()
        .replace(/\s*,$/, "")
        .split(/\s*,\s*|\s+/)
    : [];

/** Within one pair of brackets, a line ends a row for MATLAB, but Python only wraps there. */
function rowsInOnePair(text, isPython, notes) {
  const lines = text.trim().split("\n");
  const isWrapped = /,\s*\n/.test(text) || (lines[0].length >= WRAPPED_LINE && /^[^\n]*\S\n [^;]*\S$/.test(text));
  if (text.includes(";") || !(isPython || isWrapped)) {
    return text
      .trim()
      .replace(/;$/, "")
      .split(/\s*[;\n]\s*/)
      .map(cellsOf);
  }
  if (lines.length > 1) notes.push("One pair of brackets holds one row.");
  return [cellsOf(text)];
}

export function readBracketed(text, isPython, notes) {
  const [doubtful] = text.match(/\(\s*[\d.]+(,\d{3}[\d.]*)*\s*\)/) ?? [];
  if (doubtful) throw matrixError(`${quoted(doubtful)} may be a negative number or a row; write a minus sign, or [ ]`);
  let rows = listsIn(nest(text));
  if (rows.length > 1 && /[)\]}][ \t]*[([{]/.test(text)) throw matrixError("put each row's brackets on its own line");
  let depth = 1;
  for (; rows.length === 1 && listsIn(rows[0]).length; depth++) rows = listsIn(rows[0]);
  if (rows.some((row) => listsIn(row).length)) {
    throw matrixError("this has more than two axes, and the page draws two; paste one slice, such as x[0]");
  }
  if (depth > 2) notes.push("Leading axes of length 1 left out.");
  const texts = rows.map((row) => row.join(""));
  const isOnePair = depth === 1 && rows.length === 1;
  return readCells(isOnePair ? rowsInOnePair(texts[0], isPython, notes) : texts.map(cellsOf), notes);
}
