import type { InferenceClient, TensorDescription } from "@x/client";
import {
  type Datatype,
  fromConfigDataType,
  type InferenceError,
  isInferenceError,
  type ModelConfig,
  type ModelInput,
  type ModelOutput,
} from "@x/protocol";
import { closestMatch, invalidArgument, quote } from "@x/protocol/internal";

/** One input or output, as its type has it. */
export interface TensorType {
  readonly datatype: Datatype;
  readonly shape: readonly number[];
  readonly optional?: true;
}

/** A model as its type has it. */
export interface TypeSignature {
  readonly name: string;
  readonly decoupled?: true;
  readonly inputs: Readonly<Record<string, TensorType>>;
  readonly outputs: Readonly<Record<string, TensorType>>;
}

/** Which models to describe. No names means all. */
export interface Selection {
  readonly names: readonly string[];
  readonly version: string | undefined;
}

/** The models that could be described, and for each of the others the reason. */
export interface Described {
  readonly signatures: TypeSignature[];
  readonly failures: Map<string, InferenceError>;
}

type Listed = Omit<TensorDescription, "batched">;

/** The signatures of a server's models that are ready. */
export async function signaturesFromServer(client: InferenceClient, { names, version }: Selection): Promise<Described> {
  const all =
    names.length > 0 ? names : (await client.getModelRepositoryIndex({ ready: true })).map(({ name }) => name);
  return describeEach(all, async (name) => {
    const { inputs, outputs, config } = await client.model(name, { version });
    return toSignature(name, inputs, outputs, config);
  });
}

/** The signatures that a server would report for a repository's models. */
export async function signaturesFromRepository(
  paths: readonly string[],
  { names, version }: Selection,
): Promise<Described> {
  const { models, problems } = await (await import("@x/stub")).inspectRepository(paths, { trustConfigs: true });
  const broken = problems.filter(({ severity }) => severity === "error").map(({ model }) => model);
  return describeEach(names.length > 0 ? names : [...models.map(({ name }) => name), ...broken], (name) => {
    const problem = problems.find(({ model, severity }) => model === name && severity === "error");
    if (problem)
      throw invalidArgument(`model ${quote(name)} cannot load: ${problem.message}; xinfer check lists every mistake`);
    const config = models.findLast(
      (model) => model.name === name && model.version === (version ?? model.version),
    )?.config;
    if (!config) {
      const meant = closestMatch(
        name,
        models.map((model) => model.name),
      );
      const what = meant === name ? `version ${version} of model` : "model";
      throw invalidArgument(
        `the repository has no ${what} ${quote(name)}${meant && meant !== name ? `; did you mean ${quote(meant)}?` : ""}`,
      );
    }
    const list = (tensor: ModelInput | ModelOutput): Listed => ({
      name: tensor.name,
      datatype: fromConfigDataType(tensor.dataType),
      shape: config.maxBatchSize > 0 && !tensor.isShapeTensor ? [-1, ...tensor.dims] : tensor.dims,
      optional: "optional" in tensor && tensor.optional,
    });
    return toSignature(name, config.input.map(list), config.output.map(list), config);
  });
}

/** A fault of one model does not stop the others, but one of the connection or the credentials does. */
async function describeEach(
  names: readonly string[],
  describe: (name: string) => TypeSignature | Promise<TypeSignature>,
): Promise<Described> {
  const described: Described = { signatures: [], failures: new Map() };
  for (const name of [...new Set(names)].sort()) {
    try {
      described.signatures.push(await describe(name));
    } catch (error) {
      if (!isInferenceError(error) || !["INVALID_ARGUMENT", "NOT_FOUND", "INTERNAL"].includes(error.code)) throw error;
      described.failures.set(name, error);
    }
  }
  return described;
}

function toSignature(
  name: string,
  inputs: readonly Listed[],
  outputs: readonly Listed[],
  config?: ModelConfig,
): TypeSignature {
  if (inputs.length + outputs.length === 0)
    throw invalidArgument(`model ${quote(name)} does not list its tensors; declare them in its config.pbtxt`);
  // Triton's metadata repeats a tensor that the config lists twice, and Triton goes by the first.
  const isFirst = (one: Listed, _: number, all: readonly Listed[]) =>
    all.find((other) => other.name === one.name) === one;
  const byName = (tensors: readonly Listed[]): Record<string, TensorType> =>
    Object.fromEntries(
      tensors.filter(isFirst).map(({ name: tensor, datatype, shape, optional }) => {
        if (!datatype) throw invalidArgument(`${quote(tensor)} of model ${quote(name)} has an unknown datatype`);
        return [tensor, { datatype, shape, ...(optional && { optional }) }];
      }),
    );
  const decoupled = config?.modelTransactionPolicy?.decoupled;
  return { name, ...(decoupled && { decoupled }), inputs: byName(inputs), outputs: byName(outputs) };
}
