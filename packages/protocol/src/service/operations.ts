import type { ModelConfig } from "../config/types.js";
import type {
  CudaRegionRegistration,
  CudaRegionStatus,
  InferenceStatistics,
  LoadModelRequest,
  LogSettingValues,
  ModelIndexEntry,
  ModelMetadata,
  ModelReference,
  ServerMetadata,
  SystemRegionStatus,
  TraceSettingValues,
} from "./admin.js";
import type { Cancellation } from "./cancellation.js";
import type { InferRequest, InferResponse } from "./inference.js";
import type { Span } from "./span.js";

type Nothing = Record<string, never>;
/** A region's name, or `""` for all regions of the kind. */
type Region = { readonly name: string };

/** Every operation that has one request and one response. */
export interface Operations {
  serverLive: { request: Nothing; response: boolean };
  serverReady: { request: Nothing; response: boolean };
  modelReady: { request: ModelReference; response: boolean };
  serverMetadata: { request: Nothing; response: ServerMetadata };
  modelMetadata: { request: ModelReference; response: ModelMetadata };
  modelConfig: { request: ModelReference; response: ModelConfig };
  /** An empty model name asks for all models. */
  modelStatistics: { request: ModelReference; response: InferenceStatistics };
  repositoryIndex: { request: { readonly ready: boolean }; response: ModelIndexEntry[] };
  loadModel: { request: LoadModelRequest; response: void };
  unloadModel: { request: { readonly model: string; readonly unloadDependents: boolean }; response: void };
  /** Reads when `settings` is empty. An empty model name means the global settings. */
  traceSettings: {
    request: { readonly model: string; readonly settings: TraceSettingValues };
    response: TraceSettingValues;
  };
  /** Reads when `settings` is empty. */
  logSettings: { request: { readonly settings: LogSettingValues }; response: LogSettingValues };
  systemSharedMemoryStatus: { request: Region; response: SystemRegionStatus[] };
  systemSharedMemoryRegister: { request: SystemRegionStatus; response: void };
  systemSharedMemoryUnregister: { request: Region; response: void };
  cudaSharedMemoryStatus: { request: Region; response: CudaRegionStatus[] };
  cudaSharedMemoryRegister: { request: CudaRegionRegistration; response: void };
  cudaSharedMemoryUnregister: { request: Region; response: void };
  infer: { request: InferRequest; response: InferResponse };
}

/** The name of an operation. */
export type Operation = keyof Operations;
/** What an operation takes. */
export type RequestOf<Name extends Operation> = Operations[Name]["request"];
/** What an operation gives. */
export type ResponseOf<Name extends Operation> = Operations[Name]["response"];

/** The compression algorithms of both transports. */
export type Compression = "gzip" | "deflate";

/** What goes with a request, besides its content. */
export interface CallContext {
  /** Fires on an abort, a deadline or a lost caller. The callee then stops and fails promptly with its reason. */
  readonly cancellation: Cancellation;
  /**
   * The deadline, as a `clockMs()` time. It is only for forwarding: whoever sets it also fires `cancellation` when it
   * expires.
   */
  readonly deadlineMs?: number | undefined;
  /** With names in lower case. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
  /** HTTP only. A list repeats its key. */
  readonly query?: Readonly<Record<string, string | readonly string[]>> | undefined;
  /** How to compress the request. */
  readonly compression?: Compression | undefined;
  /** HTTP only: how the server is asked to compress the response. */
  readonly responseCompression?: Compression | undefined;
  /** Present when the call is traced. */
  readonly span?: Span | undefined;
}

/** The interface between callers and servers: transports implement it, and so does the server core. */
export interface InferenceService<Call extends CallContext = CallContext> {
  /** Runs one operation. Fails only by rejecting, with an `InferenceError`. */
  unary<Name extends Operation>(operation: Name, request: RequestOf<Name>, call: Call): Promise<ResponseOf<Name>>;
  /** Every response of one request. Leaving the loop early cancels it; any failure throws an `InferenceError`. */
  inferStream(request: InferRequest, call: Call): AsyncIterable<InferResponse>;
}
