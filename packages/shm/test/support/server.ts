import type { ClientOptions, InferenceClient } from "@x/client";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { DATATYPES, tensor } from "@x/protocol";
import { deferred } from "@x/protocol/internal";
import { defineModel, serve, type ServeOptions } from "@x/stub";
import { onTestFinished } from "vitest";

export const TRANSPORTS = ["http", "grpc"] as const;
export type TransportName = (typeof TRANSPORTS)[number];

/** The elements of the models with fixed dims: 128 KiB of FP32. */
export const WIDTH = 32_768;

const vector = (size: number) => ({ datatype: "FP32", dims: [size] }) as const;

/** A vector of one value. */
export const filled = (value: number, length = WIDTH) => tensor(new Float32Array(length).fill(value));

/** The distinct values of an array, which stay readable when an assertion on a large one fails. */
export const valuesOf = (data: unknown): number[] => [...new Set(data as Float32Array)];

/** Starts a server for one test, with models that count their runs. */
export async function startServer(options: ServeOptions = {}) {
  const state = { runs: 0, entered: deferred(), gate: deferred(), left: deferred() };
  const plusOne = (input: { toFloat32(): Float32Array; shape: number[] }) => {
    state.runs++;
    return {
      Y: tensor(
        input.toFloat32().map((value) => value + 1),
        { shape: input.shape },
      ),
    };
  };
  const everyDatatype = (prefix: string, extra = {}) =>
    Object.fromEntries(DATATYPES.map((datatype) => [prefix + datatype, { datatype, dims: [-1], ...extra }]));
  const models = {
    fixed: defineModel({
      inputs: { X: vector(WIDTH) },
      outputs: { Y: vector(WIDTH) },
      execute: ({ inputs }) => plusOne(inputs.X),
    }),
    open: defineModel({
      inputs: { X: vector(-1) },
      outputs: { Y: vector(-1) },
      execute: ({ inputs }) => plusOne(inputs.X),
    }),
    batched: defineModel({
      maxBatchSize: 64,
      inputs: { X: vector(WIDTH) },
      outputs: { Y: vector(WIDTH), NOTE: { datatype: "BYTES", dims: [1] } },
      execute: ({ inputs }) => ({ ...plusOne(inputs.X), NOTE: tensor(inputs.X.rows().map(() => ["note"])) }),
    }),
    /** Waits at the gate, whatever happens to its call. */
    gated: defineModel({
      inputs: { X: vector(WIDTH) },
      outputs: { Y: vector(WIDTH) },
      async execute({ inputs }) {
        state.entered.resolve();
        await state.gate.promise;
        state.left.resolve();
        return plusOne(inputs.X);
      },
    }),
    /** Gives as many bytes as it is asked for. */
    sized: defineModel({
      inputs: { SIZE: { datatype: "UINT32", dims: [1] } },
      outputs: { Y: { datatype: "UINT8", dims: [-1] } },
      execute: ({ inputs }) => ({ Y: tensor(new Uint8Array(inputs.SIZE.data[0]!).fill(++state.runs)) }),
    }),
    echo: defineModel({
      inputs: everyDatatype("IN_"),
      outputs: everyDatatype("OUT_"),
      execute: ({ inputs }) =>
        Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name.replace("IN_", "OUT_"), input.clone()])),
    }),
  };
  const server = await serve({ allowClientShm: true, ...options, models: { ...models, ...options.models } });
  onTestFinished(() => {
    state.gate.resolve();
    return server.close();
  });
  const addressOf = (transport: TransportName) => (transport === "http" ? server.httpAddress : server.grpcAddress);
  return {
    server,
    state,
    addressOf,
    connect: (transport: TransportName, settings?: ClientOptions) => connect(transport, addressOf(transport), settings),
    regions: () => server.client.getSystemSharedMemoryStatus(),
  };
}

/** A client that is closed when the test ends. */
export function connect(
  transport: TransportName,
  address: string | string[],
  options?: ClientOptions,
): InferenceClient {
  const client = transport === "http" ? new HttpClient(address, options) : new GrpcClient(address, options);
  onTestFinished(() => client.close());
  return client;
}
