// Triton aborts if it writes a decoupled model's response to a call while it is writing any other reply to that call.
// So requests to decoupled models never share a call with open requests to other models.
import type { Lane } from "./lane.js";

const MOST_MODELS = 4096;

/** Chooses the call for each request of a shared stream. It asks about a model only once that meets another. */
export class LaneChoice {
  readonly #askIfDecoupled: (model: string) => Promise<boolean>;
  readonly #isDecoupled = new Map<string, boolean>();

  /** `askIfDecoupled` never rejects. */
  constructor(askIfDecoupled: (model: string) => Promise<boolean>) {
    this.#askIfDecoupled = askIfDecoupled;
  }

  /** One of `lanes`, nothing if another is needed, or a promise for the time to ask again. */
  choose(model: string, lanes: readonly Lane[]): Lane | Promise<void> | undefined {
    const own = lanes.find(({ models }) => models.has(model));
    if (own) return own;
    const busy = lanes.filter(({ models }) => models.size > 0);
    if (busy.length === 0) return lanes[0];
    // The models of one lane are all of a kind.
    const others = busy.map(({ models }) => models.keys().next().value!);
    const kinds = this.#isDecoupled;
    if (kinds.size > MOST_MODELS) kinds.clear();
    const unknown = [model, ...others].filter((name) => !kinds.has(name));
    if (unknown.length > 0) return this.#learn(unknown);
    const alike = busy[others.findIndex((other) => kinds.get(other) === kinds.get(model))];
    return alike ?? lanes.find(({ models }) => models.size === 0);
  }

  async #learn(models: readonly string[]): Promise<void> {
    await Promise.all(models.map(async (model) => this.#isDecoupled.set(model, await this.#askIfDecoupled(model))));
  }
}
