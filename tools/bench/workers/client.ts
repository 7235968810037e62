// Our clients under load. Arguments: the transport, the address, and any of: http2, reuse, into, shm.
import { type InferenceClient, Tracer } from "@x/client";
import { tensor } from "@x/protocol";
import { answerCommands } from "../harness/commands.js";
import { checkReply, fill, type Load, runLanes } from "../harness/load.js";

const TRACING_TURN_MS = 5;
const [transport, address = "", ...modes] = process.argv.slice(2);
const connect = async (options: { tracer?: Tracer }): Promise<InferenceClient> =>
  transport === "http"
    ? new (await import("@x/http")).HttpClient(address, options)
    : new (await import("@x/grpc")).GrpcClient(address, {
        ...options,
        ...(modes.includes("http2") && { channel: "http2" }),
        reuseStreams: modes.includes("reuse"),
      });
const client = await connect({});
const tracedClient = await connect({ tracer: new Tracer() });

type Lane = () => Promise<void>;
let lanes: { key: string; senders: Lane[] } | undefined;
const regions: { close(): Promise<void> }[] = [];

async function sharedMemoryLane({ model, elements }: Load): Promise<Lane> {
  const { SystemRegion } = await import("@x/shm");
  const region = SystemRegion.create({ byteSize: 8 * elements });
  regions.push(region);
  await region.register(client);
  const INPUT0 = region.tensor("FP32", [elements]);
  fill(INPUT0.data);
  const into = region.slice(4 * elements, 4 * elements);
  return async () => {
    const { outputs } = await client.infer(model, { INPUT0 }, { outputs: { OUTPUT0: { into } } });
    checkReply(outputs["OUTPUT0"]?.data, elements);
  };
}

function networkLane({ model, elements }: Load, data: Float32Array, sender = client): Lane {
  const callOptions = modes.includes("into") ? { outputs: { OUTPUT0: { into: new Float32Array(elements) } } } : {};
  return async () => {
    const { outputs } = await sender.infer(model, { INPUT0: tensor(data) }, callOptions);
    checkReply(outputs["OUTPUT0"]?.data, elements);
  };
}

async function release(): Promise<void> {
  lanes = undefined;
  await Promise.all(regions.splice(0).map((region) => region.close()));
}

async function load(slice: Load): Promise<unknown> {
  const key = `${slice.model} ${slice.elements} ${slice.concurrency}`;
  if (lanes?.key !== key) {
    await release();
    const data = fill(new Float32Array(slice.elements));
    const senders: Lane[] = [];
    while (senders.length < slice.concurrency) {
      senders.push(modes.includes("shm") ? await sharedMemoryLane(slice) : networkLane(slice, data));
    }
    lanes = { key, senders };
  }
  return runLanes(lanes.senders, slice);
}

/** CPU per request with and without a tracer. They take short turns, since the machine drifts by more than they differ. */
async function tracingCost(slice: Load): Promise<{ traced: number; plain: number }> {
  const data = fill(new Float32Array(slice.elements));
  const side = (sender: InferenceClient) => ({ lane: networkLane(slice, data, sender), cpuMs: 0, requests: 0 });
  const [traced, plain] = [side(tracedClient), side(client)];
  for (const start = performance.now(); performance.now() - start < slice.durationMs;) {
    for (const turn of Math.random() < 0.5 ? [traced, plain] : [plain, traced]) {
      const { cpuMs, requests } = await runLanes([turn.lane], { durationMs: TRACING_TURN_MS });
      turn.cpuMs += cpuMs;
      turn.requests += requests;
    }
  }
  return { traced: (1000 * traced.cpuMs) / traced.requests, plain: (1000 * plain.cpuMs) / plain.requests };
}

/** Reads a stream of `count` responses, each `elements` long, and calls `onResponse` after checking each. */
async function readStream(
  count: number,
  elements: number,
  onResponse?: (index: number) => Promise<boolean> | boolean,
  model = "emit",
): Promise<void> {
  let index = 0;
  const inputs = { COUNT: tensor(Int32Array.of(count)), SIZE: tensor(Int32Array.of(elements)) };
  for await (const { outputs } of client.inferStream(model, inputs)) {
    const data = outputs["OUT"]?.data;
    if (data?.length !== elements || data[0] !== index) throw new Error(`response ${index} is wrong`);
    if (onResponse && !(await onResponse(index))) return;
    index++;
  }
  if (index !== count) throw new Error(`${index} of ${count} responses came`);
}

const stream = (slice: Load): Promise<unknown> =>
  runLanes([() => readStream(slice.elements, 1, undefined, slice.model)], slice);

/** Reads until response `pauseAt[i]`, answers, and waits for the next command, so that the driver can look at memory. */
let resume: (() => Promise<void>) | undefined;
function startStream({
  count,
  elements,
  pauseAt,
}: {
  count: number;
  elements: number;
  pauseAt: number[];
}): Promise<void> {
  let paused: () => void;
  const nextPause = (): Promise<void> => new Promise((resolve) => (paused = resolve));
  const first = nextPause();
  const done = readStream(count, elements, (index) => {
    if (!pauseAt.includes(index)) return true;
    return new Promise((resolve) => {
      resume = () => (resolve(true), Promise.race([nextPause(), done]));
      paused();
    });
  });
  return Promise.race([first, done]);
}

await answerCommands({
  load,
  tracingCost,
  stream,
  startStream,
  resumeStream: () => resume?.(),
  release,
});
await release();
await Promise.all([client.close(), tracedClient.close()]);
