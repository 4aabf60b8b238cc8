// Swagger UI on the server's OpenAPI document.

const ROW_LENGTH = 3;
const MOST_ELEMENTS = 64;
const PATIENCE_MS = 3000;

const spec = await (await fetch("openapi.json")).json();

// A proxy may add a prefix that the server knows nothing of; this page's address has it.
spec.servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];

/** One row of ones for an input in a model's metadata. Nothing for a large one, or for files. */
function exampleOf({ datatype, shape: [, ...lengths] }) {
  const shape = [1, ...lengths.map((length) => (length < 0 ? ROW_LENGTH : length))];
  const count = shape.reduce((product, length) => product * length);
  const dtype = datatype.replace("FP", "float").replace("BF", "bfloat").toLowerCase();
  return count <= MOST_ELEMENTS && dtype !== "bytes" && { dtype, shape, data: Array(count).fill(1) };
}

/** No gateway model is on every server, so the example for one is made from the first here that suits. */
async function showGatewayExample(key) {
  const options = { headers: key ? { authorization: `Bearer ${key}` } : {}, signal: AbortSignal.timeout(PATIENCE_MS) };
  const get = (path) => fetch(path, options).then((reply) => reply.json()).catch(() => ({}));
  const { models = [] } = await get("v1/models");
  for (const { name } of models.filter(({ upstream }) => upstream)) {
    const { inputs = [] } = await get(`v2/models/${encodeURIComponent(name)}`);
    if (!inputs.length || !inputs.every(exampleOf)) continue;
    const example = { inputs: Object.fromEntries(inputs.map((input) => [input.name, exampleOf(input)])) };
    for (const { post } of [spec.paths["/v1/infer/{name}"], spec.paths["/v1/verify/{name}"]]) {
      post.parameters[0].example = name;
      post.requestBody.content["application/json"].example = example;
    }
    return;
  }
}

/** A server with a key lists its models only once that is entered. */
const authorize = (original, system) => async (given) => {
  original(given);
  await showGatewayExample(given.key?.value);
  system.specActions.updateJsonSpec(spec);
};

await showGatewayExample();
SwaggerUIBundle({
  spec,
  dom_id: "#swagger",
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize } } } })],
  validatorUrl: null,
  deepLinking: true,
  displayRequestDuration: true,
});
