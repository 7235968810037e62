import type { InferenceError } from "@x/protocol";
import { type Deferred, deferred, toInferenceError } from "@x/protocol/internal";
import type { JobResponse } from "@x/runtime/internal";
import type { JobResults, Task } from "./task.js";

interface Place {
  readonly receiver: JobResults;
  readonly held: JobResponse[];
  turn?: Deferred<void>;
  outcome?: { readonly error: InferenceError | undefined };
  next?: Place;
}

/** `preserve_ordering`: holds each task's results until all that started before it have ended. */
export class ResponseOrder {
  readonly #decoupled: boolean;
  #first: Place | undefined;
  #last: Place | undefined;
  #size = 0;

  constructor(decoupled: boolean) {
    this.#decoupled = decoupled;
  }

  /** Tasks that are running or held. */
  get size(): number {
    return this.#size;
  }

  /** Gives a task the next place. */
  add(task: Task): void {
    // An earlier request may be the very one that waits for this call.
    if (task.caller?.isInModel) return;
    const place: Place = { receiver: task.receiver, held: [] };
    if (this.#last) this.#last.next = place;
    else this.#first = place;
    this.#last = place;
    this.#size++;
    task.receiver = {
      send: (response) => {
        if (place === this.#first) return place.receiver.send(response);
        place.held.push(response);
        // A stream waits for its turn, so that it cannot pile up. A single response frees its instance.
        return this.#decoupled ? (place.turn ??= deferred()).promise : undefined;
      },
      finish: (error) => {
        place.outcome ??= { error };
        if (place === this.#first) this.#advance();
      },
    };
    if (this.#decoupled) task.stopListening ??= task.call.cancellation.onCancel(() => place.turn?.resolve());
  }

  #advance(): void {
    for (let place = this.#first; place?.outcome; place = this.#first) {
      this.#first = place.next;
      this.#size--;
      if (!place.next) this.#last = undefined;
      place.receiver.finish(place.outcome.error);
      if (place.next) release(place.next);
    }
  }
}

function release(place: Place): void {
  let room: Promise<void> | undefined;
  try {
    for (const response of place.held.splice(0)) room = place.receiver.send(response);
  } catch (thrown) {
    place.outcome = { error: toInferenceError(thrown) };
  }
  place.turn?.resolve(room);
}
