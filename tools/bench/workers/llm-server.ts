// Serves a scripted model of each dialect that streams deltas, and prints the server's addresses.
import { languageStandIn } from "@x/llm/testing";
import { serve } from "@x/stub";
import { answerCommands } from "../harness/commands.js";

// Some of the words begin like a stop string or a tool call, so that text has to be held back.
const TOKENS = ["The", " quick", " brown", " fox", ",", " <", "b", ">", " naïve", " as", " ever", ".", "\n", " End"];

function* replies(): Generator<string> {
  for (;;) yield* TOKENS;
}

const models = {
  vllm: languageStandIn("vllm", { replies }),
  ensemble: languageStandIn("trtllm-ensemble", { replies }),
};
const { httpAddress, grpcAddress } = await serve({ models, allowMetrics: false });
console.log(JSON.stringify({ httpAddress, grpcAddress }));
await answerCommands({});
process.exit();
