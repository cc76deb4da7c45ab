// Shows the API's description in Swagger UI, with examples that run on this gateway as they stand.

// The description cannot know of a proxy's path prefix.
const ROOT = new URL("..", import.meta.url).href;

const description = await (await fetch(`${ROOT}openapi.json`)).json();
description.servers = [{ url: ROOT.slice(0, -1) }];

const NEEDS = { "/v1/embeddings": "embeddings", "/v1/rerank": "rerank" };

/** The model that is likeliest to serve a route. An upstream may not know what it can do. */
function modelFor(path, cards) {
  const can = (card) => card.capabilities?.[NEEDS[path] ?? "json"];
  const groups = [cards.filter(can), cards.filter((card) => can(card) !== false), cards];
  const likeliest = groups.find((group) => group.length);
  return (likeliest.find((card) => card.ready) ?? likeliest[0]).id;
}

/** The description needs no key and so names no model. This puts in one that the reader may use. */
async function withModel(key) {
  const headers = key ? { authorization: `Bearer ${key}` } : {};
  const listed = await fetch(`${ROOT}v1/models`, { headers })
    .then((reply) => reply.json())
    .catch(() => null);
  const spec = structuredClone(description);
  if (!listed?.data?.length) return spec;
  const operations = Object.entries(spec.paths).flatMap(([path, item]) => Object.values(item).map((each) => [path, each]));
  for (const [path, { parameters = [], requestBody }] of operations) {
    const model = modelFor(path, listed.data);
    for (const parameter of parameters) if (parameter.name === "model") parameter.example = model;
    const { schema, examples = {} } = requestBody?.content["application/json"] ?? {};
    if (!spec.components.schemas[schema?.$ref.split("/").at(-1)]?.properties.model) continue;
    for (const example of Object.values(examples)) example.value = { model, ...example.value };
  }
  return spec;
}

const authorize = (proceed, { specActions }) => (given) => {
  withModel(given.key.value).then((spec) => specActions.updateSpec(JSON.stringify(spec)));
  return proceed(given);
};

SwaggerUIBundle({
  dom_id: "#reference",
  spec: description.security ? description : await withModel(),
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize } } } })],
  tryItOutEnabled: true,
  defaultModelsExpandDepth: 0,
  // Tells the gateway that the request is from its own page, whatever a proxy has made of the host.
  requestInterceptor: (request) => Object.assign(request, { headers: { ...request.headers, "x-mortise-page": "1" } }),
});
