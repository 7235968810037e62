import { invalidArgument } from "@x/protocol/internal";
import type { Platform } from "./types.js";

function printWhole(value: unknown, depth = 8): string {
  if (typeof value !== "object" || value === null) return String(value);
  if (depth === 0 || ArrayBuffer.isView(value)) return "";
  // An error's message and cause are not enumerable.
  const members = Object.getOwnPropertyNames(value).map((name) => (value as Record<string, unknown>)[name]);
  return [(value as Partial<Error>).message, ...members].map((member) => printWhole(member, depth - 1)).join(" ");
}

/** Browsers, workers and edge runtimes. */
export const platform: Platform = {
  processId: 0,
  eventChannel: () => ({ hasSubscribers: false, publish() {} }),
  printWhole,
  lookUp: () => Promise.reject(new Error("this runtime has no DNS for dns:/// or dns: true; pass dns.resolver")),
  parseConfigText: () =>
    Promise.reject(
      invalidArgument("outside Node, config must be an object or JSON; use parseModelConfig from @x/protocol/config"),
    ),
  writeFile: () => Promise.reject(new Error("this runtime has no files; use JSON.stringify(tracer)")),
};
