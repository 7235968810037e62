export {
  type AdminOperation,
  decodeAdminRequest,
  decodeAdminResponse,
  encodeAdminRequest,
  encodeAdminResponse,
  type EncodedAdminRequest,
  type HealthOperation,
  isHealthOperation,
} from "./admin/codec.js";
export {
  type BodyDecoder,
  contentHeaders,
  type EncodedBody,
  GatheringDecoder,
  JSON_SIZE_HEADER,
  jsonBody,
} from "./body.js";
export { chooseEncoding, compressBody, decompressBody, readContentEncoding } from "./compression.js";
export {
  decodeError,
  encodeError,
  ERROR_CODE_HEADER,
  errorHeaders,
  type ErrorReply,
  readErrorMessage,
  replyError,
  statusOf,
  statusOfError,
} from "./errors.js";
export {
  decodeGenerateBody,
  decodeGenerateResponse,
  encodeEvent,
  encodeGenerateBody,
  EVENT_STREAM,
} from "./generate.js";
export { type BodyFraming, readJsonSize } from "./infer/decoder.js";
export { decodeRawRequest } from "./infer/raw.js";
export { type BinaryChoice, encodeInferRequest, type HttpInferRequest, inferRequestDecoder } from "./infer/request.js";
export { encodeInferResponse, inferResponseDecoder, type ResponseExpectation } from "./infer/response.js";
export { parseJson, type ParseJsonOptions } from "./json/parse.js";
export { stringifyJson, type StringifyJsonOptions } from "./json/stringify.js";
export { matchRoute, type PathParts, queryString, type RouteMatch, type RouteName, routePath } from "./routes.js";
