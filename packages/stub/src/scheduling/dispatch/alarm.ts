import { clockMs, LONGEST_TIMER_MS } from "@x/protocol/internal";

// Sums of clock readings are not exact.
const ROUNDING_MS = 1e-3;

/** Whether a time on `clockMs()` has come. */
export function isDue(atMs: number): boolean {
  return atMs - clockMs() <= ROUNDING_MS;
}

/** A timer for a moment on `clockMs()`. It never rings early, and putting it off costs no new timer. */
export class Alarm {
  readonly #ring: () => void;
  #timer: NodeJS.Timeout | undefined;
  #atMs = 0;

  constructor(ring: () => void) {
    this.#ring = ring;
  }

  set(atMs: number): void {
    if (atMs < this.#atMs) this.clear();
    this.#atMs = atMs;
    if (!this.#timer) this.#start();
  }

  clear(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  /** Rings now if its time has come while the event loop was busy. Tells whether it did. */
  catchUp(): boolean {
    if (!this.#timer || !isDue(this.#atMs)) return false;
    this.clear();
    this.#ring();
    return true;
  }

  #start(): void {
    const waitMs = Math.min(Math.ceil(this.#atMs - clockMs() - ROUNDING_MS), LONGEST_TIMER_MS);
    this.#timer = setTimeout(
      () => {
        this.#timer = undefined;
        if (isDue(this.#atMs)) this.#ring();
        else this.#start();
      },
      Math.max(waitMs, 0),
    );
  }
}

/** Runs a dispatch once for all that happens in one turn of the event loop, or when a batch has waited long enough. */
export class Wakeup {
  readonly #dispatch: () => void;
  readonly #alarm: Alarm;
  #immediate: NodeJS.Immediate | undefined;

  constructor(dispatch: () => void) {
    this.#dispatch = dispatch;
    this.#alarm = new Alarm(dispatch);
  }

  soon(): void {
    this.#immediate ??= setImmediate(() => {
      this.#immediate = undefined;
      this.#dispatch();
    });
  }

  /** `delayMs` is the whole queue delay. A timer would stretch one of 100 µs tenfold, so such a delay is polled. */
  at(atMs: number, delayMs: number): void {
    if (delayMs < 1) this.soon();
    else this.#alarm.set(atMs);
  }

  clear(): void {
    clearImmediate(this.#immediate);
    this.#immediate = undefined;
    this.#alarm.clear();
  }
}
