import type { InferenceClient } from "@x/client";
import { GrpcClient, type GrpcClientOptions } from "@x/grpc";
import { HttpClient, type HttpClientOptions } from "@x/http";
import type { Addresses } from "../../interop/peers/peer.js";

/** A server with the conformance models, and one way to reach it. */
export interface Target {
  readonly server: "triton" | "xinfer";
  readonly transport: "grpc" | "http" | "in-memory";
  /** For gRPC. */
  readonly channel?: GrpcClientOptions["channel"];
  /** The client that the cases share. Like `address`, it can be asked for only inside a test. */
  readonly client: () => InferenceClient;
  /** Where the transport connects. Empty for in-memory. */
  readonly address: () => string;
}

/** The two implementations of gRPC. */
export const CHANNELS = ["grpc-js", "http2"] as const;

/** Whether the server notices that a caller has left before any response. Triton 2.51 does not on HTTP. */
export function noticesEarlyLeaving({ server, transport }: Target): boolean {
  return server !== "triton" || transport !== "http";
}

/** Makes another client on a target's network transport. */
export function connect(
  { transport, channel }: Pick<Target, "transport" | "channel">,
  address: string,
  options: GrpcClientOptions & HttpClientOptions = {},
): InferenceClient {
  return transport === "http" ? new HttpClient(address, options) : new GrpcClient(address, { channel, ...options });
}

/** A server's address for one network transport. */
export function addressOf(addresses: Addresses, transport: "grpc" | "http"): string {
  return transport === "http" ? addresses.httpAddress : addresses.grpcAddress;
}
