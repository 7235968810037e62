import { channel } from "node:diagnostics_channel";
import { inspect } from "node:util";
import type { Platform } from "./types.js";

/** Node, and the runtimes that have its modules: Bun and Deno. */
export const platform: Platform = {
  processId: process.pid,
  eventChannel: channel,
  printWhole: (value) => inspect(value, { depth: 8, maxStringLength: null, breakLength: Infinity }),
  lookUp: async (hostname) => (await import("node:dns/promises")).lookup(hostname, { all: true }),
  parseConfigText: async (text) => (await import("@x/protocol/config")).parseModelConfig(text),
  writeFile: async (path, text) => (await import("node:fs/promises")).writeFile(path, text),
};
