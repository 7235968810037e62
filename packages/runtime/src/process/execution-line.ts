import { setImmediate as nextTurn } from "node:timers/promises";
import { clockMs } from "@x/protocol/internal";

/** After an execution this long, the socket may hold the cancellation of the next. */
const LONG_MS = 1;

/** Runs executions one at a time, for a model with a concurrency of 1 whose host sends the next ones early. */
export class ExecutionLine {
  readonly #waiting: (() => void)[] = [];
  #isTaken = false;
  #startMs = 0;
  #tookLong = false;

  /** Takes a place in the line. Gives a promise unless the execution may start now. `leave` must follow. */
  enter(): Promise<void> | undefined {
    if (!this.#isTaken && !this.#tookLong) {
      this.#isTaken = true;
      this.#startMs = clockMs();
      return undefined;
    }
    const turn = new Promise<void>((start) => this.#waiting.push(start));
    if (!this.#isTaken) this.#next();
    return turn;
  }

  leave(): void {
    this.#tookLong = clockMs() - this.#startMs > LONG_MS;
    this.#next();
  }

  #next(): void {
    const start = this.#waiting.shift();
    this.#isTaken = start !== undefined;
    if (!start) return;
    const begin = (): void => {
      this.#startMs = clockMs();
      start();
    };
    // The socket is read between the first of these turns and the second.
    if (this.#tookLong) void nextTurn().then(nextTurn).then(begin);
    else begin();
  }
}
