import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerHttp2Session, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { type InferenceError, type InferRequest, type InferResponse, type Tensors, tensor } from "@x/protocol";
import { type Deferred, deferred } from "@x/protocol/internal";
import {
  decodeInferRequest,
  type EncodedMessage,
  encodeStreamReply,
  loadAdminCodecs,
  type StreamReplyOptions,
} from "@x/protocol/grpc";
import { createModelConfig } from "@x/protocol/config";
import { defineModel, serve, type ServeOptions } from "@x/stub";
import { describe, onTestFinished } from "vitest";
import { GrpcClient, type GrpcClientOptions } from "../src/index.js";

const INTEGERS = { datatype: "INT32", dims: [-1] } as const;

export const ints = (...values: number[]) => ({ IN: tensor(Int32Array.from(values)) });
export const first = ({ outputs }: InferResponse) => outputs["OUT"]!.data[0];

/** What a loop over a stream sees: each response's first element, and then the error if there is one. */
export async function outcome(responses: AsyncIterable<InferResponse>): Promise<unknown[]> {
  const seen: unknown[] = [];
  try {
    for await (const response of responses) seen.push(first(response));
  } catch (error) {
    seen.push(error);
  }
  return seen;
}

export const failure = (call: Promise<unknown>) =>
  call.then(
    () => Promise.reject(new Error("the call succeeded")),
    (error: InferenceError) => error,
  );

export function connect(address: string | string[], options?: GrpcClientOptions): GrpcClient {
  const client = new GrpcClient(address, options);
  onTestFinished(() => client.close({ timeoutMs: 0 }));
  return client;
}

/** Declares the same tests for each channel. `connect` makes a client on it. */
export function onEachChannel(declare: (connectOn: typeof connect, channel: "grpc-js" | "http2") => void): void {
  describe.each(["grpc-js", "http2"] as const)("on %s", (channel) => {
    declare((address, options) => connect(address, { channel, ...options }), channel);
  });
}

/** A real server, and what its models have seen. */
export async function startServer(options: ServeOptions = {}) {
  const events = new Map<string, Deferred<void>>();
  const event = (name: string) => events.get(name) ?? events.set(name, deferred()).get(name)!;
  const sent = { count: 0 };
  const tensors = { inputs: { IN: INTEGERS }, outputs: { OUT: INTEGERS } };
  const models = {
    echo: defineModel({ ...tensors, execute: ({ inputs }) => ({ OUT: inputs.IN }) }),
    /** Waits for the event "release", or to be cancelled. */
    gated: defineModel({
      ...tensors,
      concurrency: 16,
      async execute({ inputs }, { signal }) {
        signal.addEventListener("abort", () => event(`aborted ${inputs.IN.data[0]}`).resolve());
        event(`started ${inputs.IN.data[0]}`).resolve();
        await Promise.race([event("release").promise, once(signal, "abort")]);
        return { OUT: inputs.IN };
      },
    }),
    /** Sends each element. At -1 it throws, and at -2 it waits to be cancelled. */
    repeat: defineModel({
      ...tensors,
      decoupled: true,
      async *execute({ inputs }, { signal }) {
        signal.addEventListener("abort", () => event("aborted").resolve());
        for (const value of inputs.IN.data) {
          if (value === -1) throw new Error("cannot repeat -1");
          if (value === -2) await event("aborted").promise;
          yield { OUT: tensor(Int32Array.of(value)) };
        }
      },
    }),
    /** Sends IN[0] responses of 256 KiB. */
    flood: defineModel({
      ...tensors,
      decoupled: true,
      concurrency: 4,
      async *execute({ inputs }) {
        for (let index = 0; index < inputs.IN.data[0]!; index++, sent.count++)
          yield { OUT: tensor(new Int32Array(65_536).fill(index)) };
        event("flooded").resolve();
      },
    }),
  };
  const server = await serve({ models, allowHttp: false, allowMetrics: false, exitTimeoutMs: 0, ...options });
  onTestFinished(() => server.close());
  return { server, address: server.grpcAddress, event, sent };
}

/** A message with gRPC's five-byte prefix. */
export function frame(message: EncodedMessage | Uint8Array): Buffer {
  const bytes = message instanceof Uint8Array ? message : message.toBuffer();
  const prefix = Buffer.alloc(5);
  prefix.writeUInt32BE(bytes.length, 1);
  return Buffer.concat([prefix, bytes]);
}

/** Calls `onMessage` for each gRPC message in a stream of bytes. */
export function readFrames(stream: NodeJS.ReadableStream, onMessage: (bytes: Buffer) => void): void {
  let pending = Buffer.alloc(0);
  stream.on("data", (chunk: Buffer) => {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 5 && pending.length >= 5 + pending.readUInt32BE(1)) {
      const message = pending.subarray(5, 5 + pending.readUInt32BE(1));
      pending = pending.subarray(5 + message.length);
      onMessage(message);
    }
  });
}

/** One call to a scripted server. */
export class ScriptedCall {
  readonly stream: ServerHttp2Stream;
  readonly headers: IncomingHttpHeaders;
  readonly method: string;

  constructor(stream: ServerHttp2Stream, headers: IncomingHttpHeaders) {
    this.stream = stream;
    this.headers = headers;
    this.method = headers[":path"]!.split("/").at(-1)!;
  }

  write(bytes: Uint8Array): this {
    if (!this.stream.headersSent)
      this.stream.respond({ "content-type": "application/grpc" }, { waitForTrailers: true });
    this.stream.write(bytes);
    return this;
  }

  end(code = 0, details = ""): void {
    this.write(new Uint8Array())
      .stream.once("wantTrailers", () => this.stream.sendTrailers({ "grpc-status": code, "grpc-message": details }))
      .end();
  }

  /** Echoes a request in Triton's stream wrapper. */
  reply(request: InferRequest, options: StreamReplyOptions): this {
    return this.write(frame(encodeStreamReply(echoOf(request), options)));
  }

  async answerConfig(decoupled = false): Promise<void> {
    const config = createModelConfig({ modelTransactionPolicy: { decoupled } });
    this.write(frame((await loadAdminCodecs()).ADMIN_CODECS.modelConfig.response.encode(config))).end();
  }
}

export const requestIn = (bytes: Uint8Array) => decodeInferRequest(bytes).request;

export function echoOf({ model, id, inputs }: InferRequest): InferResponse {
  return { model, version: "1", id, parameters: {}, outputs: { OUT: inputs["IN"] } as Tensors };
}

/** A bare HTTP/2 server that does what `script` says with each request message. */
export async function scripted(script: (call: ScriptedCall, message: Buffer) => unknown, port = 0) {
  const calls: ScriptedCall[] = [];
  const sessions: ServerHttp2Session[] = [];
  const server = createServer().on("session", (session) => sessions.push(session));
  server.on("stream", (stream, headers) => {
    const call = new ScriptedCall(
      stream.on("error", () => undefined),
      headers,
    );
    // On some Node releases the client checks its connection after a cancellation.
    if (call.method === "ServerLive") return void stream.resume();
    calls.push(call);
    readFrames(stream, (message) => void script(call, message));
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  const close = () => {
    for (const session of sessions) session.destroy();
    return new Promise<void>((resolve) => server.close(() => resolve()));
  };
  onTestFinished(close);
  const bound = (server.address() as AddressInfo).port;
  return {
    address: `127.0.0.1:${bound}`,
    port: bound,
    calls,
    sessions,
    close,
    methods: () => calls.map(({ method }) => method),
  };
}
