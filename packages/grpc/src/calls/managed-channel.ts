import type { InferenceError } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import { ResetBudget } from "@x/protocol/grpc";
import type { GrpcChannel } from "../channels/channel.js";
import { LATE_FRAMES_ARE_FATAL, LateFrameWatch } from "./late-frames.js";
import { sendProbe } from "./probe.js";

/** A connection is taken for dead after this many calls in a row have been given up with nothing received. */
const SILENT_CALLS = 3;
/** How long a silent connection that carries sequences has to answer a health check. */
const PROBE_MS = 2000;

/** What a channel tells the connection that made it. */
export interface ChannelEvents {
  /** How long a channel has to be silent as well, so that short deadlines alone do not condemn it. */
  readonly patienceMs: number;
  onHeard(): void;
  onSilent(): void;
  /** None of the channel's calls can finish. */
  onStuck(channel: ManagedChannel, error: InferenceError): void;
  onClosed(channel: ManagedChannel, closing: Promise<void>): void;
}

/** One channel, for as long as it takes new calls and until the last call or sequence on it has ended. */
export class ManagedChannel {
  readonly channel: GrpcChannel;
  readonly #events: ChannelEvents;
  readonly #resets = new ResetBudget("client");
  readonly #lateFrames: LateFrameWatch | undefined;
  #calls = 0;
  #sequences = 0;
  #isRetired = false;
  #isDead = false;
  #isClosed = false;
  /** When the first message was sent that nothing has come back since. */
  #silentSinceMs: number | undefined;
  #silentCalls = 0;
  #stopProbe: (() => void) | undefined;

  constructor(channel: GrpcChannel, events: ChannelEvents) {
    this.channel = channel;
    this.#events = events;
    if (LATE_FRAMES_ARE_FATAL) this.#lateFrames = new LateFrameWatch(channel, (error) => this.#onStuck(error));
  }

  /** Whether it still has the connection that it started with, or is making that. */
  get isAlive(): boolean {
    return !this.#isDead && !this.#isClosed && this.channel.state !== "closed";
  }

  /** Whether it takes calls that are not tied to it. */
  get isUsable(): boolean {
    return !this.#isRetired && this.isAlive;
  }

  onCallStart(): void {
    this.#calls++;
  }

  onSend(): void {
    this.#silentSinceMs ??= clockMs();
  }

  /** Something has come from the server. */
  onHeard(): void {
    this.#silentSinceMs = undefined;
    this.#silentCalls = 0;
    this.#lateFrames?.onHeard();
    this.#events.onHeard();
  }

  /** A call has been given up. Comes before its end. */
  onCallReset(): void {
    this.#lateFrames?.onReset();
    if (this.#resets.spend()) this.#isRetired = true;
    if (this.#silentSinceMs === undefined || this.#isDead) return;
    if (++this.#silentCalls < SILENT_CALLS || clockMs() - this.#silentSinceMs < this.#events.patienceMs) return;
    // A slow model is silent too. That is no reason to leave a connection that sequences depend on, so it is asked.
    if (this.#sequences === 0) this.#giveUp();
    else if (!this.#stopProbe && this.isAlive) this.#probe();
  }

  onCallEnd(): void {
    this.#calls--;
    this.#closeIfDone();
  }

  onSequenceStart(): void {
    this.#sequences++;
  }

  /** Its last step may be about to start, so the channel stays open for this turn. */
  onSequenceEnd(): void {
    if (--this.#sequences === 0 && this.#isRetired) setImmediate(() => this.#closeIfDone());
  }

  /** Closes the channel once nothing needs it. */
  retire(): void {
    this.#isRetired = true;
    this.#closeIfDone();
  }

  /** Closes the channel, which has no calls. */
  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#stopProbe?.();
    this.#lateFrames?.stop();
    this.#events.onClosed(this, this.channel.close());
  }

  #closeIfDone(): void {
    if (this.#calls === 0 && this.#isRetired && (this.#sequences === 0 || !this.isAlive)) this.close();
  }

  #giveUp(): void {
    this.#isDead = true;
    this.#events.onSilent();
    this.retire();
  }

  #onStuck(error: InferenceError): void {
    this.#isDead = true;
    this.#events.onStuck(this, error);
    this.retire();
  }

  #probe(): void {
    const call = sendProbe(this.channel, () => {
      this.#stopProbe?.();
      this.onHeard();
    });
    const timer = setTimeout(() => {
      this.#stopProbe?.();
      if (this.#silentCalls >= SILENT_CALLS) this.#giveUp();
    }, PROBE_MS);
    this.#stopProbe = () => {
      this.#stopProbe = undefined;
      clearTimeout(timer);
      call.cancel();
    };
  }
}
