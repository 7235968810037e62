import { DATATYPES, double, InferenceError, isInferenceError, Tensor } from "@x/protocol";
import { ARRAY_TYPES, elementCount, STATUS_NAMES } from "@x/protocol/internal";
import { Mapping } from "@x/shm/mapping";
import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { FieldWriter } from "../src/channel/frame-writer.js";
import { ChannelEnd } from "../src/channel/endpoint.js";
import { writeMessage } from "../src/channel/message-codec.js";
import type { ChannelMessage } from "../src/channel/messages.js";
import { LINGER_MS, SlotAllocator, UNIT_BYTES } from "../src/channel/slot-allocator.js";
import { TensorPool } from "../src/channel/tensor-pool.js";

const settings = { numRuns: Number(process.env["FUZZ_RUNS"] ?? 300), seed: Number(process.env["FUZZ_SEED"] ?? 1) };
const NO_OUTLET = { write: () => true, writableLength: 0 };

const plain = { noNullPrototype: true };
const record = <T>(fields: { [Key in keyof T]: fc.Arbitrary<T[Key]> }) => fc.record(fields, plain) as fc.Arbitrary<T>;
const maybe = <T>(value: fc.Arbitrary<T>) => fc.option(value, { nil: undefined });
const text = fc.oneof(
  fc.string({ unit: "grapheme" }),
  fc.string({ maxLength: 50, size: "max" }),
  fc.constant("__proto__"),
);
const named = <T>(value: fc.Arbitrary<T>) => fc.dictionary(text, value, { maxKeys: 3, ...plain });
const id = fc.integer({ min: 0, max: 0xffff_ffff });
const int64 = fc.oneof(
  fc.maxSafeInteger(),
  fc.bigInt(2n ** 53n, 2n ** 64n - 1n),
  fc.bigInt(-(2n ** 63n), -(2n ** 53n)),
);
const uint64 = fc.oneof(fc.integer({ min: 1 }), fc.bigInt(2n ** 53n, 2n ** 64n - 1n));
const parameter = fc.oneof(
  text,
  fc.boolean(),
  int64,
  fc.double().map((value) => (Number.isInteger(value) ? double(value) : value)),
);
const parameters = named(parameter);
const error = fc
  .tuple(fc.constantFrom(...STATUS_NAMES.filter((name) => name !== "OK")), text)
  .map(([code, details]) => new InferenceError(code, details, { delivery: "answered" }));
const tensors = named(
  fc
    .tuple(fc.constantFrom(...DATATYPES), fc.array(fc.nat(4), { maxLength: 3 }), fc.nat(255))
    .map(([datatype, shape, seed]) => {
      const count = elementCount(shape);
      const bytes = (length: number) => Uint8Array.from({ length }, (_, index) => seed + index * 31);
      if (datatype === "BYTES")
        return new Tensor(
          datatype,
          shape,
          Array.from({ length: count }, (_, index) => bytes(index)),
        );
      const type = ARRAY_TYPES[datatype];
      return new Tensor(datatype, shape, new type(bytes(count * type.BYTES_PER_ELEMENT).buffer, 0, count));
    }),
);
const sequenceId = fc.oneof(text, uint64);
const content = {
  id: text,
  parameters,
  inputs: tensors,
  sequence: maybe(record({ id: sequenceId, start: fc.boolean(), end: fc.boolean() })),
};
const deadlineMs = maybe(fc.double({ min: 1, noNaN: true }));
const origin = { parent: id, deadlineMs, extras: text };
const flag = fc.boolean();
const job = record({
  id,
  request: record({ model: fc.constant(""), version: fc.constant(""), ...content }),
  outputNames: fc.array(text),
  deadlineMs,
  trace: text,
  batchSize: id,
  reschedulable: flag,
});
const call = record({
  model: text,
  version: text,
  ...content,
  outputs: maybe(fc.dictionary(text, fc.constant({}), { minKeys: 1, maxKeys: 3, ...plain })),
  priority: maybe(uint64),
  queueTimeoutMs: maybe(fc.integer({ min: 1 }).map((microseconds) => microseconds / 1000)),
});
const family = record({
  kind: fc.constantFrom("counter", "gauge", "histogram"),
  name: text,
  help: text,
  buckets: maybe(fc.array(fc.double(), { minLength: 1 })),
});
const of = <T>(type: ChannelMessage["type"], fields: { [Key in keyof T]: fc.Arbitrary<T[Key]> }) =>
  record({ type: fc.constant(type), id, ...fields }) as fc.Arbitrary<ChannelMessage>;
const message = fc.oneof(
  of("hello", { version: id, nodeVersion: text }),
  of("load", { plain: flag, backend: text, name: text, version: text, modelDirectory: text, file: text, config: text }),
  of("loaded", { takes: fc.constantFrom("request", "tensors", "list"), hasIsReady: flag, config: text }),
  of("initialize", { instanceName: text, first: flag, config: text }),
  of("initialized", { concurrency: id, decoupled: flag }),
  of("isReady", {}),
  of("ping", {}),
  of("finalize", {}),
  of("answer", { json: text }),
  { weight: 4, arbitrary: of("execute", { jobs: fc.array(job, { maxLength: 2 }) }) },
  {
    weight: 4,
    arbitrary: of("response", {
      error: maybe(error),
      model: text,
      version: text,
      parameters,
      outputs: tensors,
      states: tensors,
    }),
  },
  of("end", { error: maybe(error), rescheduled: flag, startMs: fc.double(), endMs: fc.double() }),
  of("executed", { batchSize: id }),
  of("cancel", { error }),
  of("credit", { weight: fc.maxSafeNat() }),
  { weight: 4, arbitrary: of("infer", { ...origin, stream: flag, request: call }) },
  of("operation", {
    ...origin,
    operation: text,
    model: text,
    version: text,
    flag,
    parameters: named(fc.oneof(parameter, fc.uint8Array())),
  }),
  of("log", { level: fc.constantFrom("debug", "info", "warn", "error"), text }),
  of("metric", {
    action: fc.constantFrom("add", "set", "observe", "remove", "read"),
    family,
    labels: named(text),
    value: fc.double(),
  }),
  of("crash", { cause: text }),
  of("dropSequence", { sequence: sequenceId }),
  of("sources", { files: fc.array(record({ path: text, content: fc.uint8Array() }), { maxLength: 2 }) }),
);

function encode(messages: readonly ChannelMessage[]): Buffer {
  const writer = new FieldWriter();
  for (const each of messages) writeMessage(writer, each, { store: () => undefined, fetch: () => new Uint8Array() });
  let bytes!: Buffer;
  writer.take((frames) => !(bytes = frames));
  return bytes;
}

/** Feeds bytes to a link in pieces, through one buffer that is overwritten each time, as a socket's is. */
function decode(bytes: Buffer, pieces: readonly number[]): ChannelMessage[] {
  const messages: ChannelMessage[] = [];
  const link = new ChannelEnd(NO_OUTLET, undefined, (each) => messages.push(each));
  const chunk = Buffer.alloc(4096);
  for (let offset = 0, turn = 0; offset < bytes.length; turn++) {
    const length = bytes.copy(chunk, 0, offset, offset + pieces[turn % pieces.length]!);
    link.receive(chunk, length);
    chunk.fill(0xaa);
    offset += length;
  }
  return messages;
}

const pieces = fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 4096 })), { minLength: 1 });

test("messages arrive as they were sent, however the stream is cut", () => {
  fc.assert(
    fc.property(fc.array(message, { maxLength: 4 }), pieces, (messages, sizes) => {
      const received = decode(encode(messages), sizes);
      expect(received).toEqual(messages);
      expect(encode(received).equals(encode(messages))).toBe(true);
    }),
    settings,
  );
});

test("damaged bytes give a message or the channel's own error, and a cut frame gives nothing", () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 });
  fc.assert(
    fc.property(message, damage, pieces, (sent, changes, sizes) => {
      const bytes = encode([sent]);
      expect(decode(bytes.subarray(0, changes[0]![0] % bytes.length), sizes)).toEqual([]);
      for (const [position, byte] of changes) bytes[position % bytes.length] = byte;
      try {
        decode(bytes, sizes);
      } catch (thrown) {
        expect(isInferenceError(thrown) && thrown.details).toMatch(/^a frame on the channel is broken/);
      }
    }),
    settings,
  );
});

test("slots never overlap, no live slot is discarded, and everything comes back", () => {
  vi.useFakeTimers();
  const step = fc.oneof(
    record({ bytes: fc.integer({ min: 1, max: 9 * UNIT_BYTES }) }),
    record({ free: fc.nat() }),
    fc.constant({}),
  );
  fc.assert(
    fc.property(fc.array(step, { maxLength: 60, size: "max" }), (steps) => {
      const units = new Array<"cold" | "live" | "warm">(40).fill("cold");
      const live: [slot: number, end: number][] = [];
      const allocator = new SlotAllocator(8, 32, (start, count) => {
        expect(units.slice(start, start + count)).not.toContain("live");
        units.fill("cold", start, start + count);
      });
      const free = ([slot, end]: [number, number]) => {
        expect([allocator.free(slot), allocator.free(slot)]).toEqual([true, false]);
        units.fill("warm", slot, end);
      };
      for (const next of steps) {
        if ("bytes" in next) {
          const slot = allocator.allocate(next.bytes);
          if (slot === undefined) continue;
          const end = slot + Math.ceil(next.bytes / UNIT_BYTES);
          expect(slot >= 8 && end <= 40 && !units.slice(slot, end).includes("live")).toBe(true);
          units.fill("live", slot, end);
          live.push([slot, end]);
        } else if ("free" in next) live.splice(next.free % (live.length || 1), 1).forEach(free);
        else vi.advanceTimersByTime(LINGER_MS);
      }
      live.forEach(free);
      vi.advanceTimersByTime(2 * LINGER_MS);
      expect(new Set(units)).toEqual(new Set(["cold"]));
      expect(allocator.allocate(32 * UNIT_BYTES)).toBe(8);
    }),
    settings,
  );
  vi.useRealTimers();
});

test("large tensors pass through the pool, and through the socket while it is full", () => {
  const mapping = Mapping.sealed(8 * UNIT_BYTES);
  const received: ChannelMessage[] = [];
  const written: number[] = [];
  const outlet = (peer: () => ChannelEnd) => ({
    writableLength: 0,
    write: (bytes: Uint8Array) => (written.push(bytes.length), peer().receive(Buffer.from(bytes))),
  });
  const server: ChannelEnd = new ChannelEnd(
    outlet(() => model),
    new TensorPool(mapping, "host"),
    () => undefined,
  );
  const model: ChannelEnd = new ChannelEnd(
    outlet(() => server),
    new TensorPool(Mapping.fromDescriptor(mapping.descriptor), "process"),
    (each) => received.push(each),
  );
  const fitsPool = (fill: number): boolean => {
    const Y = new Tensor("UINT8", [3 * UNIT_BYTES], new Uint8Array(3 * UNIT_BYTES).fill(fill));
    server.send({
      type: "response",
      id: fill,
      error: undefined,
      model: "",
      version: "",
      parameters: {},
      outputs: { Y },
      states: {},
    });
    server.flush();
    return written.at(-1)! < 1000;
  };
  expect([fitsPool(1), fitsPool(2)]).toEqual([true, false]);
  model.flush();
  expect(fitsPool(3)).toBe(true);
  const fills = received.map((each) => each.type === "response" && [...new Set(each.outputs["Y"]!.data as Uint8Array)]);
  expect(fills).toEqual([[1], [2], [3]]);
  server.close();
  model.close();
});
