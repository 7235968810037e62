import type {
  GenerateRequest,
  InferRequest,
  ModelReference,
  NumericData,
  Parameters,
  ParameterValue,
  RequestedOutput,
  SequenceId,
  SequenceStep,
  SharedMemoryRange,
  Tensors,
} from "@x/protocol";
import {
  asTensor,
  checkParameterName,
  checkWellFormed,
  datatypeOfArray,
  invalidArgument,
  isRecord,
  mapValues,
  quote,
  setOwn,
  typeParameter,
} from "@x/protocol/internal";
import {
  checkCount,
  checkDuration,
  checkFlag,
  checkName,
  checkOptionNames,
  isKeyed,
  wrongValue,
} from "../options/check.js";
import type { InferOptions, Inputs, ModelOptions, OutputOptions } from "../options/types.js";
import { checkGenerateBody } from "./generate-body.js";

const OUTPUT_NAMES = new Set(["classification", "into"]);
const SEQUENCE_NAMES = new Set(["id", "start", "end"]);

/** Checks a model's name and version. */
export function modelReference(model: string, options: ModelOptions): ModelReference {
  return { model: checkName(model, "the model name"), version: checkVersion(options.version) };
}

/** A version as both wires have it. */
export function checkVersion(version: ModelOptions["version"]): string {
  if (version === undefined) return "";
  return typeof version === "string" ? version : String(checkCount(version, "version", 0));
}

/** Checks the arguments of an inference call, and puts them in the form that transports take. */
export function buildInferRequest(model: string, inputs: Inputs, options: InferOptions): InferRequest {
  const { id = "", outputs, parameters, priority, sequence } = options;
  if (typeof id !== "string") throw wrongValue("id", "a string", id);
  return {
    model: checkName(model, "the model name"),
    version: checkVersion(options.version),
    id: checkWellFormed(id, () => "id"),
    inputs: checkInputs(inputs),
    outputs: outputs === undefined ? undefined : checkOutputs(outputs),
    parameters: parameters === undefined ? {} : checkParameters(parameters),
    priority: priority === undefined ? undefined : checkUnsigned(priority, "priority", 0),
    queueTimeoutMs: checkDuration(options.queueTimeoutMs, "queueTimeoutMs"),
    sequence: sequence === undefined ? undefined : checkSequence(sequence),
  };
}

/** Checks the arguments of a generate call. The model decides what its keys mean. */
export function buildGenerateRequest(model: string, body: unknown, options: ModelOptions): GenerateRequest {
  if (!isKeyed(body)) throw wrongValue("a generate request", 'an object such as { text_input: "Hi" }', body);
  return { ...modelReference(model, options), body: checkGenerateBody(body) };
}

/** A sequence id that both wires can carry. */
export function checkSequenceId(id: SequenceId): SequenceId {
  if (typeof id !== "string") return checkUnsigned(id, "sequence.id", 1);
  return checkWellFormed(checkName(id, "sequence.id"), () => "sequence.id");
}

/** Refuses inputs that are not an object of names, and says so when they are one bare tensor. */
export function checkInputRecord(inputs: unknown): asserts inputs is Record<string, unknown> {
  if (!isKeyed(inputs)) throw wrongValue("the inputs", "an object by input name, such as { INPUT0: ... }", inputs);
  if (typeof inputs["datatype"] === "string" && Array.isArray(inputs["shape"])) {
    throw invalidArgument("the inputs are one bare tensor; give it its name, as in { INPUT0: tensor }");
  }
}

function checkInputs(inputs: Inputs): Tensors {
  checkInputRecord(inputs);
  const tensors: Tensors = {};
  for (const name of Object.keys(inputs)) {
    const input = inputs[name];
    if (input !== undefined) setOwn(tensors, name, asTensor(input, inputSubject(name)));
  }
  return tensors;
}

const subjects = new Map<string, string>();

/** How messages name an input. Kept, since making it costs more than all the checks that rarely need it. */
export function inputSubject(name: string): string {
  let subject = subjects.get(name);
  if (subject === undefined) {
    if (subjects.size >= 1024) subjects.clear();
    subjects.set(name, (subject = `input ${quote(name)}`));
  }
  return subject;
}

function checkOutputs(outputs: unknown): InferRequest["outputs"] {
  let checked: Record<string, RequestedOutput> = {};
  if (Array.isArray(outputs)) for (const name of outputs) setOwn(checked, checkName(name, "an output name"), {});
  else if (isKeyed(outputs)) checked = mapValues(outputs, checkOutput);
  else throw wrongValue("outputs", "a list of names, or an object of name to { classification, into }", outputs);
  // Both wires read an empty list as all outputs.
  return Object.keys(checked).length > 0 ? checked : undefined;
}

function checkOutput(options: unknown, name: string): RequestedOutput {
  const subject = `output ${quote(name)}`;
  if (options === undefined || options === true) return {};
  checkOptionNames(options, OUTPUT_NAMES, subject);
  const { classification = 0, into } = options as OutputOptions;
  if (checkCount(classification, `classification of ${subject}`, 0) > 0) {
    if (into === undefined) return { classification };
    throw invalidArgument(`${subject} cannot have both classification and into, since classes come back as text`);
  }
  if (into === undefined) return {};
  const place: unknown = isRecord(into) && "datatype" in into ? (into["sharedMemory"] ?? into["data"]) : into;
  if (datatypeOfArray(place)) return { into: place as NumericData };
  if (!isRecord(place) || !("region" in place)) {
    throw wrongValue(
      `into of ${subject}`,
      "a typed array, a numeric tensor, or a slice of a shared-memory region",
      into,
    );
  }
  const { region, offset, byteSize, owner } = place as unknown as SharedMemoryRange;
  checkName(region, `the region of ${subject}`);
  checkCount(offset, `the offset of ${subject}`, 0);
  checkCount(byteSize, `the byteSize of ${subject}`, 0);
  return { sharedMemory: { region, offset, byteSize, owner } };
}

function checkParameters(parameters: unknown): Parameters {
  if (!isKeyed(parameters)) throw wrongValue("parameters", "an object of names and values", parameters);
  const checked: Parameters = {};
  for (const [name, value] of Object.entries(parameters)) {
    if (value === undefined) continue;
    checkParameterName(name);
    typeParameter(name, value);
    setOwn(checked, name, value as ParameterValue);
  }
  return checked;
}

function checkSequence(sequence: NonNullable<InferOptions["sequence"]>): SequenceStep {
  checkOptionNames(sequence, SEQUENCE_NAMES, "sequence");
  return {
    id: checkSequenceId(sequence.id),
    start: checkFlag(sequence.start, "sequence.start"),
    end: checkFlag(sequence.end, "sequence.end"),
  };
}

function checkUnsigned(value: number | bigint, name: string, least: number): number | bigint {
  const fits = typeof value === "bigint" ? BigInt.asUintN(64, value) === value : Number.isSafeInteger(value);
  if (fits && value >= least) return value;
  throw wrongValue(name, `a whole number from ${least} up (a bigint above 2^53, and below 2^64)`, value);
}
