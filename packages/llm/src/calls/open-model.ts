import type { InferenceClient, ModelHandle, ModelHandleOptions } from "@x/client";
import { wrongValue } from "@x/client/internal";
import { readTokenizer } from "../tokenizer/load.js";
import type { Tokenizer } from "../tokenizer/tokenizer.js";
import type { TokenizerSource } from "../tokenizer/types.js";
import { shareDeadline } from "./deadline.js";

/** The options that every kind of model is opened with, beside those of a call. */
export const OPEN_NAMES = ["version", "waitUntilReady", "tokenizer"] as const;

/** A model's handle, and the way to its tokenizer, which is worth loading only once the model is known to suit. */
export interface RemoteModel {
  readonly handle: ModelHandle;
  readonly loadTokenizer: (fileNames: readonly string[]) => Promise<Tokenizer | undefined>;
}

/** Asks the server about a model. The options' `signal` and `timeoutMs` cover loading the tokenizer too. */
export async function openModel(
  client: InferenceClient,
  name: string,
  options: ModelHandleOptions & { readonly tokenizer?: TokenizerSource | undefined },
): Promise<RemoteModel> {
  if (typeof client?.model !== "function") throw wrongValue("client", "an HttpClient or a GrpcClient", client);
  const { signal, timeoutMs, headers, retry, query, version, waitUntilReady, tokenizer } = options;
  const remaining = shareDeadline({ signal, timeoutMs });
  const handle = await client.model(name, { signal, timeoutMs, headers, retry, query, version, waitUntilReady });
  return {
    handle,
    loadTokenizer: async (fileNames) =>
      tokenizer === undefined ? undefined : readTokenizer(tokenizer, fileNames, remaining()),
  };
}
