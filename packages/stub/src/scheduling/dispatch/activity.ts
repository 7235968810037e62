import { type Deferred, deferred } from "@x/protocol/internal";

/** Counts unfinished things, and tells when there are none. */
export class Activity {
  #count = 0;
  #idle: Deferred<void> | undefined;

  get count(): number {
    return this.#count;
  }

  begin(): void {
    this.#count++;
  }

  end(): void {
    if (--this.#count > 0) return;
    this.#idle?.resolve();
    this.#idle = undefined;
  }

  idle(): Promise<void> {
    return this.#count === 0 ? Promise.resolve() : (this.#idle ??= deferred()).promise;
  }
}
