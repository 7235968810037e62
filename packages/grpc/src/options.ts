import { ChannelCredentials, type ChannelOptions } from "@grpc/grpc-js";
import { checkCount, checkFlag, checkOptionNames, wrongValue } from "@x/client/internal";
import { invalidArgument, isRecord } from "@x/protocol/internal";

/** HTTP/2 keep-alive pings, which detect a dead connection. */
export interface KeepAliveOptions {
  /** The time between pings. 5 minutes by default: Triton closes a quiet connection that pings more often. */
  readonly timeMs?: number | undefined;
  /** How long to wait for the answer to a ping. 20 s by default. */
  readonly timeoutMs?: number | undefined;
  /** Also ping while no call is open, which the server has to allow. */
  readonly permitWithoutCalls?: boolean | undefined;
}

/** The options that only the gRPC transport has. */
export interface GrpcOptions {
  /**
   * The gRPC implementation: `"grpc-js"`, the default, or `"http2"`, xinfer's own implementation on `node:http2`. They
   * behave alike, and `"http2"` uses less CPU. It takes neither `channelOptions` nor `credentials`.
   */
  readonly channel?: "grpc-js" | "http2" | undefined;
  /**
   * Carries `infer` over long-lived streams, which saves the cost of setting up each call. Calls and servers that
   * cannot use a stream fall back to unary calls.
   */
  readonly reuseStreams?: boolean | undefined;
  /** No pings are sent by default. */
  readonly keepAlive?: KeepAliveOptions | boolean | undefined;
  /** How much a server may send on one call before the caller has read it. 4 MiB by default. */
  readonly flowControlWindowBytes?: number | undefined;
  /** Passed to grpc-js. They override the settings above. */
  readonly channelOptions?: ChannelOptions | undefined;
  /** grpc-js credentials, in place of those that the address and `tls` give. */
  readonly credentials?: ChannelCredentials | undefined;
}

/** The names of {@link GrpcOptions}. */
export const GRPC_OPTION_NAMES = [
  "channel",
  "reuseStreams",
  "keepAlive",
  "flowControlWindowBytes",
  "channelOptions",
  "credentials",
] as const satisfies readonly (keyof GrpcOptions)[];

const KEEP_ALIVE_NAMES = new Set(["timeMs", "timeoutMs", "permitWithoutCalls"]);
const SMALLEST_WINDOW_BYTES = 65_535;

/** Refuses a value that cannot be meant. */
export function checkGrpcOptions(options: GrpcOptions): void {
  const { channel = "grpc-js", keepAlive = false, channelOptions = {}, credentials } = options;
  if (channel !== "grpc-js" && channel !== "http2") throw wrongValue("channel", '"grpc-js" or "http2"', channel);
  if (channel === "http2") refuseGrpcJsOptions(options);
  checkFlag(options.reuseStreams, "reuseStreams");
  checkInt32(options.flowControlWindowBytes, "flowControlWindowBytes", SMALLEST_WINDOW_BYTES);
  if (!isRecord(channelOptions as unknown)) throw wrongValue("channelOptions", "an object", channelOptions);
  if (credentials !== undefined && !(credentials instanceof ChannelCredentials)) {
    throw wrongValue(
      "credentials",
      "a ChannelCredentials from the copy of @grpc/grpc-js that @x/grpc uses",
      credentials,
    );
  }
  if (typeof keepAlive === "boolean") return;
  checkOptionNames(keepAlive, KEEP_ALIVE_NAMES, "keepAlive");
  checkInt32(keepAlive.timeMs, "keepAlive.timeMs", 1);
  checkInt32(keepAlive.timeoutMs, "keepAlive.timeoutMs", 1);
  checkFlag(keepAlive.permitWithoutCalls, "keepAlive.permitWithoutCalls");
}

function refuseGrpcJsOptions(options: GrpcOptions): void {
  const instead = { channelOptions: "keepAlive, flowControlWindowBytes or limits", credentials: "tls and headers" };
  for (const name of ["channelOptions", "credentials"] as const) {
    if (options[name] === undefined) continue;
    throw invalidArgument(
      `${name} is for grpc-js, so channel: "http2" cannot honour it; use ${instead[name]}, or leave out the channel option`,
    );
  }
}

function checkInt32(value: unknown, name: string, least: number): void {
  if (value !== undefined && checkCount(value, name, least) >= 2 ** 31) throw wrongValue(name, "below 2^31", value);
}
