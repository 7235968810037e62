import type { Cancellation } from "@x/protocol";

/** Lets some number of calls run at once, and the rest wait in order. */
export class Turns {
  #free: number;
  readonly #waiting = new Set<() => void>();

  constructor(count: number) {
    this.#free = count;
  }

  /** Runs `start`, which must not throw, now or when its turn comes. A call that is cancelled first never starts. */
  run<Result>(cancellation: Cancellation, start: () => Promise<Result>): Promise<Result> {
    if (this.#free > 0) return this.#take(start);
    return new Promise((resolve, reject) => {
      const begin = (): void => {
        stopListening();
        resolve(this.#take(start));
      };
      this.#waiting.add(begin);
      const stopListening = cancellation.onCancel((reason) => {
        this.#waiting.delete(begin);
        reject(reason);
      });
    });
  }

  #take<Result>(start: () => Promise<Result>): Promise<Result> {
    this.#free--;
    const result = start();
    result.then(this.#release, this.#release);
    return result;
  }

  readonly #release = (): void => {
    this.#free++;
    if (this.#waiting.size === 0) return;
    const [next] = this.#waiting;
    this.#waiting.delete(next!);
    next!();
  };
}
