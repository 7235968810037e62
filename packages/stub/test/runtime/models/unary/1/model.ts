import { once } from "node:events";
import { writeSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import {
  defineModel,
  double,
  type ExecutionContext,
  InferenceError,
  type ModelRequest,
  type Tensor,
  tensor,
} from "@x/stub";

type Request = ModelRequest<{ X: Tensor<"INT32"> }>;

const scratch = new Int32Array(1);
let kept: { input: Tensor<"INT32">; data: Int32Array; context: ExecutionContext } | undefined;
let ready: unknown = true;

const messageOf = (thrown: unknown): string => (thrown as Error).message;
const target = ({ parameters }: Request): string => String(parameters["target"]);

const REFUSES = {
  enumerable: true,
  get: (): never => {
    throw revoked();
  },
};

function revoked(): Error {
  const { proxy, revoke } = Proxy.revocable(new Error("revoked"), {});
  revoke();
  return proxy;
}

const acts: Record<string, (request: Request, context: ExecutionContext) => unknown> = {
  echo: ({ inputs }) => ({ Y: inputs.X }),
  pid: () => ({ Y: process.pid }),
  describe: ({ id, parameters, outputNames }, { respond, name, version, instanceName, remainingMs }) =>
    respond(
      { Y: [] },
      {
        parameters: {
          ...parameters,
          id,
          name,
          version,
          instanceName,
          whole: double(1),
          outputs: outputNames.join(),
          remainingMs: remainingMs ?? -1,
        },
      },
    ),
  scratch: ({ inputs }) => ({ Y: scratch.fill(inputs.X.data[0]!) }),
  mutate: ({ inputs }) => ({ Y: inputs.X.data.fill(-1) }),
  keep({ inputs }, context) {
    kept = { input: inputs.X, data: inputs.X.data, context };
    return { Y: [] };
  },
  showKeptArray: () => ({
    Y: [...new Set(new Int32Array(kept!.data.length ? kept!.data.buffer : new ArrayBuffer(0)))],
  }),
  transfer({ inputs }, context) {
    const { data } = inputs.X;
    kept = { input: inputs.X, data, context };
    try {
      kept.data = structuredClone(data, { transfer: [data.buffer as ArrayBuffer] });
    } catch (error) {
      // Node 24 refuses to transfer pooled memory, which leaves the model with the lent array.
      if ((error as Error).name !== "DataCloneError") throw error;
    }
    return { Y: [kept.data === data ? 0 : 1] };
  },
  showKeptTensor: () => ({ Y: kept!.input.data }),
  useKeptClient: ({ inputs }) => kept!.context.client.infer("double", inputs),
  throwPlain() {
    throw new RangeError("too far");
  },
  throwCoded() {
    throw new InferenceError("OUT_OF_RANGE", "X is too large");
  },
  throwObject: () => Promise.reject(Object.assign(new Error("no such key"), { code: "NOT_FOUND" })),
  throwRevoked() {
    throw revoked();
  },
  returnRevoked: revoked,
  throwGetters() {
    throw Object.defineProperties(new RangeError("x"), {
      stack: REFUSES,
      code: REFUSES,
      name: REFUSES,
      message: REFUSES,
    });
  },
  throwTraps() {
    throw new Proxy({}, new Proxy({}, { get: () => REFUSES.get }));
  },
  returnGetter: () => Object.defineProperty({}, "Y", REFUSES),
  freezeData: ({ inputs }) => Object.freeze(inputs.X.data),
  freeze(request, context) {
    for (const part of [
      request,
      request.inputs,
      request.inputs.X,
      request.inputs.X.shape,
      request.inputs.X.data.buffer,
      context,
    ])
      Object.freeze(part);
    (request.outputNames as string[]).length = 0;
    return { Y: request.inputs.X };
  },
  async strayHostile() {
    void Promise.reject(revoked());
    void Promise.reject(Object.defineProperty(new InferenceError("ABORTED", "x"), "code", REFUSES));
    await nextTurn();
    return { Y: [1] };
  },
  trace: ({ traceContext }, { respond }) => respond({ Y: [] }, { parameters: { ...traceContext } }),
  async traceOfCallee({ inputs }, { client, respond }) {
    const { parameters } = await client.infer("borrower", inputs, { parameters: { act: "trace" } });
    return respond({ Y: [] }, { parameters });
  },
  nothing: () => undefined,
  bareTensor: ({ inputs }) => inputs.X,
  wrongType: () => ({ Y: new Float32Array(1) }),
  wrongShape: () => ({ Y: tensor(new Int32Array(4), { shape: [2, 2] }) }),
  wrongLength: () => ({ Y: { datatype: "INT32", shape: [3], data: new Int32Array(2) } }),
  wrongValue: () => ({ Y: [1, 2.5] }),
  wrongName: () => ({ Z: [1] }),
  missing: () => ({}),
  wrongParameter: (_, { respond }) => respond({ Y: [] }, { parameters: { bad: [] as never } }),
  send: (_, { send }) => send({ Y: [1] }),
  reschedule: (_, { reschedule }) => reschedule(),
  async wait({ id }, { signal, log }) {
    log(`waiting ${id}`);
    await once(signal, "abort");
    log(`aborted ${id}`, (signal.reason as InferenceError).code);
    return { Y: [] };
  },
  report(_, { log, metrics }) {
    log.warn("two\nlines", 7);
    metrics.counter("seen_total", { labels: { kind: "a" } }).increment(2);
    metrics.gauge("level").set(5, { side: "left" });
    metrics.histogram("sizes", { buckets: [1, 10] }).observe(3);
    metrics.gauge("seen_total").set(1);
    return { Y: [] };
  },
  setReady({ parameters }) {
    ready = parameters["ready"];
    return { Y: [] };
  },

  async call(request, { client }) {
    return (await client.infer(target(request), request.inputs, { parameters: request.parameters })).outputs;
  },
  async callMany({ inputs }, { client }) {
    const calls = Array.from(inputs.X.data, (x) => client.infer("double", { X: tensor(Int32Array.of(x)) }));
    return { Y: (await Promise.all(calls)).map(({ outputs }) => outputs["Y"]!.data[0]) };
  },
  async callInto({ inputs }, { client }) {
    const into = new Int32Array(inputs.X.data.length);
    await client.infer("double", inputs, { outputs: { Y: { into } } });
    return { Y: into };
  },
  async callStream(request, { client }) {
    const values: unknown[] = [];
    for await (const { outputs } of client.inferStream(target(request), request.inputs)) {
      if (values.push(outputs["Y"]!.data[0]) === request.parameters["limit"]) break;
    }
    return { Y: values };
  },
  async abandon({ inputs }, { client, log }) {
    void client.infer("hold", inputs);
    void client
      .infer("hold", inputs)
      .then(({ id }) => log(id))
      .finally(() => undefined);
    client.infer("hold", inputs).catch((thrown: unknown) => log("abandoned:", messageOf(thrown)));
    await client.infer("double", inputs);
    return { Y: [] };
  },
  async control(_, { client }) {
    await client.unloadModel("spare");
    const whileUnloaded = await client.isModelReady("spare");
    await client.loadModel("spare");
    return { Y: [Number(whileUnloaded), Number(await client.isModelReady("spare"))] };
  },

  exit: () => process.exit(3),
  crash: () =>
    new Promise(() =>
      setImmediate(() => {
        throw new TypeError("from a timer");
      }),
    ),
  async stray() {
    void Promise.reject(new Error("nobody waits"));
    await nextTurn();
    return { Y: [1] };
  },
  spin(_, { log }) {
    log("spinning");
    for (;;);
  },
  hoard() {
    for (const hoard: object[] = []; ;) hoard.push(Array.from({ length: 10_000 }, Math.random));
  },
  garble: () => new Promise(() => writeSync(3, Buffer.alloc(16, 0xff))),
};

/** Does what the request's `act` parameter names. */
export default defineModel({
  inputs: { X: { datatype: "INT32", dims: [-1] } },
  outputs: { Y: { datatype: "INT32", dims: [-1] } },
  async initialize({ client, log }) {
    log("initialize:", await client.isServerLive().catch(messageOf));
  },
  execute: (request, context) =>
    acts[String(request.parameters["act"] ?? "echo")]!(request, context as ExecutionContext) as never,
  isReady: () => ready as boolean,
  async finalize({ client, log }) {
    log("finalize:", await client.isServerLive().catch(messageOf));
    throw new Error("finalize failed");
  },
});
