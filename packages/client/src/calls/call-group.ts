import { InferenceError } from "@x/protocol";
import { type Deferred, deferred, within } from "@x/protocol/internal";
import type { Call, CallTracker } from "./call.js";

/** How long cancelled calls get to let go of their memory and connections. */
const UNWIND_MS = 1000;

/** The calls in flight of one client. Those of a replica's client also count for the client that it came from. */
export class CallGroup implements CallTracker {
  readonly #parent: CallGroup | undefined;
  readonly #calls = new Set<Call>();
  #emptied: Deferred<void> | undefined;
  /** Calls that were asked for before closing began, and cannot begin yet. */
  #waiting = 0;
  #isAdmitting = false;
  #isDrained = false;

  constructor(parent?: CallGroup) {
    this.#parent = parent;
  }

  get closed(): boolean {
    return this.#emptied !== undefined || this.#parent?.closed === true;
  }

  /** Whether a call that began now would be refused. */
  get refuses(): boolean {
    return (this.#emptied !== undefined && (this.#isDrained || !this.#isAdmitting)) || this.#parent?.refuses === true;
  }

  add(call: Call): void {
    if (this.refuses) {
      throw new InferenceError("FAILED_PRECONDITION", "the client is closed; make a new one", { delivery: "not-run" });
    }
    this.#parent?.add(call);
    this.#calls.add(call);
  }

  delete(call: Call): void {
    this.#parent?.delete(call);
    this.#calls.delete(call);
    this.#noteIfEmpty();
  }

  /** Counts a call as in flight while it waits for `ready`. `begin` must start it before its own first wait. */
  async after<Ready, Result>(ready: Promise<Ready>, begin: (value: Ready) => Promise<Result>): Promise<Result> {
    const groups = this.closed ? [] : this.#parent ? [this, this.#parent] : [this];
    let result: Promise<Result>;
    for (const group of groups) group.#waiting++;
    try {
      const value = await ready;
      for (const group of groups) group.#isAdmitting = true;
      result = begin(value);
    } finally {
      for (const group of groups) {
        group.#isAdmitting = false;
        group.#waiting--;
        group.#noteIfEmpty();
      }
    }
    return result;
  }

  /** Takes no more calls, gives those in flight `graceMs` to finish, and then cancels them. */
  async drain(graceMs: number): Promise<void> {
    const { promise } = (this.#emptied ??= deferred());
    for (const call of this.#calls) call.onClosing?.();
    if (this.#calls.size + this.#waiting > 0) await within(graceMs, promise, () => undefined);
    this.#isDrained = true;
    if (this.#calls.size === 0) return;
    const reason = new InferenceError(
      "CANCELLED",
      `the client was closed, and the call did not finish in ${graceMs} ms`,
    );
    for (const call of this.#calls) call.cancellation.cancel(reason);
    await within(UNWIND_MS, promise, () => undefined);
  }

  #noteIfEmpty(): void {
    if (this.#calls.size + this.#waiting === 0) this.#emptied?.resolve();
  }
}
