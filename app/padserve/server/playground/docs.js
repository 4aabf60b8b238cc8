// Swagger UI on the server's OpenAPI document.

const spec = await (await fetch("openapi.json")).json();

// A proxy may add a prefix that the server knows nothing of; this page's address has it.
spec.servers = [{ url: new URL(".", location.href).href.replace(/\/$/, "") }];

SwaggerUIBundle({ spec, dom_id: "#swagger", validatorUrl: null, deepLinking: true, displayRequestDuration: true });
