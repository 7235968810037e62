import { InferenceError, type SequenceId } from "@x/protocol";
import { isModelFailure, quote } from "@x/protocol/internal";

/** One step's place in its {@link StepLine}. */
export interface StepPlace {
  /** 1 for the first step. */
  readonly number: number;
  readonly isStart: boolean;
  /** Whether its caller started it without knowing how the steps before it went. */
  readonly isQueued: boolean;
}

/**
 * The steps of one sequence, in the order in which they were started. It keeps a sequence from going on past a lost
 * step, which would give wrong results with no error.
 *
 * A caller that waits for each step sees a failure before it starts the next, and may send the step again. So a loss
 * ends the sequence only when the lost step overlapped another.
 */
export class StepLine {
  readonly #id: SequenceId;
  #count = 0;
  #open = 0;
  #loss: { readonly number: number; readonly error: InferenceError } | undefined;

  constructor(id: SequenceId) {
    this.#id = id;
  }

  /** Whether there is nothing to remember: no step is open, and none was lost. */
  get isIdle(): boolean {
    return this.#open === 0 && !this.#loss;
  }

  /** Gives a step the next place. `leave` must follow. */
  enter(isStart: boolean, isQueued = false): StepPlace {
    return { number: ++this.#count, isStart, isQueued: this.#open++ > 0 || isQueued };
  }

  leave(): void {
    this.#open--;
  }

  /** Notes a step's failure. When the model itself failed a step, the sequence still has its state, and goes on. */
  fail({ number, isStart, isQueued }: StepPlace, error: InferenceError): void {
    if ((!isQueued && number === this.#count) || (!isStart && isModelFailure(error))) return;
    if (number < (this.#loss?.number ?? Infinity)) this.#loss = { number, error };
  }

  /** Throws if a step before this one was lost. */
  check({ number }: StepPlace, delivery: "not-run" | "answered"): void {
    const loss = this.#loss;
    if (!loss || number <= loss.number) return;
    const id = typeof this.#id === "string" ? quote(this.#id) : this.#id;
    const outcome = delivery === "not-run" ? "this step was not sent" : "this step's result was dropped";
    const details = `an earlier step of sequence ${id} was lost, so ${outcome}; start a new sequence. The earlier step failed with ${loss.error.message}`;
    throw new InferenceError("FAILED_PRECONDITION", details, { cause: loss.error, delivery });
  }
}
