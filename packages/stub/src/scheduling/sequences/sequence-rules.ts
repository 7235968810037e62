import type { SequenceId, SequenceStep } from "@x/protocol";
import { invalidArgument, quote } from "@x/protocol/internal";
import type { Job } from "@x/runtime/internal";
import { describeId, sequenceKey } from "./sequence.js";
import type { StepTensors } from "./step-tensors.js";

const REMEMBERED_SEQUENCES = 1024;
const LONGEST_REMEMBERED_KEY = 256;
// Invented ids count down from the largest that every CORRID datatype holds, away from those that clients pick.
const FIRST_INVENTED_ID = 2 ** 31 - 1;

/** Decides whether a request is a valid step, and explains it when its sequence is gone. */
export class SequenceRules {
  readonly #model: string;
  readonly #idleMs: number;
  readonly #tensors: StepTensors;
  readonly #isIterative: boolean;
  /** Why recent sequences ended early, oldest first. */
  readonly #endings = new Map<string, string>();
  #invented = 0;

  constructor(model: string, idleMs: number, tensors: StepTensors, isIterative: boolean) {
    this.#model = model;
    this.#idleMs = idleMs;
    this.#tensors = tensors;
    this.#isIterative = isIterative;
  }

  /** A job's id and flags. `live` has the sequences by key. */
  stepOf(job: Job, live: ReadonlyMap<string, { readonly isOpen: boolean }>): SequenceStep {
    const step = job.request.sequence;
    if (job.batchSize !== 1) throw this.#refuse("must specify batch-size 1 due to requirements of sequence batcher");
    if (!step?.id) {
      if (this.#isIterative) return { id: this.#inventId(live), start: true, end: false };
      throw this.#refuse("must specify a non-zero or non-empty correlation ID: set the request's sequence id");
    }
    const key = sequenceKey(step.id);
    if (step.start) {
      this.#tensors.checkId(step.id);
      this.#endings.delete(key);
    } else if (!live.get(key)?.isOpen) {
      const why =
        this.#endings.get(key) ??
        `The sequence may have expired (max_sequence_idle_microseconds allows ${this.#idleMs} ms between steps), ` +
          "ended, or never started";
      throw invalidArgument(
        `inference request for sequence ${describeId(step.id)} to model ${quote(this.#model)} must specify the ` +
          `START flag on the first request of the sequence. ${why}`,
      );
    }
    return step;
  }

  /** Notes why a sequence ended early, for its next step's error. */
  remember(id: SequenceId, why: string): void {
    const key = sequenceKey(id);
    if (key.length > LONGEST_REMEMBERED_KEY) return;
    this.#endings.set(key, why);
    if (this.#endings.size > REMEMBERED_SEQUENCES) this.#endings.delete(this.#endings.keys().next().value!);
  }

  #inventId(live: ReadonlyMap<string, unknown>): SequenceId {
    for (;;) {
      const id = this.#tensors.inventId(FIRST_INVENTED_ID - (this.#invented++ % FIRST_INVENTED_ID));
      if (!live.has(sequenceKey(id))) return id;
    }
  }

  #refuse(rule: string): Error {
    return invalidArgument(`inference request to model ${quote(this.#model)} ${rule}`);
  }
}
