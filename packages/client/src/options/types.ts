import type {
  Compression,
  LimitOptions,
  ModelConfigInit,
  NumericData,
  ParameterValue,
  SequenceId,
  SharedMemoryRange,
  SpanSource,
  TensorLike,
} from "@x/protocol";
import type { Interceptor } from "../interceptor.js";
import type { DnsOptions } from "../replicas/discovery.js";
import type { Connector, TlsOptions } from "../transport.js";
import type { HeaderSource } from "./headers.js";
import type { ClientRetryOptions, RetryOptions } from "./retry.js";

/** One server, or several replicas of it: `"host:port"`, a URL, or `"dns:///name:port"` for all addresses of a name. */
export type Addresses = string | URL | readonly (string | URL)[];

/** Servers, and the protocol that reaches them. */
export interface ClientTarget {
  readonly connector: Connector;
  readonly addresses: Addresses;
  /** The client options that the connector reads itself, so that they are not refused as unknown. */
  readonly optionNames?: readonly string[] | undefined;
  /** The class whose methods the client's replicas and clones have. Its constructor is not run for them. */
  readonly clientClass?: (new (...args: never[]) => object) | undefined;
}

/** The options of every client. */
export interface ClientOptions {
  /** Sent with every call. A function is called before each attempt, so it can return a fresh token. */
  readonly headers?: HeaderSource | undefined;
  /** Turns TLS on for addresses without a scheme, and configures it. */
  readonly tls?: boolean | TlsOptions | undefined;
  /** The deadline of each call that sets none. By default there is none. */
  readonly timeoutMs?: number | undefined;
  /** The largest request or reply. Short for `limits.maxMessageBytes`. */
  readonly maxMessageBytes?: number | undefined;
  readonly limits?: LimitOptions | undefined;
  /** `false` turns retries off. */
  readonly retry?: boolean | ClientRetryOptions | undefined;
  /** The default compression of inference requests. */
  readonly compression?: Compression | undefined;
  /** The first is the outermost. */
  readonly interceptors?: readonly Interceptor[] | undefined;
  /** A `Tracer`, or `openTelemetry()` from `@x/client/opentelemetry`. */
  readonly tracer?: SpanSource | undefined;
  /** Treats each address that a host name resolves to as a replica. */
  readonly dns?: boolean | DnsOptions | undefined;
}

/** One value of a query parameter. */
export type QueryValue = string | number | boolean | bigint;

/** The options of every call. */
export interface CallOptions {
  readonly signal?: AbortSignal | undefined;
  /** The deadline, retries included. `Infinity` lifts the client's. */
  readonly timeoutMs?: number | undefined;
  /** Added to the client's headers, and winning over them. */
  readonly headers?: HeaderSource | undefined;
  readonly retry?: boolean | RetryOptions | undefined;
  /** HTTP only. A list repeats its key. */
  readonly query?: Readonly<Record<string, QueryValue | readonly QueryValue[] | undefined>> | undefined;
}

/** The options of a call about one model. */
export interface ModelOptions extends CallOptions {
  /** By default, the server's choice. */
  readonly version?: string | number | undefined;
}

/** How one output is to be returned. */
export interface OutputOptions {
  /** Return this many of the top classes, as BYTES of `score:index[:label]`. */
  readonly classification?: number | undefined;
  /** An array or tensor to decode into, or shared memory for the server to write to. */
  readonly into?: NumericData | SharedMemoryRange | TensorLike | undefined;
}

/** The inputs of a request, by name. */
export type Inputs = Readonly<Record<string, TensorLike>>;

/** The options of an inference request. */
export interface InferOptions<OutputName extends string = string> extends ModelOptions {
  /** Comes back in the response, and appears in the server's messages. */
  readonly id?: string | undefined;
  /** The outputs to return. By default, all. */
  readonly outputs?: readonly OutputName[] | { readonly [Name in OutputName]?: OutputOptions } | undefined;
  /** Handed to the model. A whole number is sent as an integer unless it is wrapped in `double()`. */
  readonly parameters?: Readonly<Record<string, ParameterValue | undefined>> | undefined;
  /** 1 is the highest. */
  readonly priority?: number | bigint | undefined;
  /** How long the request may wait in the server's queue, if the model's config lets requests set that. */
  readonly queueTimeoutMs?: number | undefined;
  /** How to compress the request. `false` overrides the client's setting. */
  readonly compression?: Compression | false | undefined;
  /** HTTP only: how the server is asked to compress the response. */
  readonly responseCompression?: Compression | undefined;
  readonly sequence?:
    | { readonly id: SequenceId; readonly start?: boolean | undefined; readonly end?: boolean | undefined }
    | undefined;
}

/** Time limits within a stream. Time that the reader itself takes does not count. */
export interface StreamLimits {
  /** The longest wait for the first response, retries included. */
  readonly firstResponseTimeoutMs?: number | undefined;
  /** The longest wait between one response and the next, or the end. */
  readonly idleTimeoutMs?: number | undefined;
}

/** The options of `inferStream`. */
export interface InferStreamOptions<OutputName extends string = string>
  extends InferOptions<OutputName>, StreamLimits {}

/** The options of `generateStream`. */
export interface GenerateStreamOptions extends ModelOptions, StreamLimits {}

/** The options of `getModelRepositoryIndex`. */
export interface RepositoryIndexOptions extends CallOptions {
  /** List only the models that are ready. */
  readonly ready?: boolean | undefined;
}

/** The options of `loadModel`. */
export interface LoadModelOptions extends CallOptions {
  /** Replaces the model's config file: an object, JSON text, or the text of a `config.pbtxt`. */
  readonly config?: ModelConfigInit | string | undefined;
  /** Replaces the model's folder, by path within it, such as `1/model.onnx`. Needs `config` too. */
  readonly files?: Readonly<Record<string, Uint8Array | string>> | undefined;
}

/** The options of `unloadModel`. */
export interface UnloadModelOptions extends CallOptions {
  /** Also unload the models that were loaded for this one, such as an ensemble's steps. */
  readonly unloadDependents?: boolean | undefined;
}

/** A region of system shared memory, for `registerSystemSharedMemory`. */
export interface SystemRegionOptions extends CallOptions {
  /** The name of the shared-memory object, such as `/images`. */
  readonly key: string;
  readonly byteSize: number;
  /** Where the region starts within the object, in bytes: a multiple of the page size. */
  readonly offset?: number | undefined;
}

/** A region of CUDA memory, for `registerCudaSharedMemory`. */
export interface CudaRegionOptions extends CallOptions {
  /** The 64 bytes of the IPC handle, or their base64. */
  readonly rawHandle: Uint8Array | string;
  /** The GPU's index, as the server sees it. */
  readonly deviceId: number;
  readonly byteSize: number;
}

/** Selects every system region or every CUDA region, including those that other clients registered. */
export interface AllRegions extends CallOptions {
  readonly all: true;
}

/** The options of `close`. */
export interface CloseOptions {
  /** How long calls in flight may take to finish before they are cancelled. 3,000 by default. */
  readonly timeoutMs?: number | undefined;
}
