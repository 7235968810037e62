// Frames that were on their way when their call was cancelled still arrive. nghttp2 1.67 and 1.68 take about 1,000 of
// them for an attack and stop using the connection. Node tells nobody, so its calls would wait for ever.
import { InferenceError } from "@x/protocol";
import { unrefTimer } from "@x/protocol/internal";
import type { ChannelCall, GrpcChannel } from "../channels/channel.js";
import { sendProbe } from "./probe.js";

const NGHTTP2 = process.versions["nghttp2"] ?? "";
/** Whether this Node has the fault. */
export const LATE_FRAMES_ARE_FATAL = /^1\.6[78]\./.test(NGHTTP2);

const TICK_MS = 1000;
/** Ticks are counted, not time, so that a blocked event loop does not look like a stuck connection. */
const UNSENT_TICKS = 5;

/** Checks a connection after cancellations. One that nghttp2 has given up sends nothing, unlike one to a slow server. */
export class LateFrameWatch {
  readonly #channel: GrpcChannel;
  readonly #onStuck: (error: InferenceError) => void;
  #timer: ReturnType<typeof setInterval> | undefined;
  #probe: ChannelCall | undefined;
  /** Absent unless the probe is waiting to be sent. */
  #unsentTicks: number | undefined;
  /** A reset is followed by two checks, since the first may come before its late frames. */
  #checksOwed = 0;

  constructor(channel: GrpcChannel, onStuck: (error: InferenceError) => void) {
    this.#channel = channel;
    this.#onStuck = onStuck;
  }

  onReset(): void {
    this.#checksOwed = 2;
    this.#timer ??= unrefTimer(setInterval(() => this.#tick(), TICK_MS));
  }

  /** A connection that delivers may only be behind with its writes. The message may be an old one, so the check goes on. */
  onHeard(): void {
    this.#unsentTicks &&= 0;
  }

  stop(): void {
    clearInterval(this.#timer);
    this.#probe?.cancel();
    this.#timer = this.#probe = this.#unsentTicks = undefined;
  }

  #tick(): void {
    if (this.#unsentTicks !== undefined) {
      if (++this.#unsentTicks < UNSENT_TICKS) return;
      this.stop();
      return this.#onStuck(stuckError());
    }
    if (this.#checksOwed-- === 0 || this.#channel.state !== "ready") return this.stop();
    this.#probe?.cancel();
    this.#unsentTicks = 0;
    const onSent = (): void => void (this.#unsentTicks = undefined);
    const onAnswer = (): void => {
      this.#probe?.cancel();
      this.#probe = undefined;
      onSent();
    };
    this.#probe = sendProbe(this.#channel, onAnswer, onSent);
  }
}

function stuckError(): InferenceError {
  return new InferenceError(
    "UNAVAILABLE",
    `the connection stopped working after calls on it were cancelled, which is a known fault of this Node's nghttp2 ${NGHTTP2}; update to a Node with nghttp2 1.69 or later, such as 24.18`,
    { delivery: "unknown" },
  );
}
