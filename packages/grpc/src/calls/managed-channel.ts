import { clockMs } from "@x/protocol/internal";
import { METHOD_PATHS, ResetBudget } from "@x/protocol/grpc";
import { PREFIX_BYTES } from "@x/protocol/internal/grpc";
import type { GrpcChannel } from "../channels/channel.js";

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
  onClosed(channel: ManagedChannel, closing: Promise<void>): void;
}

/** One channel, for as long as it takes new calls and until the last call or sequence on it has ended. */
export class ManagedChannel {
  readonly channel: GrpcChannel;
  readonly #events: ChannelEvents;
  readonly #resets = new ResetBudget("client");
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
    this.#events.onHeard();
  }

  /** A call has been given up. Comes before its end. */
  onCallReset(): void {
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

  /** Any answer will do, a refusal included. */
  #probe(): void {
    const onAnswer = (): void => {
      this.#stopProbe?.();
      this.onHeard();
    };
    const head = { path: METHOD_PATHS.serverLive, headers: {}, compression: undefined };
    const call = this.channel.open(head, { onHeaders: () => undefined, onMessage: onAnswer, onEnd: onAnswer });
    call.send(Buffer.alloc(PREFIX_BYTES), () => undefined);
    call.halfClose();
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
