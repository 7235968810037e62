import type { Endpoint, TransportSettings } from "@x/client";
import { type Compression, InferenceError, type InferRequest, type Limits } from "@x/protocol";
import { limitError, toInferenceError } from "@x/protocol/internal";
import { allocateResult, type DecodeOptions, type EncodedMessage, SpareFrames } from "@x/protocol/grpc";
import type { ChannelFactory, Pings } from "../channels/channel.js";
import { grpcJsChannels } from "../channels/grpc-js/factory.js";
import { http2Channels } from "../channels/http2/factory.js";
import type { GrpcOptions } from "../options.js";
import { type ChannelEvents, ManagedChannel } from "./managed-channel.js";
import { SequenceRoutes } from "./sequence-routes.js";

/** It doubles each time that a connection is silent, so that one on a slow link gets to finish connecting. */
const FIRST_PATIENCE_MS = 500;
const LONGEST_PATIENCE_MS = 8000;
const LONGEST_PING_TIME_MS = 2 ** 31 - 1;

/** The channels to one server, which of them each call takes, and the calls that are open on them. */
export class ChannelSet implements ChannelEvents {
  readonly endpoint: Endpoint;
  readonly limits: Limits;
  readonly spareRequests = new SpareFrames();
  /** How a reply's tensors are read. */
  readonly decoding: DecodeOptions;
  readonly calls = new Set<{ readonly channel: ManagedChannel; cancel(reason: InferenceError): void }>();
  readonly sequences = new SequenceRoutes();
  /** Whether the user asked for pings, through our option or those of grpc-js. */
  readonly sendsPings: boolean;
  patienceMs = FIRST_PATIENCE_MS;
  readonly #spareReplies = new SpareFrames(allocateResult);
  readonly #factory: ChannelFactory;
  /** The channel that new calls of each kind take. */
  readonly #current = new Map<Compression | "plain" | "steady", ManagedChannel>();
  readonly #open = new Set<ManagedChannel>();
  readonly #closing = new Set<Promise<void>>();
  #pings: Pings | undefined;
  #lastToPingTooOften: ManagedChannel | undefined;
  #isClosed = false;

  constructor(endpoint: Endpoint, settings: TransportSettings, options: GrpcOptions) {
    const { limits } = settings;
    const isHttp2 = options.channel === "http2";
    this.endpoint = endpoint;
    this.limits = limits;
    // grpc-js reads into memory of its own, so there a reply that is done with is freed, not kept.
    this.decoding = { limits, consume: true, release: isHttp2 ? this.#spareReplies.give : undefined };
    this.#factory = isHttp2
      ? http2Channels(endpoint, settings, options, this.#spareReplies)
      : grpcJsChannels(endpoint, settings, options);
    this.#pings = pingsOf(options);
    this.sendsPings = this.#pings !== undefined || options.channelOptions?.["grpc.keepalive_time_ms"] !== undefined;
  }

  /** A request as a frame, which no longer reads the request's tensors. Refuses one that is over the size limit. */
  frame(message: EncodedMessage): Buffer {
    try {
      if (message.length <= this.limits.maxMessageBytes) return message.toFrame(this.spareRequests);
      throw limitError(this.limits, "maxMessageBytes", message.length, "the request is");
    } catch (error) {
      throw toInferenceError(error).with({ delivery: "not-run" });
    }
  }

  /** The channel for a call, which has to start in this turn. `request` is given if the call is an inference. */
  channelFor(compression: Compression | undefined, request?: InferRequest): ManagedChannel {
    if (!request?.sequence) {
      const byChannel = this.#factory.compressesByChannel ? compression : undefined;
      return this.#channel(byChannel ?? "plain", byChannel);
    }
    const channel = this.sequences.channelOf(request) ?? this.steadyChannel(compression);
    this.sequences.record(request, channel);
    return channel;
  }

  /**
   * The channel for sequences, and for the shared streams that may carry them. It is apart from other calls, whose
   * cancellations can use a connection up.
   */
  steadyChannel(compression: Compression | undefined): ManagedChannel {
    // Any later step may ask for compression, and must stay on this channel if it does.
    return this.#channel("steady", compression ?? "gzip");
  }

  /** Doubles the time between pings on later connections, as gRPC asks of a client that has pinged too often. */
  slowPings(channel: ManagedChannel): void {
    if (!this.#pings || channel === this.#lastToPingTooOften) return;
    this.#lastToPingTooOften = channel;
    this.#pings = { ...this.#pings, timeMs: Math.min(2 * this.#pings.timeMs, LONGEST_PING_TIME_MS) };
  }

  onHeard(): void {
    this.patienceMs = FIRST_PATIENCE_MS;
  }

  onSilent(): void {
    this.patienceMs = Math.min(2 * this.patienceMs, LONGEST_PATIENCE_MS);
  }

  onStuck(channel: ManagedChannel, error: InferenceError): void {
    for (const call of this.calls) if (call.channel === channel) call.cancel(error);
  }

  onClosed(channel: ManagedChannel, closing: Promise<void>): void {
    this.#open.delete(channel);
    this.#closing.add(closing);
    void closing.then(() => this.#closing.delete(closing));
  }

  /** Cancels every call and drops the connections. */
  async close(): Promise<void> {
    this.#isClosed = true;
    for (const call of this.calls) call.cancel(new InferenceError("CANCELLED", "the client was closed"));
    for (const channel of this.#open) channel.close();
    this.spareRequests.clear();
    this.#spareReplies.clear();
    await Promise.all(this.#closing);
  }

  #channel(kind: Compression | "plain" | "steady", compression: Compression | undefined): ManagedChannel {
    if (this.#isClosed)
      throw new InferenceError("FAILED_PRECONDITION", "the client is closed", { delivery: "not-run" });
    let channel = this.#current.get(kind);
    if (channel?.isUsable) return channel;
    channel?.retire();
    // A channel that was kept only for its sequences has no call whose end would show that it has been lost.
    for (const kept of this.#open) if (!kept.isAlive) kept.retire();
    channel = new ManagedChannel(this.#factory.create(compression, this.#pings), this);
    this.#current.set(kind, channel);
    this.#open.add(channel);
    return channel;
  }
}

function pingsOf({ keepAlive }: GrpcOptions): Pings | undefined {
  if (!keepAlive) return undefined;
  const { timeMs = 300_000, timeoutMs = 20_000, permitWithoutCalls = false } = keepAlive === true ? {} : keepAlive;
  return { timeMs, timeoutMs, permitWithoutCalls };
}
