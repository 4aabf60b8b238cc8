// The request as curl and as Python. The key stays out of both: they read it from PADSERVE_API_KEY.

import { BASE_URL } from "./api.js";
import { toNpy } from "./arrays.js";
import { byId } from "./dom.js";
import { stemOf } from "./files.js";
import { hasKey } from "./key.js";
import { toJson, toPython } from "./numbers.js";
import { boxedPath, jsonBody, letterboxPath, rawPath } from "./request.js";
import { outputStem } from "./result.js";
import { copyButton, saveButton } from "./takeaway.js";

const NPY = "application/x-npy";
/** Linux refuses an argument of 128 KiB. */
const LONGEST_ARGUMENT = 100_000;

const shellWord = (text) => (/^[\w@./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** No route converts pixels to these types, so curl needs them in a file. */
const needsPixelsFile = ({ decoding, dtype }) => decoding && dtype !== "uint8";

const pixelsName = ({ picture, dtype }) => `${stemOf(picture.file.name)}-${dtype}.npy`;

const jsonOption = (json) => (json.length > LONGEST_ARGUMENT ? `-d @- <<'END'\n${json}\nEND` : `-d ${shellWord(json)}`);

function curlCall(path, ...options) {
  const key = hasKey() ? ['-H "Authorization: Bearer $PADSERVE_API_KEY"'] : [];
  return [`curl -fsS ${shellWord(BASE_URL + path)}`, ...key, ...options].join(" \\\n  ");
}

function curl(request) {
  const { rows, picture, letterbox, decoding } = request;
  if (rows) return curlCall("v1/pad", "-H 'Content-Type: application/json'", jsonOption(toJson(jsonBody(request))));
  const upload = (name) => `--data-binary ${shellWord(`@${name}`)}`;
  const output = (extension) => `-o ${shellWord(`${outputStem(request)}.${extension}`)}`;
  const pictureAs = (type) => [`-H 'Content-Type: ${picture.type}' -H 'Accept: ${type}'`, upload(picture.file.name)];
  if (letterbox) {
    const isPicture = !letterbox.dtype && !letterbox.layout && !letterbox.reverse_channels;
    const [type, extension] = isPicture ? ["image/png", "png"] : [NPY, "npy"];
    return curlCall(boxedPath(request), ...pictureAs(type), output(extension));
  }
  const pad = (name) => curlCall(rawPath(request), `-H 'Content-Type: ${NPY}' ${upload(name)}`, output("npy"));
  if (needsPixelsFile(request)) return pad(pixelsName(request));
  return `${curlCall(letterboxPath(decoding), ...pictureAs(NPY))} |\n${pad("-")}`;
}

function pythonCall(method, argument, keywords) {
  const given = Object.entries(keywords).filter(([, value]) => value !== undefined);
  return `remote.${method}(${argument}, ${given.map(([name, value]) => `${name}=${toPython(value)}`).join(", ")})`;
}

function pythonSteps(request) {
  const { rows, picture, letterbox, decoding, layer, dtype, quantization, backend } = request;
  const pad = (x, more) => `y = ${pythonCall("pad", x, { ...more, ...layer, quantization, backend })}`;
  if (rows) return [`x = ${toPython(rows)}`, pad("x", { dtype }), "print(y)"];
  const file = `file = Path(${JSON.stringify(picture.file.name)}).read_bytes()`;
  const save = `np.save(${JSON.stringify(`${outputStem(request)}.npy`)}, y)`;
  const keywords = { ...letterbox, quantization, backend };
  if (letterbox) return [file, `y, placed = ${pythonCall("letterbox", "file", keywords)}`, save];
  const pixels = `x, _ = ${pythonCall("letterbox", "file", decoding)}  # decode`;
  return [file, pixels, pad(dtype === "uint8" ? "x" : `x.astype("${dtype}")`), save];
}

/** With no indented block, which the interactive interpreter would need a blank line after. */
function python(request) {
  const key = hasKey() ? ', api_key=os.environ["PADSERVE_API_KEY"]' : "";
  const body = [`remote = padserve.Client(${JSON.stringify(BASE_URL.slice(0, -1))}${key})`, ...pythonSteps(request)];
  const imports = [
    key && "import os",
    request.picture && "from pathlib import Path",
    body.some((line) => /\bnp\./.test(line)) && "import numpy as np",
    "import padserve",
  ];
  return [...imports.filter(Boolean), "", ...body].join("\n");
}

/** What the snippets need in the folder where they are run. */
function filesNote(request, { input }) {
  if (!request.picture) return [];
  const { file } = request.picture;
  const save = (name, makeBlob) => saveButton(`Save ${name}`, name, makeBlob);
  const pixels = () => [" curl reads its pixels: ", save(pixelsName(request), () => toNpy(input))];
  return [
    `Run them in the folder of ${file.name}. If you have no such file: `,
    save(file.name, () => file),
    ...(needsPixelsFile(request) ? pixels() : []),
  ];
}

export function showSnippets(request, outcome) {
  byId("curl").textContent = curl(request);
  byId("python").textContent = python(request);
  byId("files-note").replaceChildren(...filesNote(request, outcome));
}

for (const [id, name] of Object.entries({ curl: "curl", python: "Python" })) {
  byId(id).previousElementSibling.append(copyButton(name, () => byId(id).textContent));
}
