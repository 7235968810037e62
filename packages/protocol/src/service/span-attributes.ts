import { METHOD_PATHS, STREAM_INFER_PATH } from "../grpc/methods.js";
import type { Operation } from "./operations.js";
import type { SpanOrigin } from "./span.js";

/** What is known of a call when it ends. `address` is the server's, and may end in a path. */
export interface CallOutcome {
  readonly protocol?: SpanOrigin["protocol"];
  readonly code: string;
  readonly address?: string | undefined;
}

const POSTED = new Set(["infer", "generate", "generateStream"]);
const HOST_AND_PORT = /^\[?([^/\]]+)\]?:(\d+)(?:\/|$)/;

/** A call's attributes under OpenTelemetry's semantic conventions, which tracing tools group and draw spans by. */
export function conventionalAttributes(
  operation: string,
  { protocol, code, address = "" }: CallOutcome,
): Record<string, string | number> {
  const [, host, port] = (protocol && HOST_AND_PORT.exec(address)) || [];
  return {
    ...(protocol === "grpc" && {
      "rpc.system.name": "grpc",
      // Its older name, which many tools still read.
      "rpc.system": "grpc",
      "rpc.method": (METHOD_PATHS[operation as Operation] ?? STREAM_INFER_PATH).slice(1),
      "rpc.response.status_code": code,
    }),
    ...(protocol === "http" && {
      "network.protocol.name": "http",
      ...(POSTED.has(operation) && { "http.request.method": "POST" }),
      ...(POSTED.has(operation) && code === "OK" && { "http.response.status_code": 200 }),
    }),
    ...(host && { "server.address": host, "server.port": Number(port) }),
    ...(code !== "OK" && { "error.type": code }),
  };
}
