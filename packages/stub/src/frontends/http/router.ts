import { InferenceError, isInferenceError } from "@x/protocol";
import { limitError, messageOf, oneLine, toInferenceError } from "@x/protocol/internal";
import { matchRoute, type RouteMatch } from "@x/protocol/http";
import type { FrontEndOptions, ServerService } from "../../contracts/service.js";
import { serveAdmin } from "./admin.js";
import type { Exchange } from "./exchange.js";
import { serveGenerate, serveGenerateStream } from "./generate.js";
import { serveInfer } from "./infer.js";

/** Sends each request to its route, and turns whatever goes wrong there into a reply. */
export class HttpRouter {
  readonly #service: ServerService;
  readonly #options: FrontEndOptions;
  #openStreams = 0;

  constructor(service: ServerService, options: FrontEndOptions) {
    this.#service = service;
    this.#options = options;
  }

  /** Answers one request. Never rejects. */
  async handle(exchange: Exchange): Promise<void> {
    const { method = "", url = "" } = exchange.request;
    let failure: InferenceError | undefined;
    try {
      const match = matchRoute(url);
      if (!match) exchange.replyError(new InferenceError("NOT_FOUND", "Not Found"));
      else if (match.methods.includes(method)) failure = (await this.#serve(match, exchange)) ?? undefined;
      else {
        const allow = ["allow", match.methods.join(", ")];
        exchange.replyError(new InferenceError("UNIMPLEMENTED", "Method Not Allowed"), 405, allow);
      }
    } catch (thrown) {
      if (!isInferenceError(thrown)) this.#options.log.error(oneLine(`HTTP ${method} ${url}: ${messageOf(thrown)}`));
      failure = toInferenceError(thrown);
      const unknownEncoding = failure.code === "UNIMPLEMENTED" && exchange.header("content-encoding");
      if (exchange.response.headersSent) exchange.response.destroy();
      else exchange.replyError(failure, undefined, unknownEncoding ? ["accept-encoding", "gzip, deflate"] : []);
    }
    exchange.span?.end({ code: failure?.code ?? "OK" });
  }

  /** Throws an error that has yet to be sent, and gives one that the route has sent itself. */
  #serve(match: RouteMatch, exchange: Exchange): Promise<InferenceError | void> {
    const { route, model, version } = match;
    const operation = route === "generate" || route === "generateStream" ? "infer" : route;
    const refusal = this.#options.checkAccess?.(operation, (name) => exchange.header(name));
    if (refusal) throw refusal;
    if (operation !== "infer") return serveAdmin(this.#service, operation, match, exchange);
    exchange.span = this.#options.tracer?.startSpan(
      route,
      { model, transport: "http" },
      exchange.header("traceparent"),
      { tracestate: exchange.header("tracestate") },
    );
    if (route === "infer") return serveInfer(this.#service, { model, version }, exchange);
    if (route === "generate") return serveGenerate(this.#service, { model, version }, exchange);

    const { limits } = this.#options;
    if (this.#openStreams >= limits.maxOpenStreams) {
      throw limitError(limits, "maxOpenStreams", this.#openStreams + 1, "the number of open streams would be");
    }
    this.#openStreams++;
    return serveGenerateStream(this.#service, { model, version }, exchange).finally(() => this.#openStreams--);
  }
}
