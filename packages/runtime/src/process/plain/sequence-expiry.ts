import type { ModelConfig } from "@x/protocol";
import { clockMs, LONGEST_TIMER_MS } from "@x/protocol/internal";
import type { ModelInstance } from "../../contracts/instance.js";
import type { Job } from "../../contracts/job.js";
import { sequenceKey, type SequenceKey } from "../../model/sequence-states.js";

const DEFAULT_IDLE_MS = 1000;
const SWEEP_MS = 1000;

interface Idle {
  readonly sinceMs: number;
  /** How many batches had ended when it was first found past its idle time. */
  overdueAt?: number;
}

/**
 * Drops the state of sequences that a plain host has let expire, since it never says so. A step that reached the host
 * in time may still be in its queue, so an overdue state goes only once that queue must have been worked off.
 */
export class SequenceExpiry {
  readonly #instance: Pick<ModelInstance, "dropSequence">;
  readonly #idleMs: number;
  readonly #sweepMs: number;
  /** The most batches that can end before the one that holds a queued step. */
  readonly #mostAhead: number;
  readonly #idle = new Map<SequenceKey, Idle>();
  #open = 0;
  #ended = 0;
  #endedAtSweep = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor(config: ModelConfig, instance: Pick<ModelInstance, "dropSequence">) {
    const { maxSequenceIdleMicroseconds, direct, oldest } = config.sequenceBatching!;
    const delayMs = ((direct ?? oldest)?.maxQueueDelayMicroseconds ?? 0) / 1000;
    this.#instance = instance;
    this.#idleMs = maxSequenceIdleMicroseconds / 1000 || DEFAULT_IDLE_MS;
    this.#sweepMs = Math.min(SWEEP_MS + delayMs, LONGEST_TIMER_MS);
    this.#mostAhead = 2 * Math.max(1, oldest?.maxCandidateSequences ?? 0, config.maxBatchSize);
  }

  /** Notes a batch, which `work` runs. */
  async during(jobs: readonly Job[], work: Promise<unknown>): Promise<void> {
    const steps = jobs.flatMap(({ request }) => request.sequence ?? []);
    for (const { id } of steps) this.#idle.set(sequenceKey(id), { sinceMs: Infinity });
    const mine = steps.map(({ id }) => this.#idle.get(sequenceKey(id)));
    this.#open++;
    await work;
    this.#open--;
    this.#ended++;
    steps.forEach(({ id, end }, index) => {
      const key = sequenceKey(id);
      // A later step of the sequence has been sent meanwhile.
      if (this.#idle.get(key) !== mine[index]) return;
      if (end && !jobs[0]!.reschedule) this.#idle.delete(key);
      else this.#idle.set(key, { sinceMs: clockMs() });
    });
    this.#sweepLater();
  }

  #sweepLater(): void {
    if (this.#idle.size > 0 && !this.#timer) this.#timer = setTimeout(() => this.#sweep(), this.#sweepMs).unref();
  }

  #sweep(): void {
    const nowMs = clockMs();
    for (const [key, idle] of this.#idle) {
      if (nowMs - idle.sinceMs < this.#idleMs) continue;
      const endedSince = this.#ended - (idle.overdueAt ?? NaN);
      if (endedSince > this.#mostAhead + this.#open || (idle.overdueAt !== undefined && this.#wasQuiet())) {
        this.#idle.delete(key);
        this.#instance.dropSequence(key);
      }
      idle.overdueAt ??= this.#ended;
    }
    this.#endedAtSweep = this.#ended;
    this.#timer = undefined;
    this.#sweepLater();
  }

  /** Whether the host has had nothing to send since the last sweep. */
  #wasQuiet(): boolean {
    return this.#open === 0 && this.#ended === this.#endedAtSweep;
  }
}
