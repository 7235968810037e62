// Helpers that the main entry point exported in a release. They stay so that programs keep working; add none.
export {
  /** @deprecated Internal to xinfer. */
  allocateBytes,
  /** @deprecated Internal to xinfer. */
  ARRAY_TYPES,
  /** @deprecated Internal to xinfer. */
  type ArrayType,
  /** @deprecated Internal to xinfer. */
  asTensor,
  /** @deprecated Internal to xinfer. */
  buildTensor,
  /** @deprecated Internal to xinfer. */
  bytesOf,
  /** @deprecated Internal to xinfer. */
  Channel,
  /** @deprecated Internal to xinfer. */
  type ChannelOptions,
  /** @deprecated Internal to xinfer. */
  checkDatatype,
  /** @deprecated Internal to xinfer. */
  checkLimit,
  /** @deprecated Internal to xinfer. */
  checkParameterName,
  /** @deprecated Internal to xinfer. */
  checkWellFormed,
  /** @deprecated Internal to xinfer. */
  clockMs,
  /** @deprecated Internal to xinfer. */
  closestMatch,
  /** @deprecated Internal to xinfer. */
  codeFromMessage,
  /** @deprecated Internal to xinfer. */
  copyTensorInto,
  /** @deprecated Internal to xinfer. */
  datatypeOfArray,
  /** @deprecated Internal to xinfer. */
  deferred,
  /** @deprecated Internal to xinfer. */
  type Deferred,
  /** @deprecated Internal to xinfer. */
  deliveryOfAnswer,
  /** @deprecated Internal to xinfer. */
  describeValue,
  /** @deprecated Internal to xinfer. */
  didYouMean,
  /** @deprecated Internal to xinfer. */
  elementCount,
  /** @deprecated Internal to xinfer. */
  elementSize,
  /** @deprecated Internal to xinfer. */
  formatShape,
  /** @deprecated Internal to xinfer. */
  getOwn,
  /** @deprecated Internal to xinfer. */
  invalidArgument,
  /** @deprecated Internal to xinfer. */
  isDataOf,
  /** @deprecated Internal to xinfer. */
  isErrorCode,
  /** @deprecated Internal to xinfer. */
  isRecord,
  /** @deprecated Internal to xinfer. */
  joinRows,
  /** @deprecated Internal to xinfer. */
  limitError,
  /** @deprecated Internal to xinfer. */
  LONGEST_TIMER_MS,
  /** @deprecated Internal to xinfer. */
  mapValues,
  /** @deprecated Internal to xinfer. */
  messageOf,
  /** @deprecated Internal to xinfer. */
  narrowInteger,
  /** @deprecated Internal to xinfer. */
  oneLine,
  /** @deprecated Internal to xinfer. */
  parameterValue,
  /** @deprecated Internal to xinfer. */
  plainValues,
  /** @deprecated Internal to xinfer. */
  quote,
  /** @deprecated Internal to xinfer. */
  readByteStrings,
  /** @deprecated Internal to xinfer. */
  readRequestParameters,
  /** @deprecated Internal to xinfer. */
  RELEASE_FROM_BYTES,
  /** @deprecated Internal to xinfer. */
  releaseMemory,
  /** @deprecated Internal to xinfer. */
  releaseMessage,
  /** @deprecated Internal to xinfer. */
  resolveLimits,
  /** @deprecated Internal to xinfer. */
  sameShape,
  /** @deprecated Internal to xinfer. */
  setOwn,
  /** @deprecated Internal to xinfer. */
  shapeFits,
  /** @deprecated Internal to xinfer. */
  sliceRows,
  /** @deprecated Internal to xinfer. */
  STATUS_NAMES,
  /** @deprecated Internal to xinfer. */
  toInferenceError,
  /** @deprecated Internal to xinfer. */
  totalByteSize,
  /** @deprecated Internal to xinfer. */
  type TypedParameter,
  /** @deprecated Internal to xinfer. */
  typeParameter,
  /** @deprecated Internal to xinfer. */
  withholdData,
  /** @deprecated Internal to xinfer. */
  writeRequestParameters,
  /** @deprecated Internal to xinfer. */
  writeTensorBytes,
} from "./internal.js";
