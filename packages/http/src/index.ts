export * from "@x/client/essentials";
export { HttpClient, type HttpClientOptions } from "./client.js";
export {
  generateRequestBody,
  parseResponseBody,
  type RequestBody,
  type RequestBodyOptions,
  type ResponseBodyOptions,
} from "./offline-bodies.js";
export type { Fetch, FetchInit, HttpOptions, KeepAliveOptions, UndiciOptions } from "./options.js";
