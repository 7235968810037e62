// Embeds one text over and over: through the served pipeline, or on onnxruntime-node alone. Arguments: the gRPC address,
// the ONNX file, and the network's threads if not its default.
import { GrpcClient } from "@x/grpc";
import { tensor } from "@x/protocol";
import { mapValues } from "@x/protocol/internal";
import type { InferenceSession } from "onnxruntime-node";
import { answerCommands } from "../harness/commands.js";
import { rate, runLanes } from "../harness/load.js";

const [address = "", onnxFile = "", threads = 0] = process.argv.slice(2);
const TEXT =
  "Dough that stays flat has most often been made with old yeast, or been left to rise in a room that is too cold.";
const CONCURRENCY = 16;
const client = new GrpcClient(address);
const texts = (count: number) => ({ TEXT: tensor(Array.from({ length: count }, () => [TEXT])) });

function checker(): (data: unknown) => void {
  let first: number | undefined;
  return (data) => {
    const value = data instanceof Float32Array ? data.at(-1)! : NaN;
    if (!(Math.abs(value - (first ??= value)) < 1e-4)) throw new Error("a vector is wrong");
  };
}

const checkVector = checker();
async function pipeline(slice: { durationMs: number }): Promise<number> {
  const send = async (): Promise<void> => checkVector((await client.infer("embed", texts(1))).outputs["VECTOR"]?.data);
  return rate(
    await runLanes(
      Array.from({ length: CONCURRENCY }, () => send),
      slice,
    ),
  );
}

/** The mean size of the batches that the served network has run so far. */
async function batchSize(): Promise<number> {
  const { inferenceCount, executionCount } = (await client.getInferenceStatistics("minilm")).modelStats[0]!;
  return Math.round(Number(inferenceCount) / Number(executionCount));
}

let session: InferenceSession | undefined;
const checkHidden = checker();
/** The network alone: its inputs are tokenized beforehand, and its outputs are not pooled. */
async function direct({ rows = CONCURRENCY, ...slice }: { durationMs: number; rows?: number }): Promise<number> {
  process.env["ORT_DISABLE_TELEMETRY"] = "1";
  const ort = await import("onnxruntime-node");
  const network = (session ??= await ort.InferenceSession.create(onnxFile, { intraOpNumThreads: Number(threads) }));
  const { outputs } = await client.infer("tokenizer", texts(rows));
  const feeds = mapValues(outputs, ({ data, shape }) => new ort.Tensor("int64", data as BigInt64Array, shape));
  const run = async (): Promise<void> => checkHidden((await network.run(feeds))["last_hidden_state"]?.data);
  return rows * rate(await runLanes([run], slice));
}

await answerCommands({ pipeline, batchSize, direct });
await client.close();
