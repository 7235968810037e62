import type { Http2Session } from "node:http2";
import { unrefTimer } from "../platform/index.js";
import { LONGEST_TIMER_MS } from "../service/clock.js";

/** When a connection is pinged. */
export interface PingOptions {
  /** From one ping's answer to the next ping. */
  readonly timeMs: number;
  /** How long an answer may take. */
  readonly timeoutMs: number;
  /** Asked before each ping. One that is not wanted is left out. */
  readonly isWanted?: (() => boolean) | undefined;
}

/** Pings a connection until it closes, and calls `onSilent` if a ping is not answered in time. */
export function startPings(session: Http2Session, options: PingOptions, onSilent: () => void): void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const after = (delayMs: number, step: () => void): void => {
    clearTimeout(timer);
    timer = unrefTimer(setTimeout(step, Math.min(delayMs, LONGEST_TIMER_MS)));
  };
  const wait = (): void => {
    if (!session.destroyed) after(options.timeMs, ping);
  };
  const ping = (): void => {
    // Node sends no ping on a connection that is closing.
    if (session.destroyed || session.closed || options.isWanted?.() === false) return wait();
    after(options.timeoutMs, onSilent);
    session.ping(wait);
  };
  session.once("close", () => clearTimeout(timer));
  wait();
}
