import type { FrontEndOptions } from "../../contracts/service.js";
import type { CompressionLevel } from "./reply-writer.js";

/** The settings that only gRPC has. */
export interface GrpcServerOptions {
  /** How often to ping a connection. Two hours by default, as in Triton. */
  readonly keepAliveTimeMs?: number | undefined;
  /** How long to wait for the answer to a ping before closing the connection. 20 seconds by default. */
  readonly keepAliveTimeoutMs?: number | undefined;
  /** Ask a client to reconnect after this long, so that load spreads to new replicas. Never by default. */
  readonly maxConnectionAgeMs?: number | undefined;
  /** How long calls may go on after `maxConnectionAgeMs`. For ever by default. */
  readonly maxConnectionAgeGraceMs?: number | undefined;
  /** How much a client may send on one call before the server has read it. 4 MiB by default. */
  readonly flowControlWindowBytes?: number | undefined;
  /** Sends inference replies as gzip to callers that take it. `none` by default. */
  readonly responseCompression?: CompressionLevel | undefined;
}

/** What `startGrpcFrontEnd` takes. */
export interface GrpcFrontEndOptions extends FrontEndOptions, GrpcServerOptions {}
