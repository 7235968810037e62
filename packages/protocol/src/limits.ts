import { InferenceError, invalidArgument } from "./errors.js";
import { closestMatch, describeValue, quote } from "./text.js";

const MIB = 1024 * 1024;

/** Bounds on what a peer can make a client or a server hold. Each is checked before the memory is allocated. */
export interface Limits {
  /** One HTTP body or gRPC message. */
  maxMessageBytes: number;
  /** One compressed body or message, once inflated. */
  maxDecompressedBytes: number;
  /** The JSON part of an HTTP body. */
  maxJsonBytes: number;
  /** Levels of nesting in JSON. */
  maxJsonDepth: number;
  /** Values in JSON that is read whole: generate and admin bodies. Tensor data in an inference is not counted. */
  maxJsonValues: number;
  /** Dimensions of one tensor. */
  maxRank: number;
  /** Tensors in one request or response. */
  maxTensors: number;
  /** Elements of BYTES tensors. Each is an object on the heap, however short it is. */
  maxBytesElements: number;
  /** Parameters of one request, response or tensor. */
  maxParameters: number;
  /** One server-sent event. */
  maxEventBytes: number;
  /** One model config, as text or JSON. */
  maxConfigBytes: number;
  /** Responses that a client holds for one stalled request of a shared stream. */
  maxStreamBufferBytes: number;
  /** All the requests and replies that a server holds at once. */
  maxInFlightBytes: number;
  /** Connections open to a server at once, over HTTP and gRPC together. */
  maxConnections: number;
  /** Streams open on a server at once. */
  maxOpenStreams: number;
  /** Requests waiting for one model whose config sets no queue limit. */
  maxQueuedRequests: number;
  /** Memory held by the requests that wait for one model: inputs, parameters and ids. */
  maxQueuedBytes: number;
  /** Shared-memory regions registered with a server at once. */
  maxRegions: number;
  /** Input bytes that a server has copied out of clients' shared memory, for the requests in flight. */
  maxSharedInputBytes: number;
  /** How long a server waits for the rest of a request once it has begun to arrive. */
  receiveTimeoutMs: number;
}

/** The limits in force unless an option says otherwise. */
export const DEFAULT_LIMITS: Readonly<Limits> = Object.freeze({
  maxMessageBytes: 1024 * MIB,
  maxDecompressedBytes: 512 * MIB,
  maxJsonBytes: 128 * MIB,
  maxJsonDepth: 100,
  maxJsonValues: 1_000_000,
  maxRank: 32,
  maxTensors: 4096,
  maxBytesElements: 2_000_000,
  maxParameters: 1024,
  maxEventBytes: 32 * MIB,
  maxConfigBytes: 4 * MIB,
  maxStreamBufferBytes: 64 * MIB,
  maxInFlightBytes: 4096 * MIB,
  maxConnections: 10_000,
  maxOpenStreams: 10_000,
  maxQueuedRequests: 10_000,
  maxQueuedBytes: 2048 * MIB,
  maxRegions: 8192,
  maxSharedInputBytes: 4096 * MIB,
  receiveTimeoutMs: 120_000,
});

/** Limits as an option: any of them, with the rest left at their defaults. */
export type LimitOptions = { readonly [Name in keyof Limits]?: number | undefined };

/** Fills in the defaults, and refuses a name or a value that cannot be meant. */
export function resolveLimits(options: LimitOptions = {}): Limits {
  const limits = { ...DEFAULT_LIMITS };
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(limits, name)) {
      const meant = closestMatch(name, Object.keys(limits));
      throw invalidArgument(`there is no limit called ${quote(name)}${meant ? `; did you mean ${meant}?` : ""}`);
    }
    if (value === undefined) continue;
    if (!Number.isSafeInteger(value) || value < 1) {
      throw invalidArgument(`${name} must be a positive whole number, but got ${describeValue(value)}`);
    }
    limits[name as keyof Limits] = value;
  }
  return limits;
}

/** The refusal for passing a limit. `what` is the start of the message: "the reply is", "input 'X' has rank". */
export function limitError(limits: Limits, name: keyof Limits, actual: number, what: string): InferenceError {
  const unit = name.endsWith("Bytes") ? " bytes" : name.endsWith("Ms") ? " ms" : "";
  return new InferenceError(
    "RESOURCE_EXHAUSTED",
    `${what} ${actual}${unit}, over the limit of ${limits[name]}${unit}; raise limits.${name} to allow it`,
  );
}

/** Throws {@link limitError} when `actual` is over the limit. */
export function checkLimit(limits: Limits, name: keyof Limits, actual: number, what: string): void {
  if (actual > limits[name]) throw limitError(limits, name, actual, what);
}
