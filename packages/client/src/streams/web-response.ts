import { InferenceError, type InferResponse } from "@x/protocol";
import { isRecord, toInferenceError } from "@x/protocol/internal";
import { toGenerateResponse } from "@x/protocol/generate";
import { encodeError, encodeEvent, errorHeaders, EVENT_STREAM, statusOfError, stringifyJson } from "@x/protocol/http";

const encoder = new TextEncoder();
/** Without these, caches and nginx hold chunks back. */
const STREAMING = { "cache-control": "no-cache, no-transform", "x-accel-buffering": "no" };
/** A browser must not take a model's text for a page. */
const NO_SNIFFING = { "x-content-type-options": "nosniff" };

/** What `ResponseStream.toResponse` does. */
export async function toWebResponse<T>(
  source: Required<Pick<AsyncIterator<T, undefined>, "next" | "return">>,
  map: ((response: T) => string | Uint8Array) | undefined,
): Promise<Response> {
  const read = async (): Promise<Uint8Array | undefined> => {
    try {
      const { done, value } = await source.next();
      return done ? undefined : toBytes(map ? map(value) : encodeEvent(stringifyJson(asJson(value))));
    } catch (error) {
      await source.return();
      throw error;
    }
  };

  let first: Uint8Array | undefined;
  try {
    first = await read();
  } catch (error) {
    // Anything else is a fault of `map`, which is the caller's to see.
    if (!(error instanceof InferenceError)) throw error;
    const headers = { "content-type": "application/json", ...NO_SNIFFING, ...Object.fromEntries(errorHeaders(error)) };
    return new Response(encodeError(error), { status: statusOfError(error), headers });
  }

  let isCancelled = false;
  const body = new ReadableStream<Uint8Array>(
    {
      start: (controller) => (first ? controller.enqueue(first) : controller.close()),
      async pull(controller) {
        try {
          const chunk = await read();
          if (isCancelled) return;
          if (chunk) controller.enqueue(chunk);
          else controller.close();
        } catch (error) {
          // Plain text has no way to say that it is incomplete, except for a cut connection.
          if (map || isCancelled) throw error;
          controller.enqueue(toBytes(encodeEvent(encodeError(toInferenceError(error)))));
          controller.close();
        }
      },
      async cancel() {
        isCancelled = true;
        await source.return();
      },
    },
    { highWaterMark: 0 },
  );
  const contentType = `${map ? "text/plain" : EVENT_STREAM}; charset=utf-8`;
  return new Response(body, { headers: { "content-type": contentType, ...STREAMING, ...NO_SNIFFING } });
}

function toBytes(chunk: unknown): Uint8Array {
  if (typeof chunk === "string") return encoder.encode(chunk);
  if (ArrayBuffer.isView(chunk)) return chunk as Uint8Array;
  throw new TypeError(`the function given to toResponse must return a string or bytes, but returned ${typeof chunk}`);
}

/** A response with tensors takes the flat form of the generate routes. */
function asJson(response: unknown): unknown {
  const { outputs, parameters } = response as Partial<InferResponse>;
  return isRecord(outputs) && isRecord(parameters) ? toGenerateResponse(response as InferResponse) : response;
}
