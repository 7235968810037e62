import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { type AddressInfo, createServer as createTcpServer, type Server, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { DEFAULT_LIMITS, type InferenceError, type Tensors } from "@x/protocol";
import {
  contentHeaders,
  type EncodedBody,
  encodeInferResponse,
  inferRequestDecoder,
  JSON_SIZE_HEADER,
  readJsonSize,
} from "@x/protocol/http";
import { onTestFinished } from "vitest";
import { HttpClient, type HttpClientOptions, tensor } from "../src/index.js";

export const WAIT = { timeout: 30_000 };
export const INPUTS = { X: tensor(Float32Array.of(1.5, -2)) };

/** The options that choose each sender. */
export const SENDERS: [string, HttpClientOptions][] = [
  ["undici", {}],
  ["fetch", { fetch }],
];

export type Handler = (request: IncomingMessage, response: ServerResponse) => unknown;

/** Puts a server on loopback until the test ends, and gives its address. */
export async function listen(server: Server): Promise<string> {
  const sockets = new Set<Socket>();
  server.on("connection", (socket) => sockets.add(socket.on("error", () => {})));
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen({ host: "127.0.0.1", port: 0, backlog: 1024 }), "listening");
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

export function httpServer(handler: Handler): Promise<string> {
  return listen(createServer({ keepAliveTimeout: 0 }, (request, response) => void handler(request, response)));
}

/** A server that acts on the first bytes of each connection. */
export function tcpServer(onRequest: (socket: Socket) => unknown): Promise<string> {
  return listen(createTcpServer({ noDelay: true }, (socket) => socket.once("data", () => void onRequest(socket))));
}

/** A client that asks for no metadata and never retries, so that each call is one request. */
export function connect(address: string, options: HttpClientOptions = {}): HttpClient {
  const client = new HttpClient(address, { binaryData: true, retry: false, ...options });
  onTestFinished(() => client.close({ timeoutMs: 1 }));
  return client;
}

export function replyBody(outputs: Tensors): EncodedBody {
  return encodeInferResponse({ model: "m", version: "1", id: "", parameters: {}, outputs }, true);
}

/** A whole reply as bytes on the wire. */
export function rawReply(outputs: Tensors): Buffer {
  const { chunks, byteSize, jsonByteSize } = replyBody(outputs);
  const head = `HTTP/1.1 200 OK\r\ncontent-length: ${byteSize}\r\n${JSON_SIZE_HEADER}: ${jsonByteSize}\r\n\r\n`;
  return Buffer.concat([Buffer.from(head), ...chunks]);
}

export function send(response: ServerResponse, body: EncodedBody): void {
  response.writeHead(200, [...contentHeaders(body), "content-length", String(body.byteSize)]);
  for (const chunk of body.chunks) response.write(chunk);
  response.end();
}

export function sendJson(response: ServerResponse, status: number, value: unknown): void {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
}

/** The reply of a model whose outputs are its inputs. */
export function echoed(request: IncomingMessage, bytes: Uint8Array): EncodedBody {
  const framing = {
    jsonByteSize: readJsonSize(request.headers[JSON_SIZE_HEADER] as string | undefined),
    byteSize: bytes.length,
  };
  const decoder = inferRequestDecoder({ model: "m", version: "" }, framing, DEFAULT_LIMITS);
  decoder.push(bytes);
  const decoded = decoder.end();
  const { id, inputs } = decoded.request;
  return encodeInferResponse({ model: "m", version: "1", id, parameters: {}, outputs: inputs }, decoded.binaryOutputs);
}

export async function echo(request: IncomingMessage, response: ServerResponse): Promise<void> {
  send(response, echoed(request, await buffer(request)));
}

/** The error that a call rejects with. */
export function failure(call: Promise<unknown>): Promise<InferenceError> {
  return call.then(
    () => Promise.reject(new Error("the call succeeded")),
    (error: InferenceError) => error,
  );
}

export function sameBytes(a: unknown, b: ArrayBufferView): boolean {
  const bytes = (view: ArrayBufferView) => Buffer.from(view.buffer, view.byteOffset, view.byteLength);
  return bytes(a as ArrayBufferView).equals(bytes(b));
}
