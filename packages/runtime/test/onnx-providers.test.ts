import { parseModelConfig } from "@x/protocol/config";
import { expect, test, vi } from "vitest";
import { configureSession } from "../src/backends/onnx/session.js";
import { planInstances } from "../src/config/instances.js";

const runtime = vi.hoisted(() => ({ working: [] as string[] }));
vi.mock("../src/backends/onnx/runtime.js", () => ({
  loadOnnxRuntime: () => ({
    InferenceSession: {
      async create(_, { executionProviders = [] }) {
        const broken = executionProviders.find(({ name }) => !runtime.working.includes(name));
        if (broken) throw new Error(`no library for ${broken.name}`);
        return { executionProviders };
      },
    },
  }),
}));

const TWO_GPUS = 'instance_group { name: "g" kind: KIND_GPU count: 1 gpus: [2, 5] }';
const TENSORRT = 'optimization { execution_accelerators { gpu_execution_accelerator { name: "tensorrt" } } }';

async function start(text: string, working: string[]) {
  runtime.working = working;
  const config = parseModelConfig(text);
  const warnings = [];
  const log = { warn: (line) => warnings.push(line) };
  const sessions = await Promise.all(
    planInstances(config).map(({ name }) =>
      configureSession("model.onnx", { release() {} }, { config, instanceName: name, log }),
    ),
  );
  const providers = sessions.map((session) =>
    session.executionProviders.map(({ name, deviceId }) => `${name}:${deviceId}`),
  );
  return { providers, warnings };
}

test("each instance gets the CUDA provider on its own GPU", async () => {
  expect(await start(TWO_GPUS, ["cuda"])).toEqual({ providers: [["cuda:2"], ["cuda:5"]], warnings: [] });
});

test("the TensorRT accelerator goes before CUDA", async () => {
  const { providers } = await start(TWO_GPUS + TENSORRT, ["cuda", "tensorrt"]);
  expect(providers).toEqual([
    ["tensorrt:2", "cuda:2"],
    ["tensorrt:5", "cuda:5"],
  ]);
});

test("a provider that does not start gives way to the next, with the cause", async () => {
  const cuda = await start(TWO_GPUS + TENSORRT, ["cuda"]);
  expect(cuda.providers).toEqual([["cuda:2"], ["cuda:5"]]);
  expect(cuda.warnings[0]).toMatch(/with the cuda provider alone.*on GPU 2: no library for tensorrt/);
  const cpu = await start(TWO_GPUS + TENSORRT, []);
  expect(cpu.providers).toEqual([[], []]);
  expect(cpu.warnings.at(-1)).toMatch(/runs on the CPU.*on GPU 5: no library for cuda/);
});
