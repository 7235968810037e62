import { InferenceError, type SequenceId, type SequenceStep } from "@x/protocol";
import { quote } from "@x/protocol/internal";

/** A sequence's id as the key of a map. */
export type SequenceKey = string | bigint;

type State = Record<string, unknown>;

/** The state objects of one instance's live sequences. */
export class SequenceStates {
  readonly #model: string;
  readonly #states = new Map<SequenceKey, State>();

  constructor(model: string) {
    this.#model = model;
  }

  /** The state for a step. Throws when earlier steps ran elsewhere: going on from an empty state would be wrong. */
  open({ id, start }: SequenceStep): State {
    const state = start ? {} : this.#states.get(sequenceKey(id));
    if (!state) {
      throw new InferenceError(
        "FAILED_PRECONDITION",
        `model ${quote(this.#model)} lost the state of sequence ${quote(String(id))} when its process was restarted or the sequence expired; start the sequence again`,
      );
    }
    if (start) this.#states.set(sequenceKey(id), state);
    return state;
  }

  drop(id: SequenceId): void {
    this.#states.delete(sequenceKey(id));
  }
}

/** The number 7 and the bigint 7 are one sequence, and the string "7" is another. */
export function sequenceKey(id: SequenceId): SequenceKey {
  return typeof id === "number" ? BigInt(id) : id;
}
