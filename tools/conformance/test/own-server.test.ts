// Cases that need a server of their own.
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { defineModel, serve, tensor } from "@x/stub";
import { describe, expect, test } from "vitest";
import { failure, only, scratchFolder } from "./helpers.js";
import { addressOf, connect } from "./target.js";

const vector = { datatype: "FP32", dims: [-1] } as const;
const doubler = defineModel({
  inputs: { X: vector },
  outputs: { Y: vector },
  execute: ({ inputs }) => ({ Y: inputs.X.data.map((x) => 2 * x) }),
});
const inputs = { X: tensor(Float32Array.of(21)) };

describe.each(["http", "grpc"] as const)("%s", (transport) => {
  test("a unit test starts a server with one model on a free port", async () => {
    await using server = await serve({ models: { doubler } });
    await using client = connect({ transport }, addressOf(server, transport));
    expect(only(await client.infer("doubler", inputs))).toBe(42);
  });

  test("a step after the idle limit fails, and says that the sequence may have expired", async () => {
    const config = { sequenceBatching: { maxSequenceIdleMicroseconds: 1000 } };
    await using server = await serve({ models: { brief: { ...doubler, config } } });
    await using client = connect({ transport }, addressOf(server, transport));
    await client.infer("brief", inputs, { sequence: { id: 1, start: true } });
    await delay(100); // The server's timer is in this process, and is due first.
    const error = await failure(client.infer("brief", inputs, { sequence: { id: 1 } }));
    expect([error.code, error.message]).toEqual(["INVALID_ARGUMENT", expect.stringContaining("may have expired")]);
  });
});

test.each([
  ["a leftover template variable", "max_batch_size: ${max_batch}", /\$\{max_batch\}/],
  ["a misspelled field", "max_bach_size: 8", /max_bach_size.*max_batch_size/],
])("a config with %s is refused with its file, line and cause", async (_, line, cause) => {
  const repository = scratchFolder();
  mkdirSync(join(repository, "model", "1"), { recursive: true });
  writeFileSync(join(repository, "model", "config.pbtxt"), `backend: "node"\n${line}\n`);
  const { message } = await failure(serve({ repository }));
  expect(message).toMatch(/model[/\\]config\.pbtxt:2\b/);
  expect(message).toMatch(cause);
});
