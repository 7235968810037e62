// The two forms of a request: a job that the host sends, and a call that a model makes.
import type { InferRequest, RequestedOutput, SequenceStep } from "@x/protocol";
import { setOwn } from "@x/protocol/internal";
import { brokenFrame, type FieldReader } from "./frame-reader.js";
import type { FieldWriter } from "./frame-writer.js";
import type { JobMessage, ChannelMessage } from "./messages.js";
import { readTensors, type TensorSlots, writeTensors } from "./tensor-codec.js";
import {
  readList,
  readParameter,
  readRecord,
  readUnsigned,
  writeList,
  writeRecord,
  writeUnsigned,
  writeValue,
} from "./value-codec.js";

const START = 1;
const END = 2;

export function writeJob(writer: FieldWriter, job: JobMessage, slots: TensorSlots): void {
  writer.u32(job.id);
  writeContent(writer, job.request, job.outputNames, slots);
  writer.f64(job.deadlineMs ?? 0);
  writer.text(job.trace);
  writer.u32(job.batchSize);
  writer.flag(job.reschedulable);
}

export function readJob(reader: FieldReader, slots: TensorSlots): JobMessage {
  const jobId = reader.u32();
  const { id, parameters, inputs, outputNames, sequence } = readContent(reader, slots);
  return {
    id: jobId,
    request: { model: "", version: "", id, parameters, inputs, sequence },
    outputNames,
    deadlineMs: reader.f64() || undefined,
    trace: reader.text(),
    batchSize: reader.u32(),
    reschedulable: reader.flag(),
  };
}

/** Only the names of the request's outputs are written. Their options are among the `extras`. */
export function writeInfer(writer: FieldWriter, message: ChannelMessage<"infer">, slots: TensorSlots): void {
  const { request } = message;
  const { priority, queueTimeoutMs } = request;
  writer.u32(message.parent);
  writer.f64(message.deadlineMs ?? 0);
  writer.flag(message.stream);
  writer.text(request.model);
  writer.text(request.version);
  writeContent(writer, request, request.outputs ? Object.keys(request.outputs) : [], slots);
  writeUnsigned(writer, priority || undefined);
  const hasTimeout = queueTimeoutMs && queueTimeoutMs * 1000 <= Number.MAX_SAFE_INTEGER;
  writeUnsigned(writer, hasTimeout ? Math.max(1, Math.round(queueTimeoutMs * 1000)) : undefined);
  writer.text(message.extras);
}

export function readInfer(reader: FieldReader, callId: number, slots: TensorSlots): ChannelMessage<"infer"> {
  const parent = reader.u32();
  const deadlineMs = reader.f64() || undefined;
  const stream = reader.flag();
  const model = reader.text();
  const version = reader.text();
  const { id, parameters, inputs, outputNames, sequence } = readContent(reader, slots);
  let outputs: Record<string, RequestedOutput> | undefined;
  for (const name of outputNames) setOwn((outputs ??= {}), name, {});
  const priority = readCount(reader);
  const queueTimeoutMs = Number(readCount(reader) ?? 0) / 1000 || undefined;
  const request = { model, version, id, parameters, inputs, outputs, sequence, priority, queueTimeoutMs };
  return { type: "infer", id: callId, parent, deadlineMs, stream, request, extras: reader.text() };
}

function writeContent(writer: FieldWriter, request: InferRequest, outputNames: readonly string[], slots: TensorSlots) {
  const { sequence } = request;
  writer.text(request.id);
  writeRecord(writer, request.parameters, writeValue);
  writeTensors(writer, request.inputs, slots);
  writeList(writer, outputNames, (name) => writer.text(name));
  writeUnsigned(writer, sequence?.id);
  if (sequence) writer.u8((sequence.start ? START : 0) | (sequence.end ? END : 0));
}

function readContent(reader: FieldReader, slots: TensorSlots) {
  return {
    id: reader.text(),
    parameters: readRecord(reader, readParameter),
    inputs: readTensors(reader, slots),
    outputNames: readList(reader, () => reader.text()),
    sequence: readSequence(reader),
  };
}

function readSequence(reader: FieldReader): SequenceStep | undefined {
  const id = readUnsigned(reader);
  if (id === undefined) return undefined;
  const flags = reader.u8();
  return { id, start: (flags & START) !== 0, end: (flags & END) !== 0 };
}

function readCount(reader: FieldReader): number | bigint | undefined {
  const count = readUnsigned(reader);
  if (typeof count === "string") throw brokenFrame("a priority or a timeout is text");
  return count;
}
