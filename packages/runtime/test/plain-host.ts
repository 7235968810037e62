// A plain host for tests. It writes and reads frames by the letter of docs/channel.md, with none of the package's codecs.
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createRequire } from "node:module";
import type { Socket } from "node:net";
import { join } from "node:path";
import { MODEL_PROCESS_FLAGS } from "@x/runtime/host";
import { onTestFinished } from "vitest";
import { writeRepository } from "../../stub/test/runtime/harness.js";

export const TYPE = {
  hello: 0,
  load: 1,
  loaded: 2,
  initialize: 3,
  initialized: 4,
  answer: 8,
  execute: 9,
  response: 10,
  end: 11,
  executed: 12,
  infer: 16,
  operation: 17,
  log: 18,
  sources: 22,
};
const INT32 = 8;

export const u8 = (value: number) => Buffer.of(value);
export const u32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
export const i64 = (value: number) => Buffer.from(BigInt64Array.of(BigInt(value)).buffer);
export const time = (value: number) => Buffer.from(Float64Array.of(value).buffer);
export const text = (value: string) => Buffer.concat([u32(Buffer.byteLength(value)), Buffer.from(value)]);
export const list = (items: readonly (readonly Buffer[])[]) => Buffer.concat([u32(items.length), ...items.flat()]);

/** INT32 tensors of one column. */
export function tensors(columns: Record<string, number[]>): Buffer {
  const entry = ([name, rows]: [string, number[]]) => [
    text(name),
    u8(INT32),
    list([[i64(rows.length)], [i64(1)]]),
    u8(0),
    u32(4 * rows.length),
    Buffer.from(Int32Array.from(rows).buffer),
  ];
  return list(Object.entries(columns).map(entry));
}

export interface TestJob {
  readonly X: number[];
  readonly mode?: string;
  readonly outputs?: string[];
  readonly sequence?: [id: number, flags: number];
}

/** One received frame, read from its first field on. */
export class Frame {
  readonly type: number;
  readonly id: number;
  #rest: Buffer;

  constructor(body: Buffer) {
    this.#rest = body;
    this.type = this.u8();
    this.id = this.u32();
  }

  take(size: number): Buffer {
    const taken = Buffer.from(this.#rest.subarray(0, size));
    this.#rest = this.#rest.subarray(size);
    return taken;
  }
  u8 = (): number => this.take(1).readUInt8();
  u32 = (): number => this.take(4).readUInt32LE();
  text = (): string => this.take(this.u32()).toString();
  list = <T>(read: () => T): T[] => Array.from({ length: this.u32() }, read);

  error(): string | undefined {
    const code = this.u8();
    return code === 0 ? undefined : `${code}: ${this.text()}`;
  }

  tensors(): Record<string, number[]> {
    const read = (): [string, number[]] => {
      const name = this.text();
      const [datatype, , place] = [this.u8(), this.list(() => this.take(8)), this.u8()];
      if (datatype !== INT32 || place !== 0) throw new Error(`${name} has datatype ${datatype} and place ${place}`);
      return [name, [...new Int32Array(new Uint8Array(this.take(this.u32())).buffer)]];
    };
    return Object.fromEntries(this.list(read));
  }
}

/** Starts a model process for `code`, which ends with the test. */
export function startModel(code: string, modelDirectory = join(writeRepository({ "m/1/model.mjs": code }), "m")) {
  const entry = createRequire(import.meta.url).resolve("@x/runtime/process");
  const child = spawn(process.execPath, [...MODEL_PROCESS_FLAGS, entry, String(process.pid), "socket"], {
    stdio: ["ignore", "inherit", "inherit", "pipe"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const socket = child.stdio[3] as Socket;
  const frames: Frame[] = [];
  const events = new EventEmitter();
  let unread = Buffer.alloc(0);
  let lastId = 0;
  // A process that is killed with input unread resets its socket.
  socket.on("error", () => undefined);
  socket.on("data", (chunk: Buffer) => {
    unread = Buffer.concat([unread, chunk]);
    while (unread.length >= 4 && unread.length >= 4 + unread.readUInt32LE()) {
      frames.push(new Frame(unread.subarray(4, 4 + unread.readUInt32LE())));
      unread = unread.subarray(4 + unread.readUInt32LE());
    }
    events.emit("frames");
  });

  function send(type: number, id: number, ...fields: Buffer[]): number {
    const body = Buffer.concat([u8(type), u32(id), ...fields]);
    socket.write(Buffer.concat([u32(body.length), body]));
    return id;
  }

  async function next(types: number[], id?: number): Promise<Frame> {
    for (;;) {
      const index = frames.findIndex((frame) => types.includes(frame.type) && (id ?? frame.id) === frame.id);
      if (index >= 0) return frames.splice(index, 1)[0]!;
      await once(events, "frames");
    }
  }

  async function ask(type: number, ...fields: Buffer[]): Promise<Frame> {
    const reply = await next([type + 1, TYPE.end], send(type, ++lastId, ...fields));
    if (reply.type === TYPE.end) throw new Error(reply.error());
    return reply;
  }

  async function load(config: object = {}): Promise<Record<string, unknown>> {
    const loaded = await ask(
      TYPE.load,
      u8(1),
      ...["node", "m", "1", modelDirectory, "", JSON.stringify(config)].map(text),
    );
    loaded.take(2);
    return JSON.parse(loaded.text()) as Record<string, unknown>;
  }

  const initialize = (config: object) => ask(TYPE.initialize, text("m_0"), u8(1), text(JSON.stringify(config)));

  /** Each job's responses and then its error, if it has one, and the number of rows in the batch. */
  async function execute(...jobs: TestJob[]) {
    const ids = jobs.map(() => ++lastId);
    const fields = jobs.map(({ X, mode, outputs = [], sequence }, index) => [
      u32(ids[index]!),
      text(""),
      list(mode ? [[text("mode"), u8(6), text(mode)]] : []),
      tensors({ X }),
      list(outputs.map((name) => [text(name)])),
      ...(sequence ? [u8(4), i64(sequence[0]), u8(sequence[1])] : [u8(0)]),
      time(0),
      text(""),
      u32(0),
      u8(0),
    ]);
    const rows = (await next([TYPE.executed], send(TYPE.execute, ++lastId, list(fields)))).u32();
    const read = (frame: Frame) => {
      const error = frame.error();
      if (error || frame.type === TYPE.end) return error ?? [];
      // The empty model, version and parameters.
      frame.take(12);
      const [outputs, states] = [frame.tensors(), frame.tensors()];
      return Object.keys(states).length > 0 ? { outputs, states } : outputs;
    };
    return {
      rows,
      jobs: ids.map((id) =>
        frames.filter((frame) => frame.id === id && frame.type !== TYPE.log).flatMap<unknown>(read),
      ),
    };
  }

  const start = async (config?: object) => initialize(await load(config));
  return { modelDirectory, send, next, load, initialize, start, execute };
}
