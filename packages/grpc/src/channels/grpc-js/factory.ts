import { isIP, isIPv6 } from "node:net";
import { checkServerIdentity } from "node:tls";
import { ChannelCredentials, type ChannelOptions, Client, compressionAlgorithms } from "@grpc/grpc-js";
import type { Endpoint, TlsOptions, TransportSettings } from "@x/client";
import { invalidArgument, messageOf } from "@x/protocol/internal";
import type { GrpcOptions } from "../../options.js";
import { type ChannelFactory, DEFAULT_WINDOW_BYTES } from "../channel.js";
import { proxyFor } from "../proxy.js";
import { GrpcJsChannel } from "./channel.js";

/** grpc-js always sends a server name. TLS forbids an IP address there, and Node prints a warning about one. */
const NO_NAME = "unnamed.invalid";

/** Channels on `@grpc/grpc-js`. */
export function grpcJsChannels(
  endpoint: Endpoint,
  { limits, tls }: TransportSettings,
  options: GrpcOptions,
): ChannelFactory {
  const { host, port, hostname, secure } = endpoint;
  const serverName = tls.servername ?? hostname ?? host;
  const target = `dns:${isIPv6(host) ? `[${host}]` : host}:${port}`;
  const credentials =
    options.credentials ?? (secure ? tlsCredentials(tls, serverName) : ChannelCredentials.createInsecure());
  const ours: ChannelOptions = {
    "grpc.max_receive_message_length": limits.maxMessageBytes,
    "grpc-node.flow_control_window": options.flowControlWindowBytes ?? DEFAULT_WINDOW_BYTES,
    "grpc.enable_channelz": 0,
    // Each channel has its own connection, so that closing one leaves the others alone.
    "grpc.use_local_subchannel_pool": 1,
    // Retries are the client's, so grpc-js need not keep a copy of what it has sent.
    "grpc.enable_retries": 0,
    "grpc.per_rpc_retry_buffer_size": 0,
    "grpc.service_config_disable_resolution": 1,
    ...(hostname && { "grpc.default_authority": `${hostname}:${port}` }),
    ...(secure && !options.credentials && { "grpc.ssl_target_name_override": isIP(serverName) ? NO_NAME : serverName }),
  };
  const compressesAll = Boolean(options.channelOptions?.["grpc.default_compression_algorithm"]);
  return {
    compressesByChannel: true,
    create(compression, pings) {
      const proxy = proxyFor(endpoint);
      try {
        const client = new Client(target, credentials, {
          ...ours,
          "grpc.enable_http_proxy": proxy ? 1 : 0,
          ...(pings && {
            "grpc.keepalive_time_ms": pings.timeMs,
            "grpc.keepalive_timeout_ms": pings.timeoutMs,
            "grpc.keepalive_permit_without_calls": pings.permitWithoutCalls ? 1 : 0,
          }),
          ...options.channelOptions,
          ...(compression && { "grpc.default_compression_algorithm": compressionAlgorithms[compression] }),
        });
        return new GrpcJsChannel(client, { limits, proxy, compressesAll });
      } catch (cause) {
        const details = `grpc-js refused the channel's options: ${messageOf(cause)}`;
        throw invalidArgument(details, { cause, delivery: "not-run" });
      }
    },
  };
}

function tlsCredentials({ ca, cert, key, rejectUnauthorized }: TlsOptions, serverName: string): ChannelCredentials {
  const pem = (value: string | Uint8Array | undefined): Buffer | null =>
    value === undefined ? null : Buffer.from(value);
  try {
    return ChannelCredentials.createSsl(pem(ca), pem(key), pem(cert), {
      ...(rejectUnauthorized !== undefined && { rejectUnauthorized }),
      checkServerIdentity: (name, certificate) =>
        checkServerIdentity(name === NO_NAME ? serverName : name, certificate),
    });
  } catch (cause) {
    throw invalidArgument(`the TLS certificate or key cannot be used: ${messageOf(cause)}`, { cause });
  }
}
