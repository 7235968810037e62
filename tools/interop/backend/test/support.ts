import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { tensor, type Tensors } from "@x/protocol";
import { beforeAll, expect, vi } from "vitest";
import { EVENTUALLY } from "../../../conformance/test/helpers.js";
import { type NodeTriton, type NodeTritonOptions, startNodeTriton } from "../../peers/node-backend.js";
import { Repository } from "../repository.js";

/** A Triton that the tests of one file share. */
export interface Fixture {
  readonly triton: NodeTriton;
  readonly repository: Repository;
  readonly grpc: GrpcClient;
  readonly http: HttpClient;
}

/** Starts a Triton with the sanitized backend before a file's tests, and checks afterwards that it exited cleanly. */
export function useTriton(
  fill: (repository: Repository) => Promise<Omit<NodeTritonOptions, "repository"> | void>,
): Fixture {
  const fixture = {} as Fixture;
  beforeAll(async () => {
    const repository = await Repository.create();
    const options = await fill(repository);
    const triton = await startNodeTriton({ repository: repository.path, sanitized: true, ...options });
    const grpc = new GrpcClient(triton.grpcAddress, { retry: false });
    const http = new HttpClient(triton.httpAddress, { retry: false });
    Object.assign(fixture, { triton, repository, grpc, http });
    return async () => {
      await Promise.all([grpc.close(), http.close()]);
      await triton.close();
      await repository[Symbol.asyncDispose]();
      expectCleanExit(triton);
    };
  });
  return fixture;
}

export function expectCleanExit(triton: NodeTriton): void {
  expect(triton.output()).not.toMatch(/Sanitizer|runtime error:|Signal \((6|11)\)|Exit timeout expired/);
  expect(triton.output()).toMatch(/Found 0 live models/);
}

/** Waits until Triton has printed this. */
export async function expectLog(triton: NodeTriton, text: string | RegExp): Promise<void> {
  await vi.waitFor(() => expect(triton.output()).toMatch(text), EVENTUALLY);
}

/** The input of the models that do as they are told. */
export function doing(action: string): Tensors {
  return { DO: tensor([action]) };
}

export function integers(...values: number[]): Tensors[string] {
  return tensor(Int32Array.from(values));
}

/** What `caller` or `observe` reports for an action. */
export async function report<T>(client: GrpcClient | HttpClient, model: string, action: string): Promise<T> {
  return JSON.parse((await client.infer(model, doing(action))).outputs["REPORT"]!.strings()[0]!);
}
