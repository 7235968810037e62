import type { Command } from "commander";

/** What a command's file exports. */
export interface CommandModule {
  /** Adds the command's arguments, options and action. The action throws to fail, or sets `process.exitCode`. */
  define(command: Command): void;
}

/** Every command. Only the one that is run is loaded. */
export const COMMANDS: readonly { name: string; summary: string; load(): Promise<CommandModule> }[] = [
  { name: "serve", summary: "serve a model repository; takes tritonserver's flags", load: () => import("./serve.js") },
  { name: "models", summary: "list a server's models, or show one", load: () => import("./models.js") },
  { name: "infer", summary: "run a model on JSON, .npy, text or binary inputs", load: () => import("./infer.js") },
  { name: "chat", summary: "talk with a language model", load: () => import("./chat.js") },
  { name: "openai", summary: "serve OpenAI's API for another server's models", load: () => import("./openai.js") },
  { name: "typegen", summary: "write TypeScript types for models", load: () => import("./typegen.js") },
  { name: "check", summary: "find a repository's mistakes offline", load: () => import("./check.js") },
  { name: "perf", summary: "measure throughput and latency under load", load: () => import("./perf.js") },
  {
    name: "backend",
    summary: "install the backend that runs models inside Triton",
    load: () => import("./backend.js"),
  },
];
