export {
  type Datatype,
  double,
  type ErrorCode,
  InferenceError,
  type InferResponse,
  isInferenceError,
  type ModelConfig,
  type ModelConfigInit,
  Tensor,
  tensor,
  type TensorLike,
} from "@x/protocol";
export type { Logger } from "@x/runtime/internal";
export type { ServerTlsOptions } from "./contracts/service.js";
export {
  type BatchRequest,
  type Counter,
  defineModel,
  type ExecutionContext,
  type Gauge,
  type Histogram,
  type InputDeclaration,
  type InputDeclarations,
  type InputsOf,
  type Metric,
  type MetricLabels,
  type MetricOptions,
  type ModelContext,
  type ModelDeclarations,
  type ModelDefinition,
  type ModelLog,
  type ModelMetrics,
  type ModelReply,
  type ModelRequest,
  type ModelSequence,
  type OutputDeclaration,
  type OutputDeclarations,
  type OutputsOf,
  type OutputValue,
  type ResponseOptions,
  type TraceContext,
} from "@x/runtime";
export type { ApiName, ApiRestriction } from "./core/restricted-apis.js";
export type { MetricsOptions } from "./observability/model-metrics.js";
export type { LogFormat, LogOptions } from "./observability/server-log.js";
export type { TraceLevel, TraceOptions } from "./observability/trace-settings.js";
export { checkRepository, inspectRepository } from "./offline.js";
export type { InspectOptions, RepositoryModel, RepositoryProblem, RepositoryReport } from "./repository/inspect.js";
export type { ModelControlMode } from "./repository/settings.js";
export { serve } from "./serve.js";
export type { ListenOptions, ServeOptions } from "./server/options.js";
export type { Server } from "./server/server.js";
export type { FailureOptions, FaultOptions, Faults } from "./testing/faults.js";
export type { RecordedRequest } from "./testing/recorder.js";
export { standIn, type StandInSource } from "./testing/stand-in.js";
