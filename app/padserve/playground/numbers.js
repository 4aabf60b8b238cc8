// Numbers that keep every digit: a JavaScript number cannot hold all 64-bit integers.

/** A number as it was typed, in a spelling that both JSON and Python read. */
class Numeral {
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

const WORDS = new Map([
  ["nan", "NaN"],
  ["inf", "Infinity"],
  ["infinity", "Infinity"],
]);
const DECIMAL = /^(?=\.?\d)0*(\d*)(\.\d*)?(e[+-]?\d+)?$/;

/** A Numeral, a boolean, or the API's string for a number that is not finite. Undefined for any other text. */
export function toNumber(text) {
  const [, sign, body] = text
    .trim()
    .toLowerCase()
    .replace(/[−–]/g, "-")
    .match(/^(?:\+|(-))?(.*)$/s);
  if (!sign && (body === "true" || body === "false")) return body === "true";
  if (WORDS.has(body)) return (body === "nan" ? "" : (sign ?? "")) + WORDS.get(body);
  const match = body.match(DECIMAL);
  if (!match) return undefined;
  const [, whole, fraction = "", exponent = ""] = match;
  const written = `${sign ?? ""}${whole || 0}${fraction === "." ? ".0" : fraction}${exponent}`;
  return new Numeral(written === "-0" ? "-0.0" : written);
}

const STRING_OR_NUMBER = /"(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*/g;

/** JSON.parse, but for integers past 2^53, which become strings: the API reads those too. */
export function parseJson(text) {
  const isWide = (token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  return JSON.parse(text.replace(STRING_OR_NUMBER, (token) => (isWide(token) ? `"${token}"` : token)));
}

function write(value, writeScalar) {
  const inner = (item) => write(item, writeScalar);
  if (value instanceof Numeral) return value.text;
  if (Object.is(value, -0)) return "-0.0";
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  if (value === null || typeof value !== "object") return writeScalar(value);
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${entries.map(([key, item]) => `${JSON.stringify(key)}: ${inner(item)}`).join(", ")}}`;
}

const PYTHON = new Map([
  [true, "True"],
  [false, "False"],
  ["NaN", "np.nan"],
  ["Infinity", "np.inf"],
  ["-Infinity", "-np.inf"],
]);

export const toJson = (value) => write(value, JSON.stringify);
export const toPython = (value) => write(value, (scalar) => PYTHON.get(scalar) ?? JSON.stringify(scalar));

/** An element of a reply. A float32 comes as its exact double, which has more digits than identify it. */
export function elementText(value, dtype) {
  if (Object.is(value, -0)) return "-0";
  // A whole number keeps its digits: 16777218 is clearer than 16777220, though both identify it.
  if (dtype === "float32" && typeof value === "number" && !(Number.isInteger(value) && Math.abs(value) < 2 ** 53)) {
    for (let digits = 1; digits <= 9; digits++) {
      const short = Number(value.toPrecision(digits));
      if (Math.fround(short) === value) return String(short);
    }
  }
  return String(value);
}

/** Whether a float of this type that holds `stored` reads as the number that was typed. */
export function isKept(typed, stored, dtype) {
  if (!(typed instanceof Numeral)) return true;
  const shown = elementText(stored, dtype);
  return /^-?\d+$/.test(typed.text) ? typed.text === shown : [stored, Number(shown)].includes(Number(typed));
}
