import { onAbort } from "@x/client/internal";

/** Things that take time to open, by key. Calls share one opening, and a failed one is forgotten. */
export class Opened<Key, Value> {
  readonly #open: (key: Key) => Promise<Value>;
  readonly #lifetimeMs: number;
  readonly #entries = new Map<Key, { readonly value: Promise<Value>; expiresAt: number }>();

  constructor(open: (key: Key) => Promise<Value>, lifetimeMs: number) {
    this.#open = open;
    this.#lifetimeMs = lifetimeMs;
  }

  /** `signal` ends this caller's wait, and not the opening, which others may share. */
  async get(key: Key, signal?: AbortSignal): Promise<Value> {
    signal?.throwIfAborted();
    const known = this.#entries.get(key);
    const value = known && Date.now() < known.expiresAt ? known.value : this.#start(key);
    if (!signal) return value;
    return new Promise((resolve, reject) => {
      const stopWatching = onAbort(signal, () => reject(signal.reason as Error));
      void value.then(resolve, reject).finally(stopWatching);
    });
  }

  #start(key: Key): Promise<Value> {
    const entry = { value: this.#open(key), expiresAt: Infinity };
    this.#entries.set(key, entry);
    entry.value.then(
      () => (entry.expiresAt = Date.now() + this.#lifetimeMs),
      () => this.#entries.delete(key),
    );
    return entry.value;
  }
}
