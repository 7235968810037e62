// Reads a model's tokens with and without @x/llm, and answers with this process's CPU time for each token.
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { languageModel } from "@x/llm";
import { STAND_IN_TEMPLATE } from "@x/llm/testing";
import { answerCommands } from "../harness/commands.js";

const [transport, address = "", model = ""] = process.argv.slice(2);
const client = transport === "grpc" ? new GrpcClient(address) : new HttpClient(address);
const handle = await client.model(model);
const llm = await languageModel(client, model, { chatTemplate: STAND_IN_TEMPLATE });
const request = {
  messages: [{ role: "user", content: "Tell me a long story." }],
  stop: ["\nUser:", "\n\n\n", "Ending", "<|im_end|>"],
  tools: [{ name: "weather", parameters: { type: "object", properties: { city: { type: "string" } } } }],
} as const;

/** The responses that `chatStream` is given, with their outputs left unread. */
function rawStream(maxTokens: number): AsyncIterable<unknown> {
  const inputs = {
    text_input: llm.renderPrompt(request),
    stream: true,
    return_num_input_tokens: true,
    return_num_output_tokens: true,
    ...(model === "vllm"
      ? {
          return_finish_reason: true,
          sampling_parameters: JSON.stringify({ max_tokens: maxTokens, stop: request.stop }),
        }
      : { max_tokens: maxTokens }),
  };
  return transport === "grpc" ? handle.inferStream(inputs) : client.generateStream(model, inputs);
}

async function measure({ raw, length, total }: { raw: boolean; length: number; total: number }): Promise<number> {
  let tokens = 0;
  const before = process.cpuUsage();
  for (let asked = 0; asked < total; asked += length) {
    if (raw) for await (const _ of rawStream(length)) tokens++;
    else
      for await (const { usage } of llm.chatStream({ ...request, maxTokens: length }))
        tokens += usage?.outputTokens ?? 0;
  }
  const { user, system } = process.cpuUsage(before);
  if (tokens !== total) throw new Error(`${total} tokens were asked for, but ${tokens} came`);
  return (user + system) / total;
}

await answerCommands({ measure });
await client.close();
