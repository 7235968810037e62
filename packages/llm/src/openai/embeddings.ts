import { toBase64 } from "@x/protocol/internal";
import type { Fields } from "./fields.js";
import type { RouteContext } from "./route.js";
import { BOOKKEEPING, readModel, readTexts } from "./settings.js";

/** The most texts in one request, as at OpenAI. */
const MAX_TEXTS = 2048;

/** `POST /v1/embeddings`. */
export async function embeddings(body: Fields, { catalog, signal }: RouteContext): Promise<Response> {
  const model = readModel(body);
  const texts = readTexts(body, "input", MAX_TEXTS);
  const format = body.oneOf("encoding_format", "float", "base64");
  const options = { dimensions: body.wholeNumber("dimensions", 1), truncate: body.boolean("truncate"), signal };
  body.refuseOthers(BOOKKEEPING);

  const result = await (await catalog.embeddingModel(model, signal)).embed(texts, options);
  const tokens = result.usage.inputTokens;
  return Response.json({
    object: "list",
    data: result.embeddings.map((vector, index) => ({
      object: "embedding",
      index,
      embedding: format === "base64" ? toBase64(new Uint8Array(vector.slice().buffer)) : Array.from(vector),
    })),
    model,
    usage: tokens === undefined ? undefined : { prompt_tokens: tokens, total_tokens: tokens },
  });
}
