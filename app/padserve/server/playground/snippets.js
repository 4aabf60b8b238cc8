// The request as curl and as Python. The key stays out of both: they read it from PADSERVE_API_KEY.

import { BASE_URL, hasKey } from "./api.js";
import { byId } from "./dom.js";
import { toJson, toPython } from "./numbers.js";
import { jsonBody, rawPath } from "./request.js";

const PIXELS_FILE = byId("pixels").download;

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl(request) {
  const [path, ...options] = request.pixels
    ? [rawPath(request), `--data-binary @${PIXELS_FILE} -o padded.bin`]
    : ["v1/pad", "-H 'Content-Type: application/json'", `-d ${quoted(toJson(jsonBody(request)))}`];
  const key = hasKey() ? ['-H "Authorization: Bearer $PADSERVE_API_KEY"'] : [];
  return [`curl ${quoted(BASE_URL + path)}`, ...key, ...options].join(" \\\n  ");
}

/** With no indented block, which the interactive interpreter would need a blank line after. */
function python({ dtype, shape, rows, layer, backend }) {
  const tensor = rows ? toPython(rows) : `np.fromfile("${PIXELS_FILE}", "${dtype}").reshape(${shape.join(", ")})`;
  const keywords = Object.entries({ ...(rows && { dtype }), ...layer, ...(backend !== "auto" && { backend }) });
  const key = hasKey() ? ', api_key=os.environ["PADSERVE_API_KEY"]' : "";
  const body = [
    `x = ${tensor}`,
    `remote = padserve.Client(${JSON.stringify(BASE_URL.slice(0, -1))}${key})`,
    `y = remote.pad(x, ${keywords.map(([name, value]) => `${name}=${toPython(value)}`).join(", ")})`,
    rows ? "print(y)" : "print(y.shape)",
  ].join("\n");
  const imports = [key && "import os", /\bnp\./.test(body) && "import numpy as np", "import padserve"];
  return `${imports.filter(Boolean).join("\n")}\n\n${body}`;
}

export function showSnippets(request) {
  byId("curl").textContent = curl(request);
  byId("python").textContent = python(request);
  byId("pixels-note").hidden = !request.pixels;
  URL.revokeObjectURL(byId("pixels").href);
  if (request.pixels) byId("pixels").href = URL.createObjectURL(new Blob([request.pixels]));
}

for (const button of document.querySelectorAll("[data-copies]")) {
  button.addEventListener("click", () => {
    // navigator.clipboard is missing over plain HTTP, which is how a device on a LAN is reached.
    getSelection().selectAllChildren(byId(button.dataset.copies));
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
