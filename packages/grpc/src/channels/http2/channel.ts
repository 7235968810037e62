import { type ClientHttp2Session, connect, constants } from "node:http2";
import type { Socket } from "node:net";
import type { Limits } from "@x/protocol";
import { messageOf, unrefTimer } from "@x/protocol/internal";
import type { SpareFrames } from "@x/protocol/grpc";
import { HTTP2_FRAME_BYTES, startPings } from "@x/protocol/internal/grpc";
import type { CallHead, ChannelCall, ChannelListener, GrpcChannel, Outcome, Pings } from "../channel.js";
import { type ChannelAccess, Http2Call } from "./call.js";
import type { Dialer } from "./dialer.js";
import { StallGuard } from "./stall-guard.js";

/** The least that gRPC lets a connection attempt take. */
const CONNECT_TIMEOUT_MS = 20_000;
/** How many calls can use their whole windows at once. A call whose reader is behind takes nothing from the others. */
const CALLS_PER_CONNECTION = 2;
const LARGEST_INT32 = 2 ** 31 - 1;
/** A connection has 2^31 stream ids, and calls that are waiting need some too. */
const LAST_STREAM_ID = 2 ** 31 - 2 ** 24;

/** What a channel is made from. */
export interface Http2Settings {
  readonly dialer: Dialer;
  /** The server's scheme, name and port. */
  readonly origin: string;
  readonly windowBytes: number;
  readonly pings: Pings | undefined;
  readonly limits: Limits;
  readonly spares: SpareFrames;
}

/** gRPC on one `node:http2` session. */
export class Http2Channel implements GrpcChannel, ChannelAccess {
  state: GrpcChannel["state"] = "connecting";
  readonly limits: Limits;
  readonly spares: SpareFrames;
  guard: StallGuard | undefined;
  readonly #settings: Http2Settings;
  readonly #calls = new Set<Http2Call>();
  /** Calls that have no stream yet. */
  #waiting: Http2Call[] = [];
  readonly #sockets: Socket[] = [];
  #dialing: AbortController | undefined;
  #connectTimer: ReturnType<typeof setTimeout> | undefined;
  #session: ClientHttp2Session | undefined;
  #wasReady = false;
  #isDestroyed = false;

  constructor(settings: Http2Settings) {
    this.#settings = settings;
    this.limits = settings.limits;
    this.spares = settings.spares;
  }

  open(head: CallHead, listener: ChannelListener): ChannelCall {
    const call = new Http2Call(this, head, listener);
    if (this.#calls.add(call).size === 1) for (const socket of this.#sockets) socket.ref();
    // A call starts a moment later, so that one which is cancelled at once is never sent.
    if (this.#waiting.push(call) === 1) queueMicrotask(this.#startWaiting);
    return call;
  }

  async close(): Promise<void> {
    const closing = this.#sockets.filter((socket) => !socket.closed);
    const closed = closing.map((socket) => new Promise((resolve) => socket.once("close", resolve)));
    this.#destroy({ kind: "connection-lost", reason: "the client closed it" });
    await Promise.all(closed);
  }

  onCallEnd(call: Http2Call): void {
    if (!this.#calls.delete(call) || this.#calls.size > 0) return;
    for (const socket of this.#sockets) socket.unref();
    // Calls that were given up while connecting must not pile up.
    if (!this.#wasReady) this.#waiting = [];
  }

  get isLost(): boolean {
    return this.#session?.destroyed === true;
  }

  readonly #startWaiting = (): void => {
    if (!this.#wasReady) {
      if (!this.#dialing && !this.#isDestroyed && this.#calls.size > 0) void this.#connect();
      return;
    }
    const waiting = this.#waiting;
    this.#waiting = [];
    for (const call of waiting) {
      if (this.state === "ready") call.start(this.#session!);
      else call.end({ kind: "untaken" });
      if (call.streamId >= LAST_STREAM_ID) this.state = "closed";
    }
  };

  async #connect(): Promise<void> {
    const { signal } = (this.#dialing = new AbortController());
    const giveUp = (): void => this.#fail(`no answer in ${CONNECT_TIMEOUT_MS} ms`);
    this.#connectTimer = unrefTimer(setTimeout(giveUp, CONNECT_TIMEOUT_MS));
    try {
      const socket = await this.#settings.dialer.dial(signal, (made) => {
        this.#sockets.push(made.on("error", () => undefined));
        if (this.#isDestroyed) made.destroy();
        else if (this.#calls.size === 0) made.unref();
      });
      if (!this.#isDestroyed) this.#startSession(socket);
    } catch (cause) {
      this.#fail(reasonOf(cause), cause);
    }
  }

  #startSession(socket: Socket): void {
    const { origin, windowBytes, pings, dialer } = this.#settings;
    const session = (this.#session = connect(origin, {
      createConnection: () => socket,
      settings: { enablePush: false, initialWindowSize: windowBytes, maxFrameSize: HTTP2_FRAME_BYTES },
      // Node's limits would refuse calls while large ones are being sent, or that carry a long token.
      maxSessionMemory: Number.MAX_SAFE_INTEGER,
      maxSendHeaderBlockLength: Number.MAX_SAFE_INTEGER,
    }));
    this.guard = new StallGuard(socket);
    const onError = (cause: unknown): void => this.#fail(reasonOf(cause), cause);
    const onClose = (): void => this.#fail("Connection closed before the reply");
    session.on("error", onError).on("close", onClose);
    socket.on("error", onError).on("close", onClose);
    session.on("goaway", (code: number, lastId: number, data?: Buffer) => this.#onGoaway(code, lastId, data));
    // Calls wait for the server's settings. If those never come, no call can have run.
    session.once("remoteSettings", () => {
      if (session.destroyed || this.#isDestroyed) return;
      clearTimeout(this.#connectTimer);
      dialer.report(true);
      this.#wasReady = true;
      if (this.state === "connecting") this.state = "ready";
      session.setLocalWindowSize(Math.min(CALLS_PER_CONNECTION * windowBytes, LARGEST_INT32));
      if (pings) {
        const isWanted = (): boolean => pings.permitWithoutCalls || this.#calls.size > 0;
        const onSilent = (): void => this.#fail(`a keepAlive ping got no answer in ${pings.timeoutMs} ms`);
        startPings(session, { ...pings, isWanted }, onSilent);
      }
      this.#startWaiting();
    });
  }

  #onGoaway(code: number, lastStreamId: number, data: Buffer | undefined): void {
    this.state = "closed";
    const note = data?.toString("latin1", 0, 200).replace(/[^ -~]/g, "?");
    const reason = `the server sent GOAWAY with code ${code}${note ? `: ${note}` : ""}`;
    const isOrderly = code === constants.NGHTTP2_NO_ERROR;
    for (const call of this.#calls) {
      if (call.streamId > lastStreamId) call.end(isOrderly ? { kind: "untaken" } : { kind: "not-connected", reason });
    }
    if (note === "too_many_pings") this.#destroy({ kind: "excessive-load", forPings: true });
    else if (!isOrderly) this.#fail(reason);
  }

  #fail(reason: string, cause?: unknown): void {
    if (this.#isDestroyed) return;
    if (!this.#wasReady) this.#settings.dialer.report(false);
    this.#destroy({ kind: "connection-lost", reason, cause });
  }

  #destroy(outcome: Outcome): void {
    if (this.#isDestroyed) return;
    this.#isDestroyed = true;
    this.state = "closed";
    clearTimeout(this.#connectTimer);
    this.guard?.stop();
    this.#dialing?.abort();
    const reason = "reason" in outcome ? outcome.reason : "the server closed the connection";
    const unsent: Outcome = this.#wasReady
      ? { kind: "untaken" }
      : { kind: "not-connected", reason, cause: outcome.cause };
    for (const call of this.#calls) call.onConnectionLost(call.streamId === 0 ? unsent : outcome);
    this.#session?.destroy();
    for (const socket of this.#sockets) socket.destroy();
  }
}

/** A name with several addresses fails with one error for each, and no text of its own. */
function reasonOf(cause: unknown): string {
  return cause instanceof AggregateError ? cause.errors.map(messageOf).join("; ") : messageOf(cause).trim();
}
