// Pad a Float32Array over msgpack: npm install && node pad.mjs
import { decode, encode } from "@msgpack/msgpack";

const url = process.env.PADSERVE_URL ?? "http://127.0.0.1:8000";
const tensor = { dtype: "float32", shape: [2, 2], data: Float32Array.of(1.5, 2, 3, 4) };

const response = await fetch(`${url}/v1/pad`, {
  method: "POST",
  headers: { "content-type": "application/vnd.msgpack" },
  body: encode({ tensor, paddings: [[0, 1], [1, 0]], pad_value: -1 }),
});
if (!response.ok) throw new Error((await response.json()).error); // errors are always JSON

const { shape, data } = decode(await response.arrayBuffer()).tensor;
// The bytes are a view into the reply, which need not be aligned for floats; slice() copies them out.
const values = new Float32Array(data.slice().buffer);
console.log(JSON.stringify({ shape, values: [...values] }));
