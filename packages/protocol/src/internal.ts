// What only the other xinfer packages need. It is not public API, and programs should not import it.
export { asHavingRun, codeFromMessage, deliveryOfAnswer, isModelFailure, refusalIn } from "./error-phrases.js";
export { invalidArgument, isErrorCode, messageOf, STATUS_NAMES, toInferenceError } from "./errors.js";
export { checkLimit, limitError, resolveLimits } from "./limits.js";
export { getOwn, isRecord, mapValues, setOwn } from "./records.js";
export { Channel, type ChannelOptions, type Deferred, deferred } from "./service/channel.js";
export { clockMs, LONGEST_TIMER_MS, within } from "./service/clock.js";
export { isDouble, narrowInteger, type TypedParameter, typeParameter } from "./service/parameters.js";
export {
  checkParameterName,
  parameterValue,
  readRequestParameters,
  writeRequestParameters,
} from "./service/reserved-parameters.js";
export { copyTensorInto, totalByteSize, writeTensorBytes } from "./tensor/binary.js";
export { readByteStrings } from "./tensor/byte-strings.js";
export { asTensor, buildTensor, checkDatatype } from "./tensor/create.js";
export {
  allocateBytes,
  ARRAY_TYPES,
  type ArrayType,
  bytesOf,
  datatypeOfArray,
  elementSize,
  isDataOf,
} from "./tensor/datatypes.js";
export { packedForm } from "./tensor/packed.js";
export { expectGarbage } from "./tensor/heap-reserve.js";
export { largeBuffers, RELEASE_FROM_BYTES, releaseMemory, releaseMessage } from "./tensor/release.js";
export { joinRows, sliceRows } from "./tensor/rows.js";
export { elementCount, formatShape, sameShape, shapeFits } from "./tensor/shape.js";
export { countElements, plainValues, withholdData, withShape } from "./tensor/tensor.js";
export { checkWellFormed, closestMatch, describeValue, didYouMean, oneLine, quote } from "./text.js";
export {
  allocatePooled,
  decodeUtf8,
  encodeUtf8,
  fromBase64,
  joinBytes,
  nextTurn,
  textView,
  toBase64,
  unrefTimer,
  utf8Length,
} from "./platform/index.js";
export { conventionalAttributes } from "./service/span-attributes.js";
