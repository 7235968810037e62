import { isIPv6 } from "node:net";
import { createSecureContext, type SecureContext } from "node:tls";
import type { Endpoint, TlsOptions, TransportSettings } from "@x/client";
import { invalidArgument, messageOf } from "@x/protocol/internal";
import type { SpareFrames } from "@x/protocol/grpc";
import type { GrpcOptions } from "../../options.js";
import { type ChannelFactory, DEFAULT_WINDOW_BYTES } from "../channel.js";
import { Http2Channel } from "./channel.js";
import { Dialer } from "./dialer.js";

/** Channels on `node:http2`. Large replies are read into memory from `spares`. */
export function http2Channels(
  endpoint: Endpoint,
  { limits, tls }: TransportSettings,
  { flowControlWindowBytes: windowBytes = DEFAULT_WINDOW_BYTES }: GrpcOptions,
  spares: SpareFrames,
): ChannelFactory {
  const { host, hostname = host, port, secure } = endpoint;
  const origin = `${secure ? "https" : "http"}://${isIPv6(hostname) ? `[${hostname}]` : hostname}:${port}`;
  const dialer = new Dialer(endpoint, secure ? { ...tls, secureContext: secureContext(tls) } : undefined);
  return {
    compressesByChannel: false,
    create: (_, pings) => new Http2Channel({ dialer, origin, windowBytes, pings, limits, spares }),
  };
}

function secureContext({ ca, cert, key }: TlsOptions): SecureContext {
  const pem = (value: string | Uint8Array | undefined): Buffer | undefined =>
    value === undefined ? undefined : Buffer.from(value);
  try {
    return createSecureContext({ ca: pem(ca), cert: pem(cert), key: pem(key) });
  } catch (cause) {
    throw invalidArgument(`the TLS certificate or key cannot be used: ${messageOf(cause)}`, { cause });
  }
}
