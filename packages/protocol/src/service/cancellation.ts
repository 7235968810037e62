import type { InferenceError } from "../errors.js";

type Listener = (reason: InferenceError) => void;

/**
 * Tells the layers under a call to stop. An `AbortSignal` costs microseconds to make and to listen to on Node 20, so
 * calls carry this instead, and a signal is made only for code that asks for one.
 */
export class Cancellation {
  #reason: InferenceError | undefined;
  #listeners: Set<Listener> | undefined;
  #controller: AbortController | undefined;

  /** The error that the call ends with, once it is cancelled: CANCELLED or DEADLINE_EXCEEDED, as a rule. */
  get reason(): InferenceError | undefined {
    return this.#reason;
  }

  /** The same event as a standard signal. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#reason) this.#controller.abort(this.#reason);
    return this.#controller.signal;
  }

  /** Cancels. Only the first reason counts. */
  cancel(reason: InferenceError): void {
    if (this.#reason) return;
    this.#reason = reason;
    for (const listener of this.#listeners ?? []) listener(reason);
    this.#listeners = undefined;
    this.#controller?.abort(reason);
  }

  /**
   * Calls `listener`, which must not throw, on cancellation: at once if that has happened. Returns a function that
   * removes the listener.
   */
  onCancel(listener: Listener): () => void {
    if (this.#reason) listener(this.#reason);
    else (this.#listeners ??= new Set()).add(listener);
    return () => void this.#listeners?.delete(listener);
  }

  /** Settles as `work` does, or fails as soon as this is cancelled. The work itself goes on. */
  race<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      work.finally(this.onCancel(reject)).then(resolve, reject);
    });
  }

  /** Throws the reason, if there is one. */
  throwIfCancelled(): void {
    if (this.#reason) throw this.#reason;
  }
}
