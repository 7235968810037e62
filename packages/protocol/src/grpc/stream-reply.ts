import { asHavingRun, codeFromMessage, deliveryOfAnswer } from "../error-phrases.js";
import { InferenceError, isErrorCode } from "../errors.js";
import type { InferRequest, InferResponse } from "../service/inference.js";
import type { WireEntry } from "../service/reserved-parameters.js";
import type { EncodedMessage } from "./encoded-message.js";
import { FINAL_RESPONSE, malformedReply, readResponseFields, toResponse, writeResponse } from "./infer-response.js";
import { findEntry } from "./parameters.js";
import type { DecodeOptions } from "./tensor-entries.js";
import { WireReader } from "./wire-reader.js";
import { WireWriter } from "./wire-writer.js";

/** With this header set to "true", a failure of a running request ends the stream with its status. */
export const STATUS_ERRORS_HEADER = "triton_grpc_error";

/** With this header set to "true", our server adds the code to errors on a stream. Other servers ignore it. */
export const ERROR_CODES_HEADER = "xinfer-error-codes";

/**
 * To a caller that sent {@link ERROR_CODES_HEADER}, our server ends an idle stream with OK and this trailer when it
 * stops: every request that has no reply was never read.
 */
export const STOPPING_TRAILER = "xinfer-stopping";

const ERROR_CODE = "xinfer_error_code";

/** What goes with a response on a stream. */
export interface StreamReplyOptions {
  /** Whether the request has ended. Triton leaves it out when it refuses a request before scheduling it. */
  readonly final?: boolean | undefined;
  readonly error?: InferenceError | undefined;
  /** Whether the caller sent {@link ERROR_CODES_HEADER}. */
  readonly errorCodes?: boolean | undefined;
}

/** One message of `ModelStreamInfer`. */
export interface StreamReply {
  /** The request that it answers. */
  readonly id: string;
  /** Whether that request has ended. Absent from servers that do not say. */
  readonly final: boolean | undefined;
  readonly error: InferenceError | undefined;
  /** Whether it only marks the end of the request, and is no response of the model's. */
  readonly endOnly: boolean;
  /** Makes the response. Call it at most once. */
  read(requested?: InferRequest["outputs"]): InferResponse;
}

/** Writes a `ModelStreamInferResponse`. */
export function encodeStreamReply(
  response: InferResponse,
  { final, error, errorCodes }: StreamReplyOptions,
): EncodedMessage {
  const writer = new WireWriter();
  // An empty message would read as success.
  if (error) writer.string(1, error.details || error.code);
  const flags: WireEntry[] = [];
  if (final !== undefined) flags.push([FINAL_RESPONSE, { type: "bool", value: final }]);
  if (error && errorCodes) flags.push([ERROR_CODE, { type: "string", value: error.code }]);
  const start = writer.begin(2);
  writeResponse(writer, response, flags);
  writer.end(start);
  return writer.finish();
}

/** Reads a `ModelStreamInferResponse`, or the bare `ModelInferResponse` that MLServer sends in its place. */
export function decodeStreamReply(bytes: Uint8Array, options: DecodeOptions = {}): StreamReply {
  const { errorMessage, reader } = unwrap(bytes);
  const fields = readResponseFields(reader, options);
  const flag = findEntry(fields.parameters, FINAL_RESPONSE)?.value;
  const final = typeof flag === "boolean" ? flag : undefined;
  let error: InferenceError | undefined;
  if (errorMessage) {
    const stated = findEntry(fields.parameters, ERROR_CODE)?.value;
    // A refusal has no flag, and is of the request itself; a later failure is the model's.
    const code = isErrorCode(stated)
      ? stated
      : codeFromMessage(errorMessage, final === undefined ? "INVALID_ARGUMENT" : "INTERNAL");
    // Our own server, which states the code, never lets a model's error read as a refusal.
    const mayBeRefusal = final === undefined || (final && stated !== undefined);
    const delivery = mayBeRefusal ? deliveryOfAnswer(code, errorMessage) : final ? "answered" : "unknown";
    error = new InferenceError(code, errorMessage, { delivery });
    if (!mayBeRefusal) error = asHavingRun(error, fields.model);
  }
  const endOnly = final === true && fields.outputs.length === 0 && fields.parameters.length === 1;
  return { id: fields.id, final, error, endOnly, read: (requested) => toResponse(fields, requested) };
}

/** The wrapper's error, and a reader of the response. The wrapper has only fields 1 and 2, which tells the two apart. */
function unwrap(bytes: Uint8Array): { errorMessage: string; reader: WireReader } {
  const reader = new WireReader(bytes);
  let errorMessage = "";
  let start = 0;
  let end = 0;
  try {
    while (reader.more) {
      const tag = reader.tag();
      if (tag === 0x0a) errorMessage = reader.bytes.toString("utf8", reader.delimited(), reader.position);
      else if (tag === 0x12) [start, end] = [reader.delimited(), reader.position];
      else if (tag === 0x1a || tag === 0x2a) return { errorMessage: "", reader: new WireReader(bytes) };
      else reader.skip(tag);
    }
    if (!errorMessage && end === 0) throw new Error("it has neither a response nor an error");
  } catch (error) {
    throw malformedReply(error);
  }
  reader.position = start;
  reader.end = end;
  return { errorMessage, reader };
}
