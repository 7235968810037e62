import { clockMs, within } from "@x/protocol/internal";
import { READY_TIMEOUT_MS } from "../model/waiting.js";
import type { ModelProcess } from "./model-process.js";

/** A check waits this long, twice, for a process that an execution blocks. Kubernetes gives a probe one second. */
const PATIENCE_MS = 250;

/** Asks one model process's `isReady`. While an execution keeps it from answering, its last answer stands. */
export class ReadinessProbe {
  readonly #process: ModelProcess;
  #last = false;
  #hasAsked = false;
  #question: Promise<boolean> | undefined;
  #ping: Promise<void> | undefined;

  constructor(process: ModelProcess) {
    this.#process = process;
  }

  /** Makes sure that there is a last answer, before an execution can block the process. */
  prime(): void {
    if (!this.#hasAsked) void this.#askOnce();
  }

  /** Never rejects. */
  async ask(): Promise<boolean> {
    const process = this.#process;
    const answer = this.#askOnce();
    // The model process times the hook itself. This limit is for a hook that blocks it.
    const endMs = clockMs() + READY_TIMEOUT_MS + 2 * PATIENCE_MS;
    while (clockMs() < endMs) {
      const isReady = await within<boolean | undefined>(PATIENCE_MS, answer, () => undefined);
      if (isReady !== undefined) return isReady;
      if (process.busy && (await this.#isBlocked())) return this.#last;
    }
    return process.busy && this.#last;
  }

  /** Tells a hook that is slow from an event loop that does not turn. */
  #isBlocked(): Promise<boolean> {
    this.#ping ??= this.#process.ping().finally(() => (this.#ping = undefined));
    const turned = this.#ping.then(() => false);
    return within(PATIENCE_MS, turned, () => true);
  }

  /** Checks that overlap share one question. */
  #askOnce(): Promise<boolean> {
    this.#hasAsked = true;
    return (this.#question ??= this.#process
      .isReady()
      .catch(() => false)
      .then((isReady) => {
        this.#question = undefined;
        return (this.#last = isReady);
      }));
  }
}
