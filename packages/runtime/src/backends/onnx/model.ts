import { readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { InferenceError, type ModelConfig, Tensor } from "@x/protocol";
import { formatShape, getOwn, invalidArgument, mapValues, messageOf, quote, setOwn } from "@x/protocol/internal";
import { refuseLfsPointer } from "@x/protocol/internal/text";
import type { ModelCode } from "../../model/declarations.js";
import type { ModelDefinition } from "../../model/definition.js";
import { describeGraph } from "./describe.js";
import type { OrtTensor } from "./runtime.js";
import { configureSession, openSession } from "./session.js";
import { declareTensor, fromOrtTensor, toOrtTensor } from "./tensors.js";

const LARGEST_LFS_POINTER = 1024;

/** An ONNX file, or a folder that holds `model.onnx`, as a model. */
export async function loadOnnxModel(path: string): Promise<ModelCode> {
  const file = statSync(path).isDirectory() ? join(path, "model.onnx") : path;
  let session = await openSession(file).catch((error: unknown) => {
    refuseLfsPointers(dirname(file));
    throw error;
  });
  const { inputs: graphInputs, outputs, ...graph } = describeGraph(file, session);
  const scalars = new Set(graph.scalars);

  const definition: ModelDefinition = {
    // The session has finished with its inputs when a run settles.
    borrowInputs: true,
    async initialize(context) {
      session = await configureSession(file, session, context);
    },
    async execute({ inputs, outputNames }, { name: model, config }) {
      const feeds: Record<string, OrtTensor> = {};
      for (const { name } of graphInputs) {
        const given = getOwn(inputs, name);
        if (!given)
          throw invalidArgument(
            `model ${quote(model)} needs input ${quote(name)}: onnxruntime-node requires every input, even an optional one`,
          );
        // A config writes a scalar as dims [1].
        const shape = scalars.has(name) && given.data.length === 1 ? [] : given.shape;
        setOwn(feeds, name, toOrtTensor(given, shape, name));
      }
      if (outputNames.length === 0) return {};
      const results = await session.run(feeds, outputNames).catch((cause: unknown) => {
        throw new InferenceError("INTERNAL", `onnx runtime error in model ${quote(model)}: ${messageOf(cause)}`, {
          cause,
        });
      });
      return mapValues(results, (result, name) => fitRank(fromOrtTensor(result, name), name, config));
    },
    finalize: () => session.release(),
  };
  const declared = { input: graphInputs.map(declareTensor), output: outputs.map(declareTensor), graph };
  return { definition, declared, takes: "tensors" };
}

/** Gives a scalar the rank that the config has for it. */
function fitRank(tensor: Tensor, name: string, config: ModelConfig): Tensor {
  const output = config.output.find((one) => one.name === name);
  const dims =
    output?.reshape?.shape ??
    output?.dims ??
    config.sequenceBatching?.state.find((one) => one.outputName === name)?.dims;
  if (!dims) return tensor;
  const rank = dims.length + (config.maxBatchSize > 0 ? 1 : 0);
  if (tensor.shape.length === 0) return new Tensor(tensor.datatype, new Array<number>(rank).fill(1), tensor.data);
  if (rank > 0) return tensor;
  const problem = `has shape ${formatShape(tensor.shape)}, but was treated as a scalar because the graph does not give its rank`;
  throw new InferenceError(
    "INTERNAL",
    `output ${quote(name)} of model ${quote(config.name)} ${problem}; write its dims in config.pbtxt`,
  );
}

/** The graph's file or its external weights may not have been downloaded. */
function refuseLfsPointers(folder: string): void {
  for (const name of readdirSync(folder)) {
    const stats = statSync(join(folder, name), { throwIfNoEntry: false });
    if (stats?.isFile() && stats.size <= LARGEST_LFS_POINTER)
      refuseLfsPointer(readFileSync(join(folder, name)), quote(name));
  }
}
