import type { Cancellation } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import type { QueueBudget } from "../dispatch/queue-budget.js";
import { type Caller, canAnyFinish, findDeadlock, type WaitNode } from "../dispatch/wait-graph.js";

/** `max_inflight_requests`: caps the calls of one step, across all of an ensemble's requests. */
export class StepGate {
  readonly #model: string;
  readonly #limit: number;
  readonly #budget: QueueBudget;
  readonly #inside = new Set<Caller>();
  readonly #waiting = new Map<Caller, () => void>();

  constructor(model: string, limit: number, budget: QueueBudget) {
    this.#model = model;
    this.#limit = limit;
    this.#budget = budget;
  }

  /** Waits for a place. Whatever comes of it, `leave` must follow. */
  async enter(call: Caller, bytes: number, cancellation: Cancellation): Promise<void> {
    if (this.#inside.size < this.#limit) return void this.#inside.add(call);
    const refusal = this.#budget.refusal(bytes);
    if (refusal) throw refusal;
    const wait: WaitNode = { canFinish: (probe) => this.#inside.has(call) || canAnyFinish(this.#inside, probe) };
    call.add(wait);
    const deadlock = call.isInModel ? findDeadlock(wait, this.#model) : undefined;
    if (deadlock) throw deadlock;
    const turn = deferred();
    this.#waiting.set(call, turn.resolve);
    this.#budget.add(bytes);
    const stopListening = cancellation.onCancel(turn.reject);
    try {
      await turn.promise;
    } finally {
      stopListening();
      call.remove(wait);
      this.#budget.remove(bytes);
    }
  }

  leave(call: Caller): void {
    this.#waiting.delete(call);
    if (!this.#inside.delete(call)) return;
    for (const [next, admit] of this.#waiting) {
      this.#waiting.delete(next);
      this.#inside.add(next);
      return admit();
    }
  }
}
