// What only the other xinfer packages need. It is not public API, and programs should not import it.
export { checkSignal, onAbort } from "./calls/signals.js";
export {
  checkChoice,
  checkCount,
  checkDuration,
  checkFlag,
  checkName,
  checkOptionNames,
  wrongValue,
} from "./options/check.js";
export { callOptionNames } from "./options/names.js";
export { buildInferRequest } from "./requests/inference.js";
export { createStream } from "./streams/create-stream.js";
export type { StreamSink } from "./streams/response-stream.js";
export { parseTraceparent } from "./tracing/traceparent.js";
