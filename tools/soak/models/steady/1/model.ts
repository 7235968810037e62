import { defineModel } from "@x/stub";
import { announce, VECTORS } from "../../../model-parts.js";
import { retainedBytes } from "../../../memory.js";

/** Passes its request on to `add`. Its process is never killed, so a leak would show. An empty X asks for its memory. */
export default defineModel({
  ...VECTORS,
  concurrency: 8,
  initialize: announce,
  execute: async ({ inputs }, { client }) =>
    inputs.X.data.length === 0 ? { Y: await retainedBytes() } : (await client.infer("add", inputs)).outputs,
});
