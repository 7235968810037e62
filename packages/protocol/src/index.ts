export { fromConfigDataType, toConfigDataType } from "./config/datatypes.js";
export type {
  BatchInput,
  BatchOutput,
  ConfigDataType,
  Init,
  ModelConfig,
  ModelConfigInit,
  ModelDynamicBatching,
  ModelEnsembleStep,
  ModelEnsembling,
  ModelInput,
  ModelInstanceGroup,
  ModelOutput,
  ModelQueuePolicy,
  ModelSequenceBatching,
  ModelVersionPolicy,
  ModelWarmup,
} from "./config/types.js";
export {
  type Delivery,
  type ErrorCode,
  InferenceError,
  type InferenceErrorOptions,
  isInferenceError,
} from "./errors.js";
export { DEFAULT_LIMITS, type LimitOptions, type Limits } from "./limits.js";
export type {
  CudaRegionRegistration,
  CudaRegionStatus,
  InferenceStatistics,
  LoadModelRequest,
  LogSettingValues,
  ModelIndexEntry,
  ModelMetadata,
  ModelReference,
  ModelStatistics,
  ServerMetadata,
  StatisticDuration,
  SystemRegionStatus,
  TensorMetadata,
  TraceSettingValues,
} from "./service/admin.js";
export { Cancellation } from "./service/cancellation.js";
export type {
  GenerateRequest,
  GenerateResponse,
  GenerateScalar,
  InferRequest,
  InferResponse,
  RequestedOutput,
  SequenceId,
  SequenceStep,
  Tensors,
} from "./service/inference.js";
export type {
  CallContext,
  Compression,
  InferenceService,
  Operation,
  Operations,
  RequestOf,
  ResponseOf,
} from "./service/operations.js";
export { type Double, double, isDouble, type Parameters, type ParameterValue } from "./service/parameters.js";
export type { Span, SpanFacts, SpanOrigin, SpanSource } from "./service/span.js";
export { type FromBytesOptions, tensorByteSize, tensorFromBytes, tensorToBytes } from "./tensor/binary.js";
export { type NaturalDatatype, tensor, type TensorOptions, type TensorValues } from "./tensor/create.js";
export {
  type DataByDatatype,
  type Datatype,
  DATATYPES,
  isDatatype,
  type NumericData,
  type NumericDatatype,
} from "./tensor/datatypes.js";
export type { Shape } from "./tensor/shape.js";
export {
  type ElementOf,
  type Nested,
  type SharedMemoryOwner,
  type SharedMemoryRange,
  Tensor,
  type TensorLike,
} from "./tensor/tensor.js";
export * from "./deprecated.js";
