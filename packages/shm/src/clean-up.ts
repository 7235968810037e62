import { setTimeout as sleep } from "node:timers/promises";
import { clockMs, messageOf } from "@x/protocol/internal";

/** How long a clean-up call may take, so that closing never hangs on a server that has stopped answering. */
export const CLEAN_UP_TIMEOUT_MS = 3000;

const POLL_MS = 25;

/** Asks until the answer is yes, or says no once the time for cleaning up is over. */
export async function becomesTrue(ask: () => Promise<boolean>): Promise<boolean> {
  for (const deadlineMs = clockMs() + CLEAN_UP_TIMEOUT_MS; clockMs() < deadlineMs; await sleep(POLL_MS)) {
    if (await ask()) return true;
  }
  return false;
}

/** Triton 2.51 refuses to unregister a region that a request still holds, where later versions wait. So we wait. */
export async function unregisterOnceUnused(unregister: () => Promise<void>): Promise<void> {
  let refusal: unknown;
  const isDone = await becomesTrue(async () => {
    try {
      await unregister();
      return true;
    } catch (error) {
      if (!messageOf(error).includes("currently in use")) throw error;
      refusal = error;
      return false;
    }
  });
  if (!isDone) throw refusal;
}
