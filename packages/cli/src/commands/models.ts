import type { InferenceClient } from "@x/client";
import type { InferenceError, ModelConfig, TensorMetadata } from "@x/protocol";
import { formatShape, oneLine } from "@x/protocol/internal";
import { formatModelConfig } from "@x/protocol/config";
import type { Command } from "commander";
import { addConnectionOptions, connect, type ConnectionFlags } from "../options/connection.js";
import { addExamples } from "../options/shared.js";
import { note, print, printJson } from "../output.js";
import { formatTable } from "../table.js";

interface Flags extends ConnectionFlags {
  readonly modelVersion?: string;
  readonly ready?: boolean;
  readonly json?: boolean;
}

/** `xinfer models`. */
export function define(command: Command): void {
  command
    .description("Lists a server's models, or shows one model's tensors and config.")
    .argument("[model]", "the model to show")
    .option("-x, --model-version <version>", "the version to show (the server's choice)")
    .option("--ready", "list only the models that are ready")
    .option("--json", "print JSON");
  addConnectionOptions(command, 30_000);
  addExamples(command, "xinfer models -u localhost:8000", "xinfer models resnet -u grpc://localhost:8001 --json");
  command.action(async (model: string | undefined, flags: Flags) => {
    await using client = await connect(flags);
    await (model === undefined ? listModels(client, flags) : showModel(client, model, flags));
  });
}

async function listModels(client: InferenceClient, { ready, json }: Flags): Promise<void> {
  const index = await client.getModelRepositoryIndex({ ready }).catch((error: InferenceError) => {
    if (error.code !== "UNIMPLEMENTED" && error.code !== "NOT_FOUND") throw error;
    throw error.with({ details: `${client.address} does not list its models (${error.details}); name one to see it` });
  });
  if (json) return printJson(index);
  if (index.length === 0) return note(`${client.address} has no models${ready ? " that are ready" : ""}`);
  const rows = index.map(({ name, version, state, reason }) => [name, version, state || "not loaded", reason]);
  const headings = ["Model", "Version", "State", index.some(({ reason }) => reason) ? "Reason" : ""];
  await print(formatTable([headings, ...rows]));
}

async function showModel(client: InferenceClient, name: string, { modelVersion: version, json }: Flags): Promise<void> {
  const metadata = await client.getModelMetadata(name, { version });
  const { config } = await client.model(name, { version });
  if (json) return printJson({ ...metadata, config });
  const row = (kind: string, tensor: TensorMetadata, isOptional = false): string[] => [
    kind,
    tensor.name,
    tensor.datatype,
    formatShape(tensor.shape),
    isOptional ? "optional" : "",
  ];
  const optional = new Set(config?.input.filter((input) => input.optional).map((input) => input.name));
  const facts = [
    ["Model", metadata.name],
    ["Versions", metadata.versions.join(", ")],
    ["Platform", metadata.platform],
    ...(config ? describeConfig(config) : []),
  ];
  const sections = [
    formatTable(facts.filter(([, value]) => value)),
    formatTable([
      ["Tensor", "Name", "Datatype", "Shape"],
      ...metadata.inputs.map((input) => row("input", input, optional.has(input.name))),
      ...metadata.outputs.map((output) => row("output", output)),
    ]),
  ];
  if (config) sections.push(formatModelConfig(config).split("\n").map(oneLine).join("\n"));
  await print(sections.join("\n"));
}

function describeConfig(config: ModelConfig): string[][] {
  const schedulers = {
    "dynamic batching": config.dynamicBatching,
    sequences: config.sequenceBatching,
    ensemble: config.ensembleScheduling,
  };
  return [
    ["Batch size", config.maxBatchSize > 0 ? `up to ${config.maxBatchSize}` : "no batching"],
    ["Scheduler", Object.entries(schedulers).find(([, settings]) => settings)?.[0] ?? ""],
    ["Responses", config.modelTransactionPolicy?.decoupled ? "any number (decoupled)" : ""],
  ];
}
