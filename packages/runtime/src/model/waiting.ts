import { within } from "@x/protocol/internal";

/** How long `finalize` may take. */
export const FINALIZE_TIMEOUT_MS = 10_000;
/** How long `isReady` may take. */
export const READY_TIMEOUT_MS = 5000;
const TICK_MS = 250;

/**
 * A readiness check that concurrent callers share, and for which a long silence means "not ready". The silence is
 * counted in ticks, so that time in which an execution blocks the event loop does not count.
 */
export function sharedProbe(ask: () => Promise<boolean>): () => Promise<boolean> {
  let pending: Promise<boolean> | undefined;
  const probe = async (): Promise<boolean> => {
    const answer = ask();
    for (let waitedMs = 0; waitedMs < READY_TIMEOUT_MS; waitedMs += TICK_MS) {
      const isReady = await within<boolean | undefined>(TICK_MS, answer, () => undefined);
      if (isReady !== undefined) return isReady;
    }
    return false;
  };
  return () => (pending ??= probe().finally(() => (pending = undefined)));
}
