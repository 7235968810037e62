import type { ModelConfig } from "@x/protocol";

/** Where a client's events go: a `node:diagnostics_channel`. */
export interface EventChannel {
  readonly hasSubscribers: boolean;
  publish(message: unknown): void;
}

/** What the client needs of an operating system. `#platform` in package.json picks Node's, or the web's. */
export interface Platform {
  readonly processId: number;
  readonly eventChannel: (name: string) => EventChannel;
  /** All that a logger could print of a value. */
  readonly printWhole: (value: unknown) => string;
  /** The IP addresses of a name. */
  readonly lookUp: (hostname: string) => Promise<{ address: string; family: number }[]>;
  /** Reads a `config.pbtxt`. The parser is as large as all the rest of a client, so the web goes without. */
  readonly parseConfigText: (text: string) => Promise<ModelConfig>;
  readonly writeFile: (path: string | URL, text: string) => Promise<void>;
}
