import { type Cancellation, InferenceError } from "@x/protocol";
import { within } from "@x/protocol/internal";
import type { Logger } from "@x/runtime/internal";
import type { FrontEnd } from "../contracts/service.js";
import type { ModelRepository } from "../repository/model-repository.js";
import type { ModelTable } from "../repository/model-table.js";
import type { ServerCore } from "./server-core.js";

/** What a shutdown stops. */
export interface ShutdownParts {
  readonly service: ServerCore;
  readonly repository: ModelRepository;
  readonly table: ModelTable;
  readonly frontEnds: readonly FrontEnd[];
  readonly log: Logger;
  /** Kills the model processes that are left. */
  readonly abandonment: Cancellation;
}

/** How long a shutdown waits, and for what. */
export interface ShutdownBudget {
  readonly timeoutMs: number;
  readonly waitsForSequences: boolean;
}

// Past the budget, this long is left for the failures to reach their callers, and for each later step.
const LAST_WORDS_MS = 1000;

/**
 * Stops a server within one time budget. The ports stay open while work is in flight, so that probes are told "not
 * ready" and live sequences can go on. Gives whether everything ended in time.
 */
export async function shutDown(
  { service, repository, table, frontEnds, log, abandonment }: ShutdownParts,
  { timeoutMs, waitsForSequences }: ShutdownBudget,
): Promise<boolean> {
  service.isStopping = true;
  if (frontEnds.length > 0) log.info(`Server is stopping: requests in flight have ${timeoutMs} ms to finish`);
  const endMs = performance.now() + timeoutMs;
  const timeLeft = () => Math.max(endMs - performance.now(), LAST_WORDS_MS);
  const expired = new InferenceError("UNAVAILABLE", "Exit timeout expired: the server stopped during this request");
  const changesDone = repository.stop();
  const drain = async (): Promise<void> => {
    await changesDone;
    do {
      await Promise.all(table.all().map((model) => model.whenUnused()));
      if (waitsForSequences) await Promise.all(table.all().map(({ scheduler }) => scheduler.idle()));
    } while (table.all().some((model) => model.isInUse));
  };
  const isDrained = await endsWithin(timeoutMs, drain());
  if (!isDrained) {
    log.error("Exit timeout expired: cancelling the requests in flight");
    for (const model of table.all()) model.abort(expired);
  }
  const isAnswered = await endsWithin(timeLeft(), Promise.allSettled(frontEnds.map((frontEnd) => frontEnd.drain())));
  for (const frontEnd of frontEnds) frontEnd.destroy();
  const unloadAll = () => Promise.all(table.all().map((model) => model.retire(false)));
  // A load that is still under way is unloaded whenever it ends.
  const unloaded = Promise.all([unloadAll(), changesDone.then(unloadAll)]);
  const isUnloaded = await endsWithin(timeLeft(), unloaded);
  if (!isUnloaded) {
    abandonment.cancel(expired);
    await endsWithin(LAST_WORDS_MS, unloaded);
  }
  if (isDrained && !(isAnswered && isUnloaded))
    log.error(`Exit timeout expired while ${isAnswered ? "models were finalizing" : "replies were being sent"}`);
  return isDrained && isAnswered && isUnloaded;
}

function endsWithin(timeMs: number, work: Promise<unknown>): Promise<boolean> {
  const ended = work.then(() => true);
  return within(timeMs, ended, () => false);
}
