import type { Cancellation } from "@x/protocol";
import { LONGEST_TIMER_MS } from "@x/protocol/internal";

/** `setTimeout`, except that a delay too long for it (24 days) never fires, where Node would fire at once. */
export function startTimer(fire: () => void, delayMs: number | undefined): NodeJS.Timeout | undefined {
  return delayMs === undefined || delayMs > LONGEST_TIMER_MS ? undefined : setTimeout(fire, Math.ceil(delayMs));
}

/** The wait before retry number `round`: it doubles each time, and its upper half is left to chance. */
export function backoffMs(round: number, initialMs: number, maxMs: number): number {
  return Math.min(maxMs, initialMs * 2 ** Math.min(round - 1, 40)) * (0.5 + Math.random() / 2);
}

/** Waits, or fails as soon as `cancellation` fires. */
export function sleep(delayMs: number, cancellation: Cancellation): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const elapsed = new Promise<void>((resolve) => (timer = startTimer(resolve, delayMs)));
  return cancellation.race(elapsed).finally(() => clearTimeout(timer));
}
