// Reading a matrix that has no brackets: typed, copied from a spreadsheet, or printed as CSV or in columns.

import { ambiguity, matrixError, readCells } from "./cells.js";
import { quoted } from "./dom.js";
import { toNumber } from "./numbers.js";

const COMMAS = /\s*,\s*|\s+/;
const MOST_QUOTED_LINES = 3;
const SPACES = /,?\s+/;
const ONE_COMMA = /^\s*[-+−]?[\d.]+(,\d+)?\s*$/;

/** A heading's digits follow a letter, as in Q1. A price, a mistyped number or a missing value makes a line data. */
const isData = (line) =>
  /(?<![\p{L}\d_])\d|#[A-Z]{3}|\b(N\/?A|None|null|NULL)\b/u.test(line) ||
  line.split(/[\s,;|"]+/).some((word) => toNumber(word) !== undefined);

/** Splits at each match of the pattern `separator` that is outside double quotes. */
function split(line, separator) {
  const cells = [""];
  line.split('"').forEach((part, index) => {
    const [first, ...rest] = index % 2 ? [part] : part.split(separator);
    cells[cells.length - 1] += first;
    for (const cell of rest) cells.push(cell);
  });
  return cells.map((cell) => cell.trim());
}

/** On a single line, semicolons part MATLAB's rows, or the cells of a European CSV file's one row. */
function isOneRowOfCells(line, comma) {
  const parts = line.split(";");
  if (comma === "decimal" || comma === "thousands") return true;
  if (!parts.every((part) => !part.trim() || ONE_COMMA.test(part))) return false;
  if (!line.includes(",")) return true;
  if (comma) return false;
  if (parts.some((part) => part.trim() && !part.includes(","))) return true;
  throw ambiguity(`${quoted(parts[0].trim())} may be one number or two`, ["separator", "decimal"]);
}

function commaSeparates(text, comma) {
  if (comma) return comma === "separator";
  if (/,\s|\s,|,$/.test(text) && !/\d,0\d/.test(text)) return true;
  if (/[\d.] +[-+−.\d]/.test(text) && !/, /.test(text)) return false;
  const isGrouped = text.split("\n").every((line) => /^\s*(-?\d{1,3}(,\d{3})?(\.\d+)?)?\s*$/.test(line));
  const [doubtful] = text.match(isGrouped ? /\S+,\S+/ : /(?<![\d.])\d+,0\d+/) ?? [];
  if (!doubtful) return true;
  throw ambiguity(`${quoted(doubtful)} may be one number or two`, ["separator", "decimal", "thousands"]);
}

/** Semicolons, bars and tabs part cells wherever they stand between two. Otherwise commas or spaces do. */
function findSeparator(lines, comma) {
  const text = lines.join("\n").replace(/"[^"\n]*"/g, "0");
  if (/;[ \t]*\S/.test(text)) return /;/;
  if (text.includes("|")) return /\|/;
  if (/[^\s,] *\t+ *\S/.test(text) || (/[^\s,]\t/.test(text) && !/\S[ ,]+\S/.test(text))) return /\t/;
  return text.includes(",") && commaSeparates(text, comma) ? COMMAS : SPACES;
}

/** Drops what a selection took in around the numbers. A blank among them stays, to be refused. */
function trimBlanks(rows) {
  const filled = rows.filter((row) => row.some(Boolean));
  const start = filled.reduce((least, row) => Math.min(least, row.findIndex(Boolean)), Infinity);
  const end = filled.reduce((most, row) => Math.max(most, row.findLastIndex(Boolean) + 1), 0);
  const isGap = (row) => row.length === 1 && !row[0] && end - start > 1;
  const inner = rows.slice(0, rows.lastIndexOf(filled.at(-1)) + 1).filter((row) => !isGap(row));
  return inner.map((row) => row.slice(start, end));
}

const countsUp = (cells) => cells.every((cell, index) => cell === String(index));

const indentOf = (line) => line.search(/[^\s,;|"]/);

/**
 * pandas numbers the rows from 0 in a first column under a blank corner, and the columns too if they have no names.
 * With only one of those two signs, the column may as well be data.
 */
function dropIndex(rows, names, hasCorner, notes) {
  const [header, ...body] = names ? [names, ...rows] : rows;
  const headed = header.filter(Boolean);
  const isHeader = names || (headed.length > 1 && countsUp(headed));
  if (!isHeader || body[0]?.length !== headed.length + 1) return rows;
  const isNumbered = countsUp(body.map(([first]) => first));
  if (names && isNumbered !== hasCorner) {
    throw matrixError("the first column has no heading, and may be the rows' labels; paste the numbers alone");
  }
  if (!isNumbered || !hasCorner) return rows;
  notes.push("The rows' numbers are left out.");
  return body.map((row) => row.slice(1));
}

export function readTable(text, comma, notes) {
  let lines = text.split("\n");
  const above = lines.splice(0, Math.max(lines.findIndex(isData), 0)).filter((line) => /[^\s,;|"]/.test(line));
  const headings = above.filter((line) => /[^\s,;|":=-]/.test(line));
  const written = lines.filter((line) => line.trim());
  if (!written.length) throw matrixError("type some numbers, a row on each line");
  for (const line of above.slice(-MOST_QUOTED_LINES)) notes.push(`Left out as a heading: ${quoted(line.trim())}.`);
  if (above.length > MOST_QUOTED_LINES) notes.push("So are the lines above those.");
  if (written.length === 1 && /;\s*\S/.test(written[0]) && !isOneRowOfCells(written[0], comma)) {
    [lines, comma] = [written[0].split(";"), "separator"];
  }
  const separator = findSeparator(lines, comma);
  if (!comma && separator === COMMAS && written.every((line) => ONE_COMMA.test(line))) {
    notes.push("If the comma is a decimal mark, say so below.");
  }
  const cellsOf = (line) => split(separator.test(" ") ? line.trim().replace(/\s*;$/, "") : line, separator);
  const names = headings.length ? cellsOf(headings.at(-1)) : null;
  const [top, next = ""] = [...headings.slice(-1), ...written];
  const rows = dropIndex(trimBlanks(lines.map(cellsOf)), names, indentOf(top) > indentOf(next), notes);
  return readCells(rows, notes, { comma, isEuropean: separator.test(";") });
}
