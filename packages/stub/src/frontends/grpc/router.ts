import type { IncomingHttpHeaders, ServerHttp2Stream } from "node:http2";
import { InferenceError, type Operation } from "@x/protocol";
import { clockMs, type Deferred, deferred, limitError } from "@x/protocol/internal";
import { HEALTH_CHECK_PATH, METHOD_PATHS, STREAM_INFER_PATH } from "@x/protocol/grpc";
import type { ServerService } from "../../contracts/service.js";
import { InferStream } from "./infer-stream.js";
import type { GrpcFrontEndOptions } from "./options.js";
import type { Peer } from "./peer.js";
import { ServerRpc } from "./rpc.js";
import { adminMethod, healthMethod, inferMethod, unaryHandler, type UnaryMethod } from "./unary.js";

/** The method at one path. */
interface Route {
  /** What it counts as, where APIs are restricted. */
  readonly operation: Operation;
  /** Absent for the one method that streams. */
  readonly unary?: UnaryMethod;
}

/** Gives each call to its method, and keeps track of the calls that are open. */
export class GrpcRouter {
  readonly #service: ServerService;
  readonly #options: GrpcFrontEndOptions;
  readonly #routes = new Map<string | undefined, Route>();
  readonly #open = new Set<ServerRpc>();
  readonly #streams = new Set<ServerRpc>();
  #drained: Deferred<void> | undefined;

  constructor(service: ServerService, options: GrpcFrontEndOptions) {
    this.#service = service;
    this.#options = options;
    this.#routes.set(HEALTH_CHECK_PATH, { operation: "serverReady", unary: healthMethod(service) });
    this.#routes.set(STREAM_INFER_PATH, { operation: "infer" });
    for (const [operation, path] of Object.entries(METHOD_PATHS) as [Operation, string][]) {
      const unary = operation === "infer" ? inferMethod(service, options) : adminMethod(service, operation);
      this.#routes.set(path, { operation, unary });
    }
  }

  /** Serves one HTTP/2 stream. */
  serve(stream: ServerHttp2Stream, headers: IncomingHttpHeaders, peer: Peer): void {
    if (stream.closed || stream.destroyed) return peer.countReset();
    if (!headers["content-type"]?.startsWith("application/grpc"))
      return stream.respond({ ":status": 415 }, { endStream: true });
    peer.onCall();
    const path = headers[":path"];
    const route = this.#routes.get(path);
    const compression = (route?.operation === "infer" && this.#options.responseCompression) || "none";
    const rpc: ServerRpc = new ServerRpc(stream, headers, peer, this.#options, compression, () => this.#forget(rpc));
    this.#open.add(rpc);
    if (!route)
      return rpc.fail(new InferenceError("UNIMPLEMENTED", `The server does not implement the method ${path}`));
    const refusal = peer.refusal ?? this.#options.checkAccess?.(route.operation, (name) => rpc.headers[name]);
    if (refusal) return rpc.fail(refusal);
    if (route.unary) rpc.start(unaryHandler(rpc, route.unary));
    else this.#openStream(rpc);
  }

  /** Fails the calls whose requests are taking too long to arrive. */
  checkProgress(): void {
    const nowMs = clockMs();
    for (const rpc of this.#open) rpc.checkProgress(nowMs);
  }

  /** Ends each stream as soon as it is idle. Resolves when no call is open. */
  drain(): Promise<void> {
    this.#drained ??= deferred();
    for (const rpc of this.#streams) rpc.drain();
    if (this.#open.size === 0) this.#drained.resolve();
    return this.#drained.promise;
  }

  #openStream(rpc: ServerRpc): void {
    const { limits } = this.#options;
    const count = this.#streams.size + 1;
    if (count > limits.maxOpenStreams)
      return rpc.fail(limitError(limits, "maxOpenStreams", count, "the number of open streams would be"));
    this.#streams.add(rpc);
    rpc.start(new InferStream(rpc, this.#service));
    if (this.#drained) rpc.drain();
  }

  #forget(rpc: ServerRpc): void {
    this.#open.delete(rpc);
    this.#streams.delete(rpc);
    if (this.#open.size === 0) this.#drained?.resolve();
  }
}
