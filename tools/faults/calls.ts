import type { InferenceClient } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { InferenceError, tensor } from "@x/protocol";
import { defineModel } from "@x/stub";
import type { Fault } from "./faulty-proxy.js";

const STREAM_LENGTH = 5;

/** The models that {@link checkedCall} calls. */
export const models = {
  echo: defineModel({
    inputs: { IN: { datatype: "INT32", dims: [-1] } },
    outputs: { OUT: { datatype: "INT32", dims: [-1] } },
    execute: ({ inputs }) => ({ OUT: inputs.IN }),
  }),
  count: defineModel({
    decoupled: true,
    inputs: { FROM: { datatype: "INT32", dims: [1] } },
    outputs: { OUT: { datatype: "INT32", dims: [1] } },
    async *execute({ inputs }) {
      for (let step = 0; step < STREAM_LENGTH; step++) {
        yield { OUT: tensor(Int32Array.of(inputs.FROM.data[0]! + step)) };
        // A turn of the event loop gives each response a chunk of its own, so that faults fall between them.
        await new Promise(setImmediate);
      }
    },
  }),
};

/** One way to reach a server, and the faults that can befall it. */
export interface Route {
  readonly name: string;
  readonly address: "httpAddress" | "grpcAddress";
  readonly faults: readonly Fault[];
  connect(address: string): InferenceClient;
}

const TCP_FAULTS = ["reset", "cut", "stall"] as const;

/** Every way to reach a server over a socket. */
export const routes: readonly Route[] = [
  { name: "HTTP", address: "httpAddress", faults: TCP_FAULTS, connect: (address) => new HttpClient(address) },
  ...(["grpc-js", "http2"] as const).flatMap((channel) =>
    [false, true].map((reuseStreams): Route => ({
      name: `gRPC on ${channel}${reuseStreams ? " with reuseStreams" : ""}`,
      address: "grpcAddress",
      faults: [...TCP_FAULTS, "goaway"],
      connect: (address) => new GrpcClient(address, { channel, reuseStreams }),
    })),
  ),
];

/**
 * Makes the call with this number: mostly small, sometimes large, sometimes a stream. Says whether it succeeded, and
 * throws if it gave wrong data or failed with anything but an `InferenceError`.
 */
export async function checkedCall(client: InferenceClient, number: number, timeoutMs: number): Promise<boolean> {
  let expected: ArrayLike<number>;
  let actual: ArrayLike<unknown>;
  try {
    if (number % 10 === 0) {
      expected = Array.from({ length: STREAM_LENGTH }, (_, step) => number + step);
      const chunks: unknown[] = (actual = []);
      for await (const chunk of client.generateStream("count", { FROM: number }, { timeoutMs }))
        chunks.push(chunk["OUT"]);
    } else {
      const data = (expected = new Int32Array(number % 50 === 1 ? 50_000 : 8).map((_, index) => number + index));
      actual = (await client.infer("echo", { IN: tensor(data) }, { timeoutMs })).outputs["OUT"]?.data ?? [];
    }
  } catch (error) {
    if (error instanceof InferenceError) return false;
    throw error;
  }
  let same = actual.length === expected.length;
  for (let index = 0; same && index < expected.length; index++) same = actual[index] === expected[index];
  if (!same) throw new Error(`call ${number} gave wrong data`);
  return true;
}

/** Makes the calls numbered `from` up to `to`, eight at a time, and gives how many succeeded. */
export async function checkedCalls(
  client: InferenceClient,
  from: number,
  to: number,
  timeoutMs: number,
): Promise<number> {
  let next = from;
  let succeeded = 0;
  const lane = async (): Promise<void> => {
    while (next < to) if (await checkedCall(client, next++, timeoutMs)) succeeded++;
  };
  await Promise.all(Array.from({ length: 8 }, lane));
  return succeeded;
}
