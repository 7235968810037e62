import { setTimeout as delay } from "node:timers/promises";
import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { type InferenceError, type InferResponse, tensor } from "@x/protocol";
import { expect, test } from "vitest";
import { EVENTUALLY } from "../../../conformance/test/helpers.js";
import { type NodeTriton, startNodeTriton } from "../../peers/node-backend.js";
import { childrenOf, descriptorsOf, measureOf } from "../processes.js";
import { Repository } from "../repository.js";
import { expectCleanExit } from "./support.js";

const LANES = 32;
const PROCESSES = 3;

/** Sends numbered requests of every kind, checks each outcome, and counts them. */
class Traffic implements AsyncDisposable {
  readonly outcomes = { right: 0, killed: 0, cancelled: 0 };
  readonly grpc: GrpcClient;
  readonly #http: HttpClient;
  #next = 0;

  constructor(triton: NodeTriton) {
    // A request that gets no outcome fails the test by this limit.
    const options = { retry: false, timeoutMs: 60_000 } as const;
    this.grpc = new GrpcClient(triton.grpcAddress, options);
    this.#http = new HttpClient(triton.httpAddress, options);
  }

  async send(count: number): Promise<void> {
    const end = this.#next + count;
    const lane = async () => {
      while (this.#next < end) this.outcomes[await this.#one(this.#next++)]++;
    };
    await Promise.all(Array.from({ length: LANES }, lane));
  }

  async #one(number: number): Promise<keyof Traffic["outcomes"]> {
    const length = number % 97 === 0 ? 20_000 : 4;
    const inputs = { X: tensor(new Int32Array(length).fill(number), { shape: [1, length] }) };
    const check = ({ outputs }: InferResponse) => {
      const data = outputs["Y"]!.data as Int32Array;
      if (data.length !== length || data.some((x) => x !== number)) throw new Error(`request ${number} got ${data[0]}`);
    };
    // A cancel that crosses a response can crash Triton 2.51's gRPC front end, or keep the model from unloading,
    // whatever the backend. So the model stalls for each request that is cancelled.
    const signal = number % 101 === 0 ? AbortSignal.timeout(number % 5) : undefined;
    const stall = number % 200 === 0;
    try {
      if (number % 20 > 0 && !signal) {
        check(await (number % 4 === 1 ? this.grpc : this.#http).infer("steady", inputs));
        return "right";
      }
      let responses = 0;
      const parameters = { stall, silent: signal !== undefined };
      for await (const response of this.grpc.inferStream("forward", inputs, { parameters, signal })) {
        check(response);
        // Leaving the loop cancels the request.
        if (stall) return "cancelled";
        responses++;
      }
      if (responses !== 3) throw new Error(`request ${number} had ${responses} responses`);
      return "right";
    } catch (error) {
      if (signal?.aborted) return "cancelled";
      if (/ended: it was killed by SIGKILL/.test((error as InferenceError).message)) return "killed";
      throw error;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.grpc.close(), this.#http.close()]);
  }
}

/** Sends requests in rounds. In each, a process is killed or a model is reloaded while they are under way. */
async function disturb(triton: NodeTriton, traffic: Traffic, rounds: readonly number[], perRound: number) {
  for (const round of rounds) {
    const sent = traffic.send(perRound);
    await delay(50);
    if (round % 3 < 2) {
      process.kill(childrenOf(triton.pid).sort((a, b) => a - b)[0]!, "SIGKILL");
    } else {
      const model = round % 2 ? "steady" : "forward";
      const config = await traffic.grpc.getModelConfig(model);
      await traffic.grpc.loadModel(model, {
        config: { ...config, parameters: { round: { stringValue: `${round}` } } },
      });
    }
    await sent;
    await expect.poll(() => childrenOf(triton.pid).length, EVENTUALLY).toBe(PROCESSES);
  }
}

/** What Triton holds, apart from its clients' connections, which come and go. */
function holdings({ pid }: NodeTriton) {
  const descriptors = descriptorsOf(pid).filter((name) => /^pipe:|memfd:|eventfd/.test(name)).length;
  return { descriptors, processes: childrenOf(pid).length };
}

test.each([
  { build: "release", requests: 100_000, rounds: 20 },
  { build: "sanitized", requests: 6000, rounds: 6 },
])(
  "$requests requests with kills, cancels and reloads each get one right outcome: $build build",
  async (soak) => {
    await using repository = await Repository.create();
    await repository.add("steady", "steady.ts", "instance_group { count: 2 kind: KIND_CPU }");
    await repository.add("forward");
    const sanitized = soak.build === "sanitized";
    await using triton = await startNodeTriton({ repository: repository.path, sanitized });
    const rounds = Array.from({ length: soak.rounds }, (_, round) => round);
    const warm = Math.floor(soak.rounds / 3);
    const sockets = () => descriptorsOf(triton.pid).filter((name) => name.startsWith("socket:")).length;
    const idle = { ...holdings(triton), sockets: sockets() };
    {
      await using traffic = new Traffic(triton);
      await disturb(triton, traffic, rounds.slice(0, warm), soak.requests / soak.rounds);
      const earlyKb = measureOf(triton.pid, "RssAnon");
      await disturb(triton, traffic, rounds.slice(warm), soak.requests / soak.rounds);
      // Under 150 bytes for each request. The sanitizer holds freed memory back, and finds leaks itself at the exit.
      if (!sanitized) expect(measureOf(triton.pid, "RssAnon") - earlyKb).toBeLessThan(10_000);

      const { right, killed, cancelled } = traffic.outcomes;
      expect(right + killed + cancelled).toBe(soak.requests);
      expect(Math.min(killed, cancelled)).toBeGreaterThan(0);
      expect(right).toBeGreaterThan(0.9 * soak.requests);
    }
    await expect.poll(() => holdings(triton), EVENTUALLY).toEqual({ ...idle, sockets: undefined });
    await expect.poll(sockets, EVENTUALLY).toBeLessThanOrEqual(idle.sockets);
    await triton.close();
    expectCleanExit(triton);
  },
  600_000,
);
