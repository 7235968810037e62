export type {
  Interceptor,
  Replica,
  StreamAttempt,
  StreamCalls,
  StreamResult,
  UnaryAttempt,
  UnaryCalls,
  UnaryResult,
} from "./interceptor.js";
export type { Connector, Endpoint, GenerateRoutes, TlsOptions, Transport, TransportSettings } from "./transport.js";
export type { AdminClient } from "./admin-client.js";
export type { CallEndEvent, CallRetryEvent, CallStartEvent, ReplicaEvent } from "./calls/diagnostics.js";
export { InferenceClient } from "./inference-client.js";
export { basicAuth, type Credentials } from "./interceptors/basic-auth.js";
export { logging, type LoggingOptions, type LogWriter } from "./interceptors/logging.js";
export type { HeaderSource, HeaderValues } from "./options/headers.js";
export type { ClientRetryOptions, RetryBudgetOptions, RetryOptions } from "./options/retry.js";
export type {
  Addresses,
  AllRegions,
  CallOptions,
  ClientOptions,
  ClientTarget,
  CloseOptions,
  CudaRegionOptions,
  GenerateStreamOptions,
  InferOptions,
  InferStreamOptions,
  Inputs,
  LoadModelOptions,
  ModelOptions,
  OutputOptions,
  QueryValue,
  RepositoryIndexOptions,
  StreamLimits,
  SystemRegionOptions,
  UnloadModelOptions,
} from "./options/types.js";
export type { DnsOptions, Resolver } from "./replicas/discovery.js";
export type {
  LogSettings,
  LogSettingsUpdate,
  TraceLevel,
  TraceSettings,
  TraceSettingsUpdate,
} from "./requests/settings.js";
export type { PipeRequest, PipeResult, SendOptions } from "./streams/pipe.js";
export type { ResponseStream } from "./streams/response-stream.js";
export type { Session, SessionOptions, SharedStream, SharedStreamOpener } from "./streams/session.js";
export type { Sequence, SequenceOptions, StepOptions } from "./streams/sequence.js";
export type { BatchedCallOptions, Batcher, BatcherOptions } from "./models/batcher.js";
export type { Classification, ClassOptions } from "./models/classify.js";
export type { TensorDescription } from "./models/description.js";
export type { BatchProgress, InferBatchOptions } from "./models/infer-batch.js";
export type { ClassifyBatchOptions, ClassifyOptions, ModelHandle, ModelHandleOptions } from "./models/model-handle.js";
export type { GenerateInputs, GenerateReply } from "./models/generate-types.js";
export type { PaddingOptions, PaddingValue } from "./models/padding.js";
export { type PixelOptions, pixelsToTensor, type RawPixels } from "./models/pixels.js";
export type { BatchingOptions, ModelInferOptions } from "./models/rows.js";
export type {
  InputValue,
  ModelInputs,
  ModelName,
  ModelResponse,
  ModelSignature,
  OutputName,
  TensorSignature,
} from "./models/signature.js";
export type { TraceEvent } from "./tracing/chrome-trace.js";
export { Tracer, type TracerOptions } from "./tracing/tracer.js";
export * from "./deprecated.js";
