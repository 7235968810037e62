import {
  type Addresses,
  type CallOptions,
  type ClientOptions,
  type Connector,
  InferenceClient,
  type Session,
  type SessionOptions,
} from "@x/client";
import { isRecord } from "@x/protocol/internal";
import { checkGrpcOptions, GRPC_OPTION_NAMES, type GrpcOptions } from "./options.js";
import { GrpcTransport } from "./transport.js";

/** The options of a {@link GrpcClient}. */
export interface GrpcClientOptions extends ClientOptions, GrpcOptions {}

/**
 * A client of Triton, or any other KServe v2 server, over gRPC.
 * @example
 * await using client = new GrpcClient("localhost:8001");
 * const { outputs } = await client.infer("simple", { INPUT0: a, INPUT1: b });
 */
export class GrpcClient extends InferenceClient {
  /** Takes an address, a URL or a list of replicas. Connects on first use. */
  constructor(addresses: Addresses, options: GrpcClientOptions = {}) {
    // Anything that is not an object is refused by the base class.
    if (isRecord(options as unknown)) checkGrpcOptions(options);
    const connector: Connector = {
      protocol: "grpc",
      defaultPort: 8001,
      connect: (endpoint, settings) => new GrpcTransport(endpoint, settings, options),
    };
    super({ connector, addresses, optionNames: GRPC_OPTION_NAMES, clientClass: GrpcClient }, options);
  }

  override get replicas(): readonly GrpcClient[] {
    return super.replicas as readonly GrpcClient[];
  }

  override resolveReplicas(options?: CallOptions): Promise<readonly GrpcClient[]> {
    return super.resolveReplicas(options) as Promise<readonly GrpcClient[]>;
  }

  override clone(): GrpcClient {
    return super.clone() as GrpcClient;
  }

  /**
   * Opens one bidirectional call for many requests, to any models.
   * @example
   * await using stream = client.openStream();
   * for await (const { outputs } of stream.send("repeat", inputs)) console.log(outputs);
   */
  openStream(options: SessionOptions = {}): Session {
    return this.openSession(options, (transport, call) => (transport as GrpcTransport).openStream(call));
  }
}
