import { isInferenceError } from "@x/protocol";
import { messageOf } from "@x/protocol/internal";
import { brokenFrame, type FieldReader } from "./frame-reader.js";
import type { FieldWriter } from "./frame-writer.js";
import type { ChannelMessage } from "./messages.js";
import { readInfer, readJob, writeInfer, writeJob } from "./request-codec.js";
import { readTensors, type TensorSlots, writeTensors } from "./tensor-codec.js";
import {
  readChoice,
  readError,
  readList,
  readParameter,
  readRecord,
  readUnsigned,
  readValue,
  writeError,
  writeList,
  writeRecord,
  writeUnsigned,
  writeValue,
} from "./value-codec.js";

// Each name is at the index of its number on the channel.
const TYPES: readonly ChannelMessage["type"][] = [
  "hello",
  "load",
  "loaded",
  "initialize",
  "initialized",
  "isReady",
  "ping",
  "finalize",
  "answer",
  "execute",
  "response",
  "end",
  "executed",
  "cancel",
  "credit",
  "free",
  "infer",
  "operation",
  "log",
  "metric",
  "crash",
  "dropSequence",
  "sources",
];
const TAKES = ["request", "tensors", "list"] as const;
const LEVELS = ["debug", "info", "warn", "error"] as const;
const METRIC_ACTIONS = ["add", "set", "observe", "remove", "read"] as const;
const METRIC_KINDS = ["counter", "gauge", "histogram"] as const;
const LARGEST_U32 = 0xffff_ffff;

/** Appends one frame: its length, type and id, and then its fields. After a throw, nothing has been appended. */
export function writeMessage(writer: FieldWriter, message: ChannelMessage, slots: TensorSlots): void {
  writer.begin();
  try {
    writer.u8(TYPES.indexOf(message.type));
    writer.u32(message.id);
    writeFields(writer, message, slots);
    writer.end();
  } catch (thrown) {
    writer.abandon();
    throw thrown;
  }
}

/** Reads one frame. `forJobs` gives the inputs of an execution, and `slots` every other tensor. */
export function readMessage(reader: FieldReader, slots: TensorSlots, forJobs = slots): ChannelMessage {
  try {
    const type = readChoice(reader, TYPES, "type");
    const message = readFields(reader, type, reader.u32(), type === "execute" ? forJobs : slots);
    reader.expectEnd();
    return message;
  } catch (thrown) {
    throw isInferenceError(thrown) && thrown.code === "INTERNAL" ? thrown : brokenFrame(messageOf(thrown), thrown);
  }
}

function writeFields(writer: FieldWriter, message: ChannelMessage, slots: TensorSlots): void {
  switch (message.type) {
    case "execute":
      return writeList(writer, message.jobs, (job) => writeJob(writer, job, slots));
    case "response":
      writeError(writer, message.error);
      writer.text(message.model);
      writer.text(message.version);
      writeRecord(writer, message.parameters, writeValue);
      writeTensors(writer, message.outputs, slots);
      return writeTensors(writer, message.states, slots);
    case "end":
      writeError(writer, message.error);
      writer.flag(message.rescheduled);
      writer.f64(message.startMs);
      return writer.f64(message.endMs);
    case "executed":
      return writer.u32(message.batchSize);
    case "infer":
      return writeInfer(writer, message, slots);
    case "credit":
      return writer.int64(message.weight);
    case "cancel":
      return writeError(writer, message.error);
    case "hello":
      writer.u32(message.version);
      return writer.text(message.nodeVersion);
    case "load": {
      const { backend, name, version, modelDirectory, file, config } = message;
      writer.flag(message.plain);
      return [backend, name, version, modelDirectory, file, config].forEach((text) => writer.text(text));
    }
    case "loaded":
      writer.u8(TAKES.indexOf(message.takes));
      writer.flag(message.hasIsReady);
      return writer.text(message.config);
    case "initialize":
      writer.text(message.instanceName);
      writer.flag(message.first);
      return writer.text(message.config);
    case "initialized":
      writer.u32(Math.min(message.concurrency, LARGEST_U32));
      return writer.flag(message.decoupled);
    case "answer":
      return writer.text(message.json);
    case "operation":
      writer.u32(message.parent);
      writer.f64(message.deadlineMs ?? 0);
      for (const text of [message.operation, message.model, message.version]) writer.text(text);
      writer.flag(message.flag);
      writeRecord(writer, message.parameters, writeValue);
      return writer.text(message.extras);
    case "log":
      writer.u8(LEVELS.indexOf(message.level));
      return writer.text(message.text);
    case "metric":
      writer.u8(METRIC_ACTIONS.indexOf(message.action));
      writer.u8(METRIC_KINDS.indexOf(message.family.kind));
      writer.text(message.family.name);
      writer.text(message.family.help);
      writeList(writer, message.family.buckets ?? [], (bound) => writer.f64(bound));
      writeRecord(writer, message.labels, (_, value) => writer.text(value));
      return writer.f64(message.value);
    case "crash":
      return writer.text(message.cause);
    case "dropSequence":
      return writeUnsigned(writer, message.sequence);
    case "sources":
      return writeList(writer, message.files, ({ path, content }) => {
        writer.text(path);
        writer.bytes(content);
      });
    case "isReady":
    case "ping":
    case "finalize":
    case "free":
  }
}

function readFields(reader: FieldReader, type: ChannelMessage["type"], id: number, slots: TensorSlots): ChannelMessage {
  switch (type) {
    case "execute":
      return { type, id, jobs: readList(reader, () => readJob(reader, slots)) };
    case "response":
      return {
        type,
        id,
        error: readError(reader),
        model: reader.text(),
        version: reader.text(),
        parameters: readRecord(reader, readParameter),
        outputs: readTensors(reader, slots),
        states: readTensors(reader, slots),
      };
    case "end": {
      const error = readError(reader);
      return { type, id, error, rescheduled: reader.flag(), startMs: reader.f64(), endMs: reader.f64() };
    }
    case "executed":
      return { type, id, batchSize: reader.u32() };
    case "infer":
      return readInfer(reader, id, slots);
    case "credit":
      return { type, id, weight: reader.count() };
    case "cancel":
      return { type, id, error: present(readError(reader), "error") };
    case "hello":
      return { type, id, version: reader.u32(), nodeVersion: reader.text() };
    case "load":
      return {
        type,
        id,
        plain: reader.flag(),
        backend: reader.text(),
        name: reader.text(),
        version: reader.text(),
        modelDirectory: reader.text(),
        file: reader.text(),
        config: reader.text(),
      };
    case "loaded": {
      const takes = readChoice(reader, TAKES, "kind of model");
      return { type, id, takes, hasIsReady: reader.flag(), config: reader.text() };
    }
    case "initialize":
      return { type, id, instanceName: reader.text(), first: reader.flag(), config: reader.text() };
    case "initialized":
      return { type, id, concurrency: reader.u32(), decoupled: reader.flag() };
    case "answer":
      return { type, id, json: reader.text() };
    case "operation":
      return {
        type,
        id,
        parent: reader.u32(),
        deadlineMs: reader.f64() || undefined,
        operation: reader.text(),
        model: reader.text(),
        version: reader.text(),
        flag: reader.flag(),
        parameters: readRecord(reader, () => present(readValue(reader), "parameter value")),
        extras: reader.text(),
      };
    case "log":
      return { type, id, level: readChoice(reader, LEVELS, "log level"), text: reader.text() };
    case "metric":
      return readMetric(reader, id);
    case "crash":
      return { type, id, cause: reader.text() };
    case "dropSequence":
      return { type, id, sequence: present(readUnsigned(reader), "sequence id") };
    case "sources":
      return { type, id, files: readList(reader, () => ({ path: reader.text(), content: reader.block().slice() })) };
    case "isReady":
    case "ping":
    case "finalize":
    case "free":
      return { type, id };
  }
}

function readMetric(reader: FieldReader, id: number): ChannelMessage<"metric"> {
  const action = readChoice(reader, METRIC_ACTIONS, "metric action");
  const kind = readChoice(reader, METRIC_KINDS, "kind of metric");
  const name = reader.text();
  const help = reader.text();
  const bounds = readList(reader, () => reader.f64());
  const family = { kind, name, help, buckets: bounds.length > 0 ? bounds : undefined };
  return { type: "metric", id, action, family, labels: readRecord(reader, () => reader.text()), value: reader.f64() };
}

function present<T>(value: T | undefined, what: string): T {
  if (value === undefined) throw brokenFrame(`it has no ${what}`);
  return value;
}
