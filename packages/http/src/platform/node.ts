import loadUndici from "#undici";
import { messageOf } from "@x/protocol/internal";
import { UndiciSender } from "../senders/undici/sender.js";
import type { Platform } from "./types.js";

/** Node, and the runtimes that have its modules: Bun and Deno. */
export const platform: Platform = {
  callsCanWait: true,
  undiciSenders(options, isNeeded) {
    // Bun puts a module of its own in undici's place. Deno runs the real one, but its own fetch is the native way.
    if (process.versions["bun"] || (process.versions["deno"] && !isNeeded)) {
      return "this runtime's fetch makes the connections; pass a fetch option that is set up as you need";
    }
    let undici: ReturnType<typeof loadUndici>;
    try {
      undici = loadUndici();
    } catch (cause) {
      // undici is CommonJS, and in an ES-module bundle it has no require() for Node's modules unless a banner adds one.
      if (!messageOf(cause).includes("require")) throw cause;
      return `undici cannot load in this bundle (${messageOf(cause)}); leave undici out of it, or define require in a banner`;
    }
    return (endpoint, { tls }) => new UndiciSender(undici, endpoint, tls, options);
  },
};
