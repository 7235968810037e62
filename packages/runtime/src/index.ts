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
export type { TraceContext } from "./contracts/job.js";
export type {
  BatchRequest,
  ExecutionContext,
  ModelContext,
  ModelReply,
  ModelRequest,
  ModelSequence,
  ResponseOptions,
} from "./model/context.js";
export {
  defineModel,
  type InputDeclaration,
  type InputDeclarations,
  type InputsOf,
  type ModelDeclarations,
  type ModelDefinition,
  type OutputDeclaration,
  type OutputDeclarations,
  type OutputsOf,
  type OutputValue,
} from "./model/definition.js";
export type { ModelLog } from "./model/log.js";
export type { Counter, Gauge, Histogram, Metric, MetricLabels, MetricOptions, ModelMetrics } from "./model/metrics.js";
