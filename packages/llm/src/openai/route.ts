import type { ModelCatalog } from "../adapters/model-catalog.js";
import type { Failure } from "./errors.js";

/** What a route has for one request, besides its body. */
export interface RouteContext {
  readonly catalog: ModelCatalog;
  /** Fires when the caller leaves, or the request is over. */
  readonly signal: AbortSignal;
  /** Stops whatever the request still has running. */
  stop(): void;
  /** Stops the request, reports its failure, and gives what the caller is told. */
  fail(thrown: unknown): Failure;
}
