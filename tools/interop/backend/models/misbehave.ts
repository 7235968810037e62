// Does what the input DO names, right or wrong, and reports its process id.
import { spawn } from "node:child_process";
import { closeSync, writeSync } from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { defineModel, InferenceError, tensor } from "@x/stub";

const forever = (): Promise<never> => new Promise(() => setInterval(() => {}, 1000));

function spin(): never {
  for (;;);
}

const actions: Record<string, (argument: string) => unknown> = {
  report: () => undefined,
  exit: () => process.exit(7),
  abort: () => process.abort(),
  throwLater: () => (setTimeout(() => JSON.parse("{") as unknown), forever()),
  spin,
  hang: forever,
  closeChannel: () => (closeSync(3), spin()),
  frame: (hex) => (writeSync(3, Buffer.from(hex, "hex")), forever()),
  exhaustHeap() {
    for (const kept: unknown[] = []; ;) kept.push(new Array(1e6).fill(kept.length));
  },
  startChild: () => ({ ID: spawn("sleep", ["600"], { stdio: "ignore" }).pid }),
  wrongDatatype: () => ({ ID: tensor(Float32Array.of(1)) }),
  wrongRank: () => ({ ID: tensor(Int32Array.of(1), { shape: [1, 1] }) }),
  unknownOutput: () => ({ ID: 1, OTHER: 1 }),
  async fail(code) {
    await delay(0);
    throw new InferenceError(code as "INTERNAL", "failed as asked");
  },
};

export default defineModel({
  inputs: { DO: { datatype: "BYTES", dims: [1] } },
  outputs: { ID: { datatype: "INT32", dims: [1] }, UNUSED: { datatype: "INT32", dims: [1] } },
  async execute({ inputs }, { log }) {
    const [action = "", argument = ""] = inputs.DO.strings()[0]!.split(" ");
    log.info(`process ${process.pid} starts ${action}`);
    return ((await actions[action]!(argument)) as { ID: number } | undefined) ?? { ID: process.pid };
  },
  finalize({ config, log }) {
    log.info(`process ${process.pid} finalizes`);
    if (config.parameters["finalize"]) spin();
  },
});
