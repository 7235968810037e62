import type { CallContext, GenerateRequest, GenerateResponse, InferenceService, Limits } from "@x/protocol";

/** Triton's generate routes, on a transport that has them. */
export interface GenerateRoutes {
  generate(request: GenerateRequest, call: CallContext): Promise<GenerateResponse>;
  generateStream(request: GenerateRequest, call: CallContext): AsyncIterable<GenerateResponse>;
}

/**
 * The connection to one server. A transport only encodes, sends and decodes: the client above it has checked the
 * request, runs the deadline and decides on retries, from the `delivery` of the transport's errors.
 *
 * Once a call has settled, its transport no longer reads the inputs or writes an `into` array. A response aliases no
 * memory that will be reused. An output that was asked for in shared memory comes back as `Tensor.reference()`.
 * An idle transport does not keep the process alive.
 */
export interface Transport extends InferenceService {
  /** Names the server in messages, and tells replicas apart. Holds no credentials. */
  readonly address: string;
  /** Without these, the client maps generate calls onto `inferStream`, by the model's metadata. */
  readonly generateRoutes?: GenerateRoutes | undefined;
  /** Drops the connections at once. The client calls it once, after its calls have finished or been cancelled. */
  close(): Promise<void>;
}

/** A server's address, parsed. */
export interface Endpoint {
  /** A name or an IP address; IPv6 has no brackets. */
  readonly host: string;
  readonly port: number;
  readonly secure: boolean;
  /** What goes before `/v2`: empty, or a path with a leading slash and no trailing one. */
  readonly prefix: string;
  /** The name that `host` was resolved from, if it was: the one for TLS and the Host header. */
  readonly hostname?: string | undefined;
  /** The form for `Transport.address`. */
  readonly address: string;
}

/** TLS settings, for both transports. Certificates and keys are PEM. */
export interface TlsOptions {
  /** The certificate authorities to trust, instead of the system's. */
  readonly ca?: string | Uint8Array | undefined;
  /** This client's certificate chain, for mutual TLS. */
  readonly cert?: string | Uint8Array | undefined;
  /** This client's private key, for mutual TLS. */
  readonly key?: string | Uint8Array | undefined;
  /** The name to expect in the server's certificate, when it is not the address's. */
  readonly servername?: string | undefined;
  /** `false` accepts any certificate, and so anyone who can intercept the connection. */
  readonly rejectUnauthorized?: boolean | undefined;
}

/** The client's options that every transport needs, checked and with defaults filled in. */
export interface TransportSettings {
  readonly limits: Limits;
  readonly tls: TlsOptions;
}

/** How a client reaches addresses over one protocol. */
export interface Connector {
  readonly protocol: "http" | "grpc";
  /** The port of an address that has neither a port nor a scheme that implies one. */
  readonly defaultPort: number;
  /** Makes the transport to one replica. It connects on first use. */
  connect(endpoint: Endpoint, settings: TransportSettings): Transport;
}
