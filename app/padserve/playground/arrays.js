// Tensors as typed arrays, and as .npy files.

export const ARRAYS = {
  bool: Uint8Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  float16: globalThis.Float16Array,
  float32: Float32Array,
  float64: Float64Array,
};
const NPY_MAGIC = Uint8Array.from("\x93NUMPY\x01\x00", (letter) => letter.charCodeAt(0));
const NPY_HEADER_BYTES = 118;

export const elementBytes = (dtype) => (dtype === "bool" ? 1 : dtype.match(/\d+/)[0] / 8);

/** A reply's list as a typed array. A type that has none becomes float32, which holds each of its values. */
export function fromList({ dtype, shape, data }) {
  const held = ARRAYS[dtype] ? dtype : "float32";
  return { dtype: held, shape, data: ARRAYS[held].from(data, held.endsWith("int64") ? BigInt : Number) };
}

/** `data` is a typed array, or its bytes. */
export function toNpy({ dtype, shape, data }) {
  const description = `{'descr': '<${dtype[0]}${elementBytes(dtype)}', 'fortran_order': False, 'shape': (${shape},)}`;
  const header = `${description.padEnd(NPY_HEADER_BYTES - 1)}\n`;
  return new Blob([NPY_MAGIC, Uint16Array.of(NPY_HEADER_BYTES), header, data]);
}
