import type { InferOptions, ModelHandle } from "@x/client";
import type { Compression, InferResponse, SequenceStep } from "@x/protocol";
import { formatShape, invalidArgument, oneLine, quote } from "@x/protocol/internal";
import { stringifyJson } from "@x/protocol/http";
import { type Command, Option } from "commander";
import { formatResponse, formatResponseLine, responseToJson } from "../infer/format.js";
import { chooseOutputs, rawBytes, saveOutputs } from "../infer/outputs.js";
import { isDecoupled, type Route, send } from "../infer/send.js";
import { readComposingModels, sequenceIds } from "../infer/composing-models.js";
import type { GivenRequest } from "../inputs/document.js";
import { checkOutputs } from "../inputs/expected.js";
import { groupByList } from "../inputs/perf-analyzer.js";
import { type InputSources, readRequests } from "../inputs/requests.js";
import { addConnectionOptions, connect, type ConnectionFlags, protocolOf } from "../options/connection.js";
import { addInputOptions } from "../options/inputs.js";
import { addAlias, addExamples, repeated } from "../options/shared.js";
import { note, offer } from "../output.js";
import { oneOf, wholeNumber } from "../values.js";

interface Flags extends ConnectionFlags, InputSources {
  readonly model?: string;
  readonly modelVersion?: string;
  readonly streaming?: boolean;
  readonly id?: string;
  readonly priority?: number;
  readonly sequenceId?: string;
  readonly sequenceStart?: boolean;
  readonly sequenceEnd?: boolean;
  readonly compression?: Compression;
  readonly output?: string[];
  readonly outputDir?: string;
  readonly classes?: number;
  readonly json?: boolean;
  readonly raw?: boolean;
}

/** `xinfer infer`. */
export function define(command: Command): void {
  command
    .description("Runs a model. The datatypes and the batch dimension come from the model.")
    .usage("[options] <model> [name=value...]")
    .argument("[model]", "the model to run")
    .argument("[name=value...]", "the same as --input; the name of a model's only input may be left out")
    .option("-m, --model <name>", "the model, given with perf_analyzer's flag")
    .option("-x, --model-version <version>", "the version to run (the server's choice)")
    .option("--streaming", "print responses as they come; implied for a decoupled model")
    .option("--id <id>", "the request's id")
    .option("--priority <n>", "1 is the highest", wholeNumber(1))
    .option("--sequence-id <id>", "the sequence that this request is a step of")
    .option("--sequence-start", "this request starts the sequence")
    .option("--sequence-end", "this request ends the sequence")
    .option("--compression <name>", "gzip or deflate", oneOf("gzip", "deflate"));
  addInputOptions(command, "all inputs: JSON or JSON Lines, or perf_analyzer's file or folder; may be repeated");
  command
    .optionsGroup("Outputs:")
    .option("-o, --output <name[=file]>", "ask for this output, and save it as .npy or raw bytes", repeated(String))
    .option("--output-dir <folder>", "save each output there as <name>.npy")
    .option("--classes <n>", "have the server give each output's n best classes", wholeNumber(1))
    .option("--json", "print JSON; a stream has one response on each line")
    .addOption(new Option("--raw", "print only the bytes of the one output, such as generated text").conflicts("json"));
  addAlias(command, "--stream", "streaming");
  addAlias(command, "--out <file>", "output", repeated(String));
  addAlias(command, "--out-dir <folder>", "outputDir");
  addConnectionOptions(command);
  addExamples(
    command,
    "xinfer infer resnet IMAGE=@cat.npy --output LOGITS=logits.npy",
    `xinfer infer adder -d '{"A": [1, 2], "B": [3, 4]}' --json`,
    "xinfer infer embedder --lines TEXT=texts.txt -o vectors.npy",
    'xinfer infer llm text_input="Once upon a time" --grpc --raw',
  );
  command.action(async () => {
    const flags = command.opts<Flags>();
    const [model, ...assignments] = flags.model === undefined ? command.args : [flags.model, ...command.args];
    if (model === undefined) throw invalidArgument("name a model, as in: xinfer infer resnet IMAGE=@cat.npy");
    await infer(model, { ...flags, input: [...assignments, ...(flags.input ?? [])] });
  });
}

async function infer(name: string, flags: Flags): Promise<void> {
  await using client = await connect(flags);
  const model = await client.model(name, { version: flags.modelVersion });
  const requests = await readRequests(model, flags);
  const choices = chooseOutputs(model, flags.output ?? []);
  const streams = flags.streaming === true || isDecoupled(model);
  const route = { client, model, protocol: protocolOf(flags), streams };
  const isMany = streams || requests.length > 1;
  const sequences = flags.sequenceId === undefined ? await placeInSequences(route, requests) : undefined;
  const canCheck =
    !isDecoupled(model) && !(streams && route.protocol === "http") && !flags.classes && choices.size === 0;
  if (!canCheck && requests.some(({ expected }) => expected))
    note("note: validation_data is not checked with --output, --classes, a decoupled model or a stream over HTTP");
  let count = 0;
  for (const request of requests) {
    const wanted = choices.size > 0 ? [...choices.keys()] : request.outputs;
    if (flags.raw) checkOneOutput(wanted ?? model.outputs.map((output) => output.name));
    const options = inferOptions(model, request, wanted, flags);
    for await (const response of send(route, request.inputs, {
      ...options,
      sequence: sequences?.get(request) ?? options.sequence,
    })) {
      const ordinal = isMany ? count++ : undefined;
      const saved = await saveOutputs(response.outputs, { choices, directory: flags.outputDir, ordinal });
      // Leaving the loop cancels the request on the server.
      if (!(await offer(present(response, saved, isMany, flags)))) return;
      if (canCheck && request.expected) checkOutputs(response.outputs, request.expected);
    }
  }
  if (flags.raw && process.stdout.isTTY) await offer("\n");
}

/** For a stateful model, each list of `perf_analyzer`'s data is one sequence. */
async function placeInSequences(
  route: Route,
  requests: readonly GivenRequest[],
): Promise<Map<GivenRequest, SequenceStep> | undefined> {
  const nextId = requests.every(({ list }) => list) && sequenceIds(await readComposingModels(route));
  if (!nextId) return undefined;
  return new Map(
    groupByList(requests).flatMap((steps) => {
      const id = nextId();
      return steps.map((step, index) => [step, { id, start: index === 0, end: index === steps.length - 1 }] as const);
    }),
  );
}

function checkOneOutput(names: readonly string[]): void {
  if (names.length > 1)
    throw invalidArgument(`--raw prints one output; pick ${names.map(quote).join(" or ")} with --output`);
}

function inferOptions(
  model: ModelHandle,
  request: GivenRequest,
  wanted: string[] | undefined,
  flags: Flags,
): InferOptions {
  const { classes: classification, priority, compression, sequenceId, sequenceStart: start, sequenceEnd: end } = flags;
  if (sequenceId === undefined && (start || end))
    throw invalidArgument("--sequence-start and --sequence-end need --sequence-id");
  const id = /^[1-9]\d{0,18}$/.test(sequenceId ?? "") ? BigInt(sequenceId!) : sequenceId;
  const names = wanted ?? model.outputs.map(({ name }) => name);
  return {
    id: flags.id ?? request.id,
    parameters: request.parameters,
    outputs: classification ? Object.fromEntries(names.map((name) => [name, { classification }])) : wanted,
    sequence: id === undefined ? undefined : { id, start, end },
    priority,
    compression,
  };
}

function present(
  response: InferResponse,
  saved: Map<string, string>,
  isMany: boolean,
  flags: Flags,
): string | Uint8Array {
  for (const [name, path] of saved) {
    const { datatype, shape } = response.outputs[name]!;
    note(`saved ${oneLine(name)}, ${datatype} ${formatShape(shape)}, as ${path}`);
  }
  if (flags.json) return `${stringifyJson(responseToJson(response), { indent: isMany ? 0 : 2 })}\n`;
  const outputs = Object.fromEntries(Object.entries(response.outputs).filter(([name]) => !saved.has(name)));
  if (flags.raw) return Buffer.concat(Object.values(outputs).flatMap(rawBytes));
  if (!isMany) return formatResponse({ ...response, outputs });
  return Object.keys(outputs).length === 0 ? "" : formatResponseLine({ ...response, outputs });
}
