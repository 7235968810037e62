import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { startServer } from "./support.js";

const CHANNELS = ["grpc-js", "http2"];

/** Runs a program against a real server. It has to end by itself, and print nothing but its result. */
async function runProgram(body: string, channel = "http2"): Promise<unknown> {
  const { address } = await startServer();
  const source = `
    import { GrpcClient, tensor } from "@x/grpc";
    const connect = (options) => new GrpcClient(address, { channel: "${channel}", ...options });
    const address = "${address}";
    const ints = (...values) => ({ IN: tensor(Int32Array.from(values)) });
    console.log(JSON.stringify(await (async () => { ${body} })()));`;
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    ["--expose-gc", "--input-type=module", "-e", source],
    { cwd: import.meta.dirname, timeout: 50_000 },
  );
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}

test.each(CHANNELS)(
  "clients on %s that are never closed let the process end, whatever they have done",
  async (channel) => {
    const result = await runProgram(
      `
    const client = connect({ keepAlive: true });
    const seen = [];
    seen.push((await client.infer("echo", ints(1))).outputs.OUT.data[0]);
    seen.push((await connect({ reuseStreams: true }).infer("echo", ints(2))).outputs.OUT.data[0]);
    for await (const { outputs } of client.inferStream("repeat", ints(3, -2))) { seen.push(outputs.OUT.data[0]); break; }
    const stream = client.openStream();
    stream.send("gated", ints(4));
    stream.cancel();
    return seen;`,
      channel,
    );
    expect(result).toEqual([1, 2, 3]);
  },
);

test("on http2, a round trip makes at most two tensor-sized allocations, one frame each way, at any alignment", async () => {
  const most = await runProgram(`
    const size = 1 << 20;
    let count = 0;
    const counting = (make) => function (...args) { const made = Reflect.apply(make, this, args); if (made.length >= size) count++; return made; };
    for (const name of ["alloc", "allocUnsafe", "allocUnsafeSlow"]) Buffer[name] = counting(Buffer[name]);
    globalThis.Uint8Array = new Proxy(Uint8Array, {
      construct(type, args) { const made = new type(...args); if (made.length >= size && made.buffer !== args[0]) count++; return made; },
    });
    const IN = tensor(new Int32Array(size / 4).fill(9));
    const into = new Int32Array(size / 4);
    const counts = new Set();
    for (const reuseStreams of [false, true]) {
      const client = connect({ reuseStreams });
      for (const id of ["a", "ab", "abc", "abcd"]) {
        for (const outputs of [undefined, { OUT: { into } }]) {
          count = 0;
          const { data } = (await client.infer("echo", { IN }, { id, outputs })).outputs.OUT;
          counts.add(data.at(-1) === 9 ? count : Infinity);
        }
      }
    }
    return Math.max(...counts);`);
  expect(most).toBe(2);
});

test.each([false, true])(
  "on http2, a loop with into reuses both frames, frees the socket's reads, and frees the frames once idle (reuseStreams: %s)",
  async (reuseStreams) => {
    const held = await runProgram(`
      const into = new Int32Array(1 << 17);
      const client = connect({ reuseStreams: ${reuseStreams} });
      await client.infer("echo", ints(1));
      const frames = [];
      for (const name of ["allocUnsafe", "allocUnsafeSlow"]) {
        const make = Buffer[name];
        Buffer[name] = (size) => { const made = make(size); if (size > into.byteLength) frames.push(made); return made; };
      }
      let freedReads = 0;
      const { postMessage } = MessagePort.prototype;
      MessagePort.prototype.postMessage = function (value, list) { if (list[0].byteLength <= 1 << 16) freedReads++; postMessage.call(this, value, list); };
      // Time passes only when the program says so.
      const sweeps = [];
      globalThis.setInterval = (sweep) => (sweeps.push(sweep), { unref: () => ({}) });
      const seen = [];
      for (const value of [7, 8, 9]) {
        await client.infer("echo", { IN: tensor(into.slice().fill(value)) }, { outputs: { OUT: { into } } });
        seen.push([...new Set(into)]);
      }
      for (const sweep of [...sweeps, ...sweeps]) sweep();
      return [frames.map((frame) => frame.length), freedReads > 0, seen];`);
    expect(held).toEqual([[0, 0], true, [[7], [8], [9]]]);
  },
);

test.each(CHANNELS)("a result on %s is never a frame that is used again", async (channel) => {
  const values = await runProgram(
    `
    const client = connect();
    const into = new Int32Array(1 << 16);
    const kept = await Promise.all([1, 2, 3, 4].map(async (lane) => {
      const results = [];
      for (let turn = 0; turn < 4; turn++) {
        const IN = tensor(new Int32Array(1 << 16).fill(10 * lane + turn));
        const { data } = (await client.infer("echo", { IN }, turn % 2 ? {} : { outputs: { OUT: { into: into.slice() } } })).outputs.OUT;
        results.push(data);
      }
      return results;
    }));
    await client.close();
    return kept.flat().flatMap((data) => [...new Set(data)]);`,
    channel,
  );
  expect(values).toEqual([1, 2, 3, 4].flatMap((lane) => [0, 1, 2, 3].map((turn) => 10 * lane + turn)));
});
