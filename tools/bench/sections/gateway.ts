import { once } from "node:events";
import { readFileSync } from "node:fs";
import { type IncomingMessage, request } from "node:http";
import { text } from "node:stream/consumers";
import { languageStandIn } from "@x/llm/testing";
import { deferred } from "@x/protocol/internal";
import { serve } from "@x/stub";
import { startGateway } from "../../interop/peers/gateway.js";
import type { Row } from "../harness/report.js";
import { type Effort, summarize } from "../harness/slices.js";

const STREAMS = 1000;
const TOKENS = 50;
const TOKEN_DELAY_MS = 100;
/** Later rounds show whether finished streams leave anything behind. */
const ROUNDS = 3;
const TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct";
const BODY = JSON.stringify({
  model: "llm",
  messages: [{ role: "user", content: "Please go on with this story. ".repeat(70) }],
  stop: ["THE END"],
  stream: true,
});

/** The peak resident memory of `xinfer openai`, with a real tokenizer, while it holds a thousand streamed chats. */
export async function gateway(effort: Effort): Promise<Row[]> {
  const rows: Row[] = [];
  for (const protocol of ["HTTP", "gRPC"] as const) {
    const name = `Peak memory of the gateway with ${STREAMS.toLocaleString("en-US")} streams, to a server over ${protocol}`;
    if (!effort.filter.test(name)) continue;
    const llm = languageStandIn("vllm", { replies: inStep(), tokenDelayMs: TOKEN_DELAY_MS });
    await using server = await serve({ models: { llm } });
    const url = protocol === "HTTP" ? server.httpAddress : `grpc://${server.grpcAddress}`;
    await using running = await startGateway(`--url=${url}`, `--tokenizer=${TOKENIZER}`);
    for (let round = 0; round < ROUNDS; round++)
      await Promise.all(Array.from({ length: STREAMS }, () => readAnswer(running.httpAddress)));
    const kilobytes = Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${running.pid}/status`, "utf8"))![1]);
    const [ours, peer] = [summarize([kilobytes / 1024]), summarize([300])];
    rows.push({ name, unit: "MB", ours, peer, peerName: "the allowance", target: { atMost: 1 } });
  }
  return rows;
}

/** Answers that wait after their first token until a whole round has begun, so that all are open at once. */
function inStep(): () => AsyncGenerator<string> {
  let [begun, allHaveBegun] = [0, deferred()];
  return async function* () {
    const { promise, resolve } = allHaveBegun;
    yield " word";
    if (++begun % STREAMS === 0) {
      resolve();
      allHaveBegun = deferred();
    }
    await promise;
    for (let count = 1; count < TOKENS; count++) yield " word";
  };
}

async function readAnswer(address: string): Promise<void> {
  const options = { method: "POST", agent: false, signal: AbortSignal.timeout(300_000) };
  const sent = request(`http://${address}/v1/chat/completions`, options).end(BODY);
  const [response] = (await once(sent, "response")) as [IncomingMessage];
  const events = await text(response);
  if (events.split(" word").length !== TOKENS + 1 || !events.endsWith("data: [DONE]\n\n"))
    throw new Error(`the gateway gave a wrong answer, which ends: ${events.slice(-300)}`);
}
