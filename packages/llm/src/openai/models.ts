import type { InferenceError } from "@x/protocol";
import { quote } from "@x/protocol/internal";
import { ApiRefusal } from "./errors.js";
import type { RouteContext } from "./route.js";

/** How many models are looked at side by side, in a repository that may have thousands. */
const LOOKUPS_AT_ONCE = 16;

/** `GET /v1/models`: the ready models that another route can use, which leaves out the steps of an ensemble. */
export async function listModels(context: RouteContext): Promise<Response> {
  const names = await readyNames(context);
  const data: object[] = [];
  for (let start = 0; start < names.length; start += LOOKUPS_AT_ONCE) {
    const group = names.slice(start, start + LOOKUPS_AT_ONCE);
    const offered = await Promise.all(group.map((name) => context.catalog.offers(name, context.signal)));
    data.push(...group.filter((_, index) => offered[index]).map(describeModel));
  }
  return Response.json({ object: "list", data });
}

/** `GET /v1/models/{name}`. */
export async function showModel(name: string, { catalog, signal }: RouteContext): Promise<Response> {
  if (await catalog.offers(name, signal)) return Response.json(describeModel(name));
  const message = `the server has no language or embedding model ${quote(name)} that is ready; /v1/models lists them`;
  throw new ApiRefusal(message, { status: 404, param: "model", code: "model_not_found" });
}

/** A server may have no index, or keep it from this client. Then the models that have options are all that is known. */
async function readyNames({ catalog, signal }: RouteContext): Promise<string[]> {
  try {
    const index = await catalog.client.getModelRepositoryIndex({ ready: true, signal });
    return [...new Set(index.map(({ name }) => name))].sort();
  } catch (error) {
    const isWithheld = ["UNIMPLEMENTED", "NOT_FOUND", "PERMISSION_DENIED"].includes((error as InferenceError).code);
    if (isWithheld && catalog.names.length > 0) return catalog.names;
    throw error;
  }
}

/** The protocol does not say when a model was made. */
function describeModel(id: string): object {
  return { id, object: "model", created: 0, owned_by: "xinfer" };
}
