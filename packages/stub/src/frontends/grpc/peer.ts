import type { ServerHttp2Session } from "node:http2";
import type { InferenceError } from "@x/protocol";
import { LONGEST_TIMER_MS } from "@x/protocol/internal";
import { ResetBudget } from "@x/protocol/grpc";
import { startPings } from "@x/protocol/internal/grpc";
import type { GrpcFrontEndOptions } from "./options.js";

/** Ages differ by up to this much either way, so that clients which connected together do not reconnect together. */
const AGE_JITTER = 0.1;

/** One client's HTTP/2 connection: its pings, its age, and its count of cancelled calls. */
export class Peer {
  /** What every call is answered with, if the connection is over the server's limit. */
  readonly refusal: InferenceError | undefined;
  /** Cuts the connection. */
  readonly drop: () => void;
  readonly #session: ServerHttp2Session;
  readonly #resets = new ResetBudget("server");
  readonly #timers: NodeJS.Timeout[] = [];
  #unused: NodeJS.Timeout | undefined;

  constructor(
    session: ServerHttp2Session,
    drop: () => void,
    refusal: InferenceError | undefined,
    options: GrpcFrontEndOptions,
  ) {
    const { keepAliveTimeMs: timeMs = 7_200_000, keepAliveTimeoutMs: timeoutMs = 20_000, limits } = options;
    const { maxConnectionAgeMs: ageMs, maxConnectionAgeGraceMs: graceMs } = options;
    this.refusal = refusal;
    this.drop = drop;
    this.#session = session;
    session.once("close", () => {
      for (const timer of this.#timers) clearTimeout(timer);
      // A client that never closes its side must not keep the socket.
      setTimeout(drop, Math.min(limits.receiveTimeoutMs, 5000)).unref();
    });
    // A client that has made no call loses nothing by connecting again when it has one.
    this.#unused = this.#after(limits.receiveTimeoutMs, () => {
      this.retire();
      this.#after(limits.receiveTimeoutMs, () => this.#unused && drop());
    });
    // As in Triton, 0 turns each of these off.
    if (timeMs > 0) startPings(session, { timeMs, timeoutMs }, drop);
    if (ageMs) {
      this.#after(ageMs * (1 + AGE_JITTER * (2 * Math.random() - 1)), () => {
        this.retire();
        if (graceMs) this.#after(graceMs, drop);
      });
    }
  }

  /** Notes that the client has made a call. */
  onCall(): void {
    if (!this.#unused) return;
    clearTimeout(this.#unused);
    this.#unused = undefined;
  }

  /** Counts a call that the client has given up. After many, it is told to reconnect. */
  countReset(): void {
    if (this.#resets.spend()) this.retire();
  }

  /** Tells the client to make its next calls on a new connection. Its open calls go on. */
  retire(): void {
    this.#session.close();
  }

  #after(delayMs: number, step: () => void): NodeJS.Timeout {
    const timer = setTimeout(step, Math.min(delayMs, LONGEST_TIMER_MS)).unref();
    this.#timers.push(timer);
    return timer;
  }
}
