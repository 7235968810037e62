// The rules that a model process applies for a plain host. Under the server it never loads them.
export { PlainConfig } from "./config.js";
export { PlainExecutor } from "./executor.js";
