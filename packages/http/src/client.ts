import { type Addresses, type ClientOptions, type Connector, InferenceClient } from "@x/client";
import { checkHttpOptions, HTTP_OPTION_NAMES, type HttpOptions } from "./options.js";
import { chooseSender } from "./senders/choose.js";
import { HttpTransport } from "./transport.js";

/** The options of an {@link HttpClient}. */
export interface HttpClientOptions extends ClientOptions, HttpOptions {}

/**
 * A client for Triton and other KServe v2 servers, over HTTP. It connects on first use.
 * @example
 * await using client = new HttpClient("localhost:8000");
 * const { outputs } = await client.infer("simple", { INPUT0: a, INPUT1: b });
 */
export class HttpClient extends InferenceClient {
  constructor(addresses: Addresses, options: HttpClientOptions = {}) {
    // The base class refuses options that are not an object.
    checkHttpOptions(options ?? {});
    const makeSender = chooseSender(addresses, options ?? {});
    const connector: Connector = {
      protocol: "http",
      defaultPort: 8000,
      connect: (endpoint, settings) => new HttpTransport(makeSender(endpoint, settings), endpoint, settings, options),
    };
    super({ connector, addresses, optionNames: HTTP_OPTION_NAMES, clientClass: HttpClient }, options);
  }
}
