import type { Platform } from "./types.js";

/** Browsers, workers and edge runtimes. */
export const platform: Platform = {
  callsCanWait: false,
  undiciSenders: () => "this runtime's fetch makes the connections",
};
