// Swagger UI on the server's OpenAPI document.

const spec = await (await fetch("openapi.json")).json();

// A proxy may add a prefix that the server knows nothing of; this page's address has it.
spec.servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];

// "Try it out" starts with a body's first media type, so that should be one with an example.
for (const { requestBody } of Object.values(spec.paths).flatMap(Object.values)) {
  if (!requestBody) continue;
  const entries = Object.entries(requestBody.content);
  requestBody.content = Object.fromEntries(entries.sort(([, a], [, b]) => ("example" in b) - ("example" in a)));
}

SwaggerUIBundle({ spec, dom_id: "#swagger", validatorUrl: null, deepLinking: true, displayRequestDuration: true });
