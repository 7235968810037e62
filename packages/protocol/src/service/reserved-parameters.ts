import { InferenceError, invalidArgument } from "../errors.js";
import { checkLimit, type Limits } from "../limits.js";
import { utf8Length } from "../platform/index.js";
import { setOwn } from "../records.js";
import type { SharedMemoryRange } from "../tensor/tensor.js";
import { describeValue, quote } from "../text.js";
import type { InferRequest, RequestedOutput, SequenceId } from "./inference.js";
import {
  narrowInteger,
  type Parameters,
  type ParameterValue,
  type TypedParameter,
  typeParameter,
} from "./parameters.js";

/** A parameter as a wire has it. On HTTP, `uint64` is an integer literal too large for `int64`. */
export type WireParameter = TypedParameter | { readonly type: "uint64"; readonly value: number | bigint };
/** A parameter with its name. */
export type WireEntry = readonly [name: string, parameter: WireParameter];
/** Which wire is spoken. gRPC has a sequence id of 2^63 or more as the negative `int64` with the same bits. */
export type Wire = "http" | "grpc";
/** The fields of a request that travel as parameters. */
export type RequestSettings = Pick<InferRequest, "parameters" | "priority" | "queueTimeoutMs" | "sequence">;

const MAX_SEQUENCE_ID_BYTES = 128;
const TRITON_PREFIX = "triton_";
/** What to use in place of each name that a custom parameter may not have. */
const RESERVED = new Map([
  ["sequence_id", 'use the "sequence" option of infer or inferStream'],
  ["sequence_start", 'use the "sequence" option of infer or inferStream'],
  ["sequence_end", 'use the "sequence" option of infer or inferStream'],
  ["priority", 'use the "priority" option of infer or inferStream'],
  ["timeout", 'use the "queueTimeoutMs" option of infer or inferStream'],
  ["binary_data_output", "the transport sets it"],
]);

/** Refuses a name that the protocol keeps for itself. */
export function checkParameterName(name: string): void {
  const fix = RESERVED.get(name) ?? (name.startsWith(TRITON_PREFIX) ? "give it another name" : undefined);
  if (fix) throw invalidArgument(`parameter ${quote(name)} is reserved for Triton usage; ${fix}`);
}

/** Response parameters, or any others that have no reserved names, with their wire types. */
export function writeParameters(parameters: Parameters): WireEntry[] {
  return Object.keys(parameters).map((name) => [name, typeParameter(name, parameters[name])]);
}

/** A request's custom parameters, followed by those that carry its sequence, priority and queue timeout. */
export function writeRequestParameters(request: RequestSettings, wire: Wire): WireEntry[] {
  const entries = writeParameters(request.parameters);
  for (const [name] of entries) checkParameterName(name);
  const { sequence, priority, queueTimeoutMs } = request;
  if (sequence) {
    entries.push(
      ["sequence_id", writeSequenceId(sequence.id, wire)],
      ["sequence_start", { type: "bool", value: sequence.start }],
      ["sequence_end", { type: "bool", value: sequence.end }],
    );
  }
  if (priority !== undefined && priority !== 0 && priority !== 0n) {
    entries.push(["priority", writeUnsigned(priority, "priority")]);
  }
  if (queueTimeoutMs) entries.push(["timeout", writeUnsigned(toMicroseconds(queueTimeoutMs), "queueTimeoutMs")]);
  return entries;
}

/**
 * Takes a request's parameters apart. The codec first removes the keys that are its own: `binary_data_output` on HTTP
 * and `triton_enable_empty_final_response` on gRPC.
 */
export function readRequestParameters(entries: Iterable<WireEntry>, wire: Wire, limits: Limits): RequestSettings {
  const parameters: Parameters = {};
  let id: SequenceId = 0;
  let start = false;
  let end = false;
  let priority: number | bigint = 0;
  let timeout: number | bigint = 0;
  let count = 0;
  for (const [name, parameter] of entries) {
    checkLimit(limits, "maxParameters", ++count, "the number of request parameters is at least");
    if (name === "sequence_id") id = readSequenceId(parameter, wire);
    else if (name === "sequence_start") start = readBoolean(name, parameter);
    else if (name === "sequence_end") end = readBoolean(name, parameter);
    else if (name === "priority") priority = readUnsigned(name, parameter);
    else if (name === "timeout") timeout = readUnsigned(name, parameter);
    else if (parameter.type === "uint64") throw wrongType(name, "a string, bool, int64 or double");
    else {
      if (name.startsWith(TRITON_PREFIX)) checkParameterName(name);
      setOwn<ParameterValue>(parameters, name, parameterValue(parameter));
    }
  }
  const settings: { -readonly [Key in keyof RequestSettings]: RequestSettings[Key] } = { parameters };
  if (id !== 0 && id !== "") settings.sequence = { id, start, end };
  if (priority !== 0) settings.priority = priority;
  if (timeout !== 0) settings.queueTimeoutMs = Number(timeout) / 1000;
  return settings;
}

/** A decoded parameter's value: integers are numbers when that is exact. */
export function parameterValue({ value }: WireParameter): string | boolean | number | bigint {
  return typeof value === "bigint" ? narrowInteger(value) : value;
}

/** The parameters that place a tensor in shared memory. */
export function writeSharedMemoryParameters(range: SharedMemoryRange): WireEntry[] {
  const entries: WireEntry[] = [
    ["shared_memory_region", { type: "string", value: range.region }],
    ["shared_memory_byte_size", writeUnsigned(range.byteSize, "the byteSize of a shared-memory range")],
  ];
  if (range.offset !== 0) {
    entries.push(["shared_memory_offset", writeUnsigned(range.offset, "the offset of a shared-memory range")]);
  }
  return entries;
}

/** The parameters of a requested output. */
export function writeOutputParameters(output: RequestedOutput): WireEntry[] {
  const entries = output.sharedMemory ? writeSharedMemoryParameters(output.sharedMemory) : [];
  if (output.classification) entries.push(["classification", writeUnsigned(output.classification, "classification")]);
  return entries;
}

/** Looks up one of a tensor's parameters. */
export type ParameterLookup = (name: string) => WireParameter | undefined;

/** Where a tensor's parameters place it in shared memory, if they do. `subject` names the tensor. */
export function readSharedMemoryParameters(lookUp: ParameterLookup, subject: string): SharedMemoryRange | undefined {
  const region = lookUp("shared_memory_region");
  const byteSize = readSizeParameter(lookUp, "shared_memory_byte_size", subject);
  const offset = readSizeParameter(lookUp, "shared_memory_offset", subject);
  if (region === undefined) {
    if (byteSize === undefined && offset === undefined) return undefined;
    throw invalidArgument(`${subject} has a shared-memory size or offset, so it must specify 'shared_memory_region'`);
  }
  if (region.type !== "string") throw wrongType("shared_memory_region", "a string", subject);
  if (byteSize === undefined) {
    throw invalidArgument(`'shared_memory_byte_size' must be specified with 'shared_memory_region' for ${subject}`);
  }
  return { region: region.value, offset: offset ?? 0, byteSize };
}

/** How a requested output's parameters ask for it to be returned. */
export function readOutputParameters(lookUp: ParameterLookup, subject: string): RequestedOutput {
  const sharedMemory = readSharedMemoryParameters(lookUp, subject);
  const classification = readSizeParameter(lookUp, "classification", subject);
  if (sharedMemory && classification) {
    throw invalidArgument(`${subject} can't set both 'shared_memory_region' and 'classification'`);
  }
  return sharedMemory ? { sharedMemory } : classification ? { classification } : {};
}

/** A tensor's parameter that is a size or a count, if it has that parameter. */
export function readSizeParameter(lookUp: ParameterLookup, name: string, subject: string): number | undefined {
  const parameter = lookUp(name);
  if (parameter === undefined) return undefined;
  const value = readUnsigned(name, parameter, subject);
  if (typeof value === "bigint") throw invalidArgument(`${quote(name)} of ${subject} is ${value}, which is too large`);
  return value;
}

function writeSequenceId(id: SequenceId, wire: Wire): WireParameter {
  if (id === "" || id === 0 || id === 0n) {
    throw invalidArgument('a sequence id must not be 0 or "", which both mean no sequence');
  }
  if (typeof id === "string") return { type: "string", value: id };
  const parameter = writeUnsigned(id, "a sequence id");
  if (wire === "http" || parameter.type === "int64") return parameter;
  return { type: "int64", value: BigInt.asIntN(64, BigInt(id)) };
}

function readSequenceId(parameter: WireParameter, wire: Wire): SequenceId {
  if (parameter.type === "string") {
    if (utf8Length(parameter.value) <= MAX_SEQUENCE_ID_BYTES) return parameter.value;
    throw new InferenceError(
      "UNIMPLEMENTED",
      `string correlation ID cannot be longer than ${MAX_SEQUENCE_ID_BYTES} characters`,
    );
  }
  if (wire === "http") return readUnsigned("sequence_id", parameter);
  if (parameter.type !== "int64") throw wrongType("sequence_id", "int64_param or string_param");
  return narrowInteger(BigInt.asUintN(64, BigInt(parameter.value)));
}

/** An `int64` wherever that fits, since some servers know no `uint64`. */
function writeUnsigned(value: number | bigint, what: string): WireParameter {
  if (typeof value === "bigint" && BigInt.asUintN(64, value) === value) {
    return { type: value < 2n ** 63n ? "int64" : "uint64", value };
  }
  if (Number.isSafeInteger(value) && value >= 0) return { type: "int64", value };
  throw invalidArgument(
    `${what} must be a whole number from 0 up (a bigint above 2^53, and below 2^64), but got ${describeValue(value)}`,
  );
}

/** Never 0, which would mean no timeout. */
function toMicroseconds(timeMs: number): number {
  return timeMs > 0 ? Math.min(Math.max(Math.round(timeMs * 1000), 1), Number.MAX_SAFE_INTEGER) : timeMs;
}

function readUnsigned(name: string, parameter: WireParameter, subject?: string): number | bigint {
  if ((parameter.type !== "int64" && parameter.type !== "uint64") || parameter.value < 0) {
    throw wrongType(name, "an integer from 0 up", subject);
  }
  return typeof parameter.value === "bigint" ? narrowInteger(parameter.value) : parameter.value;
}

function readBoolean(name: string, parameter: WireParameter): boolean {
  if (parameter.type !== "bool") throw wrongType(name, "a bool");
  return parameter.value;
}

function wrongType(name: string, expected: string, subject?: string): InferenceError {
  const owner = subject ? ` of ${subject}` : "";
  return invalidArgument(`invalid value type for ${quote(name)} parameter${owner}, expected ${expected}`);
}
