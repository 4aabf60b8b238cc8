// From rows of text cells to rows of numbers. What a comma means is settled for the whole matrix at once.

import { counted, quoted } from "./dom.js";
import { FieldError } from "./errors.js";
import { toNumber } from "./numbers.js";

const MEANINGS = {
  separator: "Commas separate numbers",
  decimal: "Decimal comma: 1.000,5",
  thousands: "Decimal point: 1,000.5",
};
/** For each meaning of a comma within a cell: a whole part in groups of three, and the decimal mark. */
const NOTATIONS = {
  thousands: { grouped: /^[-+−]?[1-9]\d{0,2}([,'’ ]\d{3})+(?=\.|$)/, point: "." },
  decimal: { grouped: /^[-+−]?[1-9]\d{0,2}([.'’ ]\d{3})+(?=,|$)/, point: "," },
};

export const matrixError = (message, fixes) => new FieldError(message, "matrix", { fixes });

/** Asks which of `meanings` the comma has. */
export const ambiguity = (message, meanings) =>
  matrixError(
    `${message}. How are these numbers written?`,
    Object.fromEntries(meanings.map((comma) => [MEANINGS[comma], { comma }])),
  );

function inNotation(cell, name) {
  const { grouped, point } = NOTATIONS[name];
  const plain = cell.replace(grouped, (whole) => whole.replace(/[.,'’ ]/g, ""));
  return point === "," && plain.includes(".") ? undefined : toNumber(plain.replace(point, "."));
}

function chooseNotation(cells, isEuropean) {
  const failures = (name) => cells.filter((cell) => inNotation(cell, name) === undefined).length;
  if (!isEuropean && !cells.some((cell) => cell.includes(","))) return "thousands";
  const [asThousands, asDecimal] = ["thousands", "decimal"].map(failures);
  if (asThousands || asDecimal) return asDecimal < asThousands ? "decimal" : "thousands";
  const readings = (cell) => ["thousands", "decimal"].map((name) => Number(inNotation(cell, name)));
  const doubtful = cells.find((cell) => !Object.is(...readings(cell)));
  if (!doubtful) return "thousands";
  throw ambiguity(`${quoted(doubtful)} may be ${readings(doubtful).join(" or ")}`, ["thousands", "decimal"]);
}

function checkLengths(rows) {
  if (!rows.some((row) => row.length)) throw matrixError("type some numbers, a row on each line");
  const odd = rows.findIndex((row) => !row.length || row.length !== rows[0].length);
  if (odd < 0) return;
  if (!rows[odd].length) throw matrixError(`row ${odd + 1} is empty`);
  throw matrixError(`row ${odd + 1} has ${counted(rows[odd].length, "cell")}, but row 1 has ${rows[0].length}`);
}

/** `comma` is the user's word on it, if any. `isEuropean`: a point may group thousands even where no comma shows. */
export function readCells(rows, notes, { comma, isEuropean } = {}) {
  const cells = rows.flat();
  const notation = comma in NOTATIONS ? comma : chooseNotation(cells, isEuropean);
  if (notation === "decimal") notes.push("A comma is the decimal mark.");
  else if (cells.some((cell) => /[,'’ ]/.test(cell))) notes.push("Digits are grouped in thousands.");
  const read = (cell, row, column) => {
    const number = inNotation(cell, notation);
    if (number !== undefined) return number;
    const fault = cell ? `: ${quoted(cell)} is not a number` : " is blank; give it a number, or nan";
    throw matrixError(`row ${row + 1}, column ${column + 1}${fault}`);
  };
  const numbers = rows.map((cellsOfRow, row) => cellsOfRow.map((cell, column) => read(cell, row, column)));
  checkLengths(numbers);
  return numbers;
}
