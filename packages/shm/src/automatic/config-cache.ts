import type { ModelConfig, ModelReference } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import { isPassing } from "../refusals.js";
import type { ServerLink } from "./server-link.js";

/** How long a model that someone else has reloaded may be planned by its old config. */
const LIFETIME_MS = 5000;
const MAX_ENTRIES = 1024;

interface Entry {
  /** A promise until the server has answered, and nothing if it would not. */
  config: ModelConfig | undefined | Promise<ModelConfig | undefined>;
  readonly expiresAtMs: number;
}

const keyOf = ({ model, version }: ModelReference): string => `${version}/${model}`;

/** The configs of one server's models, which say how large their outputs can be. */
export class ConfigCache {
  readonly #link: ServerLink;
  readonly #entries = new Map<string, Entry>();

  constructor(link: ServerLink) {
    this.#link = link;
  }

  /** Never fails: without a config outputs stay on the network, and the call itself reports what is wrong. */
  get(reference: ModelReference): Entry["config"] {
    const key = keyOf(reference);
    const known = this.#entries.get(key);
    if (known && known.expiresAtMs > clockMs()) return known.config;
    if (this.#entries.size >= MAX_ENTRIES) this.#entries.clear();
    const entry: Entry = {
      expiresAtMs: clockMs() + LIFETIME_MS,
      config: this.#link.call("modelConfig", { model: reference.model, version: reference.version }).then(
        (config) => (entry.config = config),
        (error: unknown) => {
          if (isPassing(error)) this.#entries.delete(key);
          return (entry.config = undefined);
        },
      ),
    };
    this.#entries.set(key, entry);
    return entry.config;
  }

  forget(reference: ModelReference): void {
    this.#entries.delete(keyOf(reference));
  }

  clear(): void {
    this.#entries.clear();
  }
}
