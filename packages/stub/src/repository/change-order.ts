import { deferred } from "@x/protocol/internal";

interface Change {
  readonly kind: "load" | "unload";
  readonly touches: Promise<ReadonlySet<string>>;
  readonly done: Promise<void>;
}

/**
 * Keeps loads and unloads that touch the same model in the order in which they were asked for. Two loads do not wait
 * for each other, since a model's `initialize` may load another step of the ensemble that is loading it.
 */
export class ChangeOrder {
  readonly #open = new Set<Change>();

  /** Runs `change` after the earlier changes that it conflicts with. `touches` gives the names of its models. */
  async run<T>(kind: Change["kind"], touches: Change["touches"], change: () => Promise<T>): Promise<T> {
    const earlier = [...this.#open].filter((other) => other.kind !== kind);
    const done = deferred();
    const own = { kind, touches, done: done.promise };
    this.#open.add(own);
    try {
      const names = [...(await touches)];
      for (const other of earlier) {
        const theirs = await other.touches;
        if (names.some((name) => theirs.has(name))) await other.done;
      }
      return await change();
    } finally {
      this.#open.delete(own);
      done.resolve();
    }
  }
}
