import type { InferenceClient } from "@x/client";
import { checkCount } from "@x/client/internal";
import type { InferenceError } from "@x/protocol";
import { getOwn, quote, toInferenceError } from "@x/protocol/internal";
import { type CatalogOptions, ModelCatalog } from "../adapters/model-catalog.js";
import { isEventStream } from "./answer.js";
import { apiKeyCheck } from "./api-keys.js";
import { readBody } from "./body.js";
import { chatCompletions } from "./chat.js";
import { completions } from "./completions.js";
import { embeddings } from "./embeddings.js";
import { describeFailure, ApiRefusal } from "./errors.js";
import { listModels, showModel } from "./models.js";
import type { RouteContext } from "./route.js";

/** The options of `openaiHandler`. */
export interface OpenAIHandlerOptions extends CatalogOptions {
  /** What callers must send as `Authorization: Bearer <key>`. Any key of a list will do. By default none is needed. */
  readonly apiKey?: string | readonly string[] | undefined;
  /** The most bytes in the body of a request. 16 MiB by default. */
  readonly maxBodyBytes?: number | undefined;
  /** The most requests in progress. The next one gets the status 429. 4,096 by default. */
  readonly maxRequests?: number | undefined;
  /** Called for each failure that is the server's and not the caller's, in the middle of a stream too. */
  readonly onError?: ((error: InferenceError, request: Request) => void) | undefined;
}

const OWN_NAMES = ["apiKey", "maxBodyBytes", "maxRequests", "onError"];
const POST_ROUTES = { "chat/completions": chatCompletions, completions, embeddings };

/**
 * OpenAI's API for the models of any server: `/v1/chat/completions`, `/v1/completions`, `/v1/embeddings` and
 * `/v1/models`, under any prefix. The handler never rejects: a failure is a response with OpenAI's error object.
 * @example export const POST = openaiHandler(client, { tokenizer: "HuggingFaceTB/SmolLM2-135M-Instruct" });
 */
export function openaiHandler(
  client: InferenceClient,
  options: OpenAIHandlerOptions = {},
): (request: Request) => Promise<Response> {
  const { apiKey, maxBodyBytes = 16 * 2 ** 20, maxRequests = 4096, onError, ...modelOptions } = options;
  checkCount(maxBodyBytes, "maxBodyBytes");
  checkCount(maxRequests, "maxRequests");
  const catalog = new ModelCatalog("openaiHandler", client, modelOptions, OWN_NAMES);
  const checkApiKey = apiKeyCheck(apiKey);
  let inProgress = 0;

  return async (request) => {
    const controller = new AbortController();
    inProgress++;
    const stop = (): void => {
      if (!controller.signal.aborted) inProgress--;
      controller.abort();
    };
    const fail: RouteContext["fail"] = (thrown) => {
      const failure = describeFailure(thrown);
      if (failure.status >= 500 && !controller.signal.aborted) onError?.(toInferenceError(thrown), request);
      stop();
      return failure;
    };
    if (request.signal.aborted) stop();
    else request.signal.addEventListener("abort", stop);
    try {
      checkApiKey(request);
      if (inProgress > maxRequests) throw tooManyRequests(maxRequests);
      const response = await route(request, maxBodyBytes, { catalog, signal: controller.signal, stop, fail });
      if (!isEventStream(response)) stop();
      return response;
    } catch (error) {
      const { body, status, headers = {} } = fail(error);
      return Response.json(body, { status, headers });
    }
  };
}

function tooManyRequests(limit: number): ApiRefusal {
  const message = `the gateway has ${limit} requests in progress, which is its limit; try again shortly`;
  return new ApiRefusal(message, { status: 429, code: "rate_limit_exceeded", headers: { "retry-after": "1" } });
}

async function route(request: Request, maxBodyBytes: number, context: RouteContext): Promise<Response> {
  const { pathname } = new URL(request.url);
  const [, name = "", model] =
    /\/v1\/+(chat\/completions|completions|embeddings|models)(?:\/(.*))?$/.exec(pathname) ?? [];
  const post = model ? undefined : getOwn(POST_ROUTES, name);
  if (!post && name !== "models") {
    const known = [...Object.keys(POST_ROUTES), "models"].map((each) => `/v1/${each}`).join(", ");
    throw new ApiRefusal(`there is no route ${quote(pathname)}; there are ${known}`, {
      status: 404,
      code: "unknown_url",
    });
  }
  const allow = post ? "POST" : "GET";
  if (request.method !== allow)
    throw new ApiRefusal(`/v1/${name} takes ${allow}, not ${request.method}`, { status: 405, headers: { allow } });
  if (post) return post(await readBody(request, maxBodyBytes), context);
  return model ? showModel(decodeName(model), context) : listModels(context);
}

function decodeName(encoded: string): string {
  try {
    return decodeURIComponent(encoded);
  } catch {
    throw new ApiRefusal(`the model name ${quote(encoded)} has a broken % escape`, { param: "model" });
  }
}
