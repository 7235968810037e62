import type { InferOptions, Inputs } from "@x/client";
import { buildInferRequest, checkFlag, checkOptionNames } from "@x/client/internal";
import { Cancellation, type InferResponse, type LimitOptions } from "@x/protocol";
import { encodeUtf8, joinBytes, resolveLimits } from "@x/protocol/internal";
import {
  contentHeaders,
  decompressBody,
  encodeInferRequest,
  inferResponseDecoder,
  readContentEncoding,
  readJsonSize,
  replyError,
} from "@x/protocol/http";

/** What {@link generateRequestBody} puts in a body. */
export interface RequestBodyOptions extends Pick<
  InferOptions,
  "id" | "outputs" | "parameters" | "priority" | "queueTimeoutMs" | "sequence"
> {
  /** `false` makes the body, and the reply that it asks for, plain JSON. */
  readonly binaryData?: boolean | undefined;
}

/** The body of an inference request. */
export interface RequestBody {
  readonly body: Uint8Array<ArrayBuffer>;
  /** The size in bytes of the JSON at its start. Absent when it is all JSON. */
  readonly jsonByteSize: number | undefined;
  /** The headers to send with it. */
  readonly headers: Record<string, string>;
}

/** What a reply's headers said about the body given to {@link parseResponseBody}. */
export interface ResponseBodyOptions {
  /** `Inference-Header-Content-Length`. Leave it out for a body that is all JSON. */
  readonly jsonByteSize?: number | string | null | undefined;
  /** `Content-Encoding`, if the body is still compressed. `fetch` has already inflated it. */
  readonly contentEncoding?: string | null | undefined;
  readonly limits?: LimitOptions | undefined;
}

const REQUEST_NAMES = new Set([
  "id",
  "outputs",
  "parameters",
  "priority",
  "queueTimeoutMs",
  "sequence",
  "binaryData",
] satisfies (keyof RequestBodyOptions)[]);
const RESPONSE_NAMES = new Set(["jsonByteSize", "contentEncoding", "limits"] satisfies (keyof ResponseBodyOptions)[]);

/** The body of an inference request, to be sent by other means, such as a cloud provider's SDK. It is a copy of the inputs. */
export function generateRequestBody(inputs: Inputs, options: RequestBodyOptions = {}): RequestBody {
  checkOptionNames(options, REQUEST_NAMES, "generateRequestBody");
  // The model's name is part of the path, and not of the body.
  const encoded = encodeInferRequest(
    buildInferRequest("model", inputs, options),
    checkFlag(options.binaryData ?? true, "binaryData"),
  );
  const body = joinBytes(encoded.chunks);
  const headers: Record<string, string> = {};
  const flat = contentHeaders(encoded);
  for (let index = 0; index < flat.length; index += 2) headers[flat[index]!] = flat[index + 1]!;
  return { body, jsonByteSize: encoded.jsonByteSize, headers };
}

/** Decodes the body of an inference reply that came by other means. A body that holds an error rejects with it. */
export async function parseResponseBody(
  body: Uint8Array | ArrayBuffer | string,
  options: ResponseBodyOptions = {},
): Promise<InferResponse> {
  checkOptionNames(options, RESPONSE_NAMES, "parseResponseBody");
  const limits = resolveLimits(options.limits);
  const encoding = readContentEncoding(options.contentEncoding ?? undefined);
  const jsonByteSize = readJsonSize(options.jsonByteSize?.toString());
  try {
    const bytes = typeof body === "string" ? encodeUtf8(body) : ArrayBuffer.isView(body) ? body : new Uint8Array(body);
    const decoder = inferResponseDecoder(
      { model: "" },
      { jsonByteSize, byteSize: encoding ? undefined : bytes.length },
      limits,
    );
    if (encoding) return await decompressBody(bytes, encoding, decoder, limits, new Cancellation());
    decoder.push(bytes);
    return decoder.end();
  } catch (error) {
    throw replyError(error, "the server");
  }
}
