import type { Job, JobResponse } from "@x/runtime/internal";

/**
 * Sends an ensemble's responses. The newest waits for one turn of the event loop, so that the last of a stream leaves
 * together with the request's end, and gRPC can mark it as final.
 */
export class Outbox {
  readonly #job: Job;
  readonly #onFailure: (thrown: unknown) => void;
  #held: JobResponse | undefined;
  #turn: NodeJS.Immediate | undefined;
  #room: Promise<void> | undefined;

  /** `onFailure` is told when a response does not fit the ensemble's config. */
  constructor(job: Job, onFailure: (thrown: unknown) => void) {
    this.#job = job;
    this.#onFailure = onFailure;
  }

  /** Returns a promise when the reader is behind. */
  put(response: JobResponse): Promise<void> | undefined {
    this.flush();
    this.#held = response;
    const sendSoon = (): void => {
      if (this.#held === response) this.#turn = setImmediate(() => this.flush());
    };
    if (this.#room) void this.#room.then(sendSoon);
    else sendSoon();
    return this.#room;
  }

  /** Sends the response that is waiting, if there is one. */
  flush(): void {
    const held = this.#held;
    if (!held) return;
    this.#held = undefined;
    clearImmediate(this.#turn);
    try {
      this.#room = this.#job.send(held);
    } catch (thrown) {
      this.#onFailure(thrown);
    }
  }
}
