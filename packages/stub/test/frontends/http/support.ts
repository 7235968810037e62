import { once } from "node:events";
import { type IncomingHttpHeaders, type IncomingMessage, request as httpRequest } from "node:http";
import { connect, type Socket } from "node:net";
import { buffer } from "node:stream/consumers";
import { InferenceError, type InferRequest, type InferResponse, type LimitOptions, type Tensors } from "@x/protocol";
import { resolveLimits } from "@x/protocol/internal";
import { createModelConfig } from "@x/protocol/config";
import { onTestFinished } from "vitest";
import type { ServerCall } from "@x/runtime/internal";
import type { FrontEnd, FrontEndOptions, ServerService } from "../../../src/contracts/service.js";
import { ServerBudget } from "../../../src/budget/server-budget.js";
import { startHttpFrontEnd } from "../../../src/frontends/http/index.js";

/** What the core behind the front end does. By default it has one model, which echoes its inputs. */
export interface Behaviour {
  infer?: (request: InferRequest, call: ServerCall) => Promise<InferResponse> | InferResponse;
  stream?: (request: InferRequest, call: ServerCall) => AsyncIterable<InferResponse>;
  admin?: (operation: string, request: unknown) => unknown;
}

export interface Reply {
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
  text: string;
}

export interface Started extends FrontEnd {
  readonly port: number;
  readonly logged: string[];
  readonly budget: ServerBudget;
  open(
    path: string,
    body?: string | Uint8Array,
    headers?: Record<string, string>,
    method?: string,
  ): Promise<IncomingMessage>;
  send(path: string, body?: string | Uint8Array, headers?: Record<string, string>, method?: string): Promise<Reply>;
  socket(): Promise<Socket>;
}

export const INFER = "/v2/models/m/infer";
export const STREAM = "/v2/models/m/generate_stream";
export const SIMPLE = JSON.stringify({ inputs: [{ name: "X", datatype: "INT32", shape: [2], data: [1, 2] }] });

export function respond(outputs: Tensors): InferResponse {
  return { model: "m", version: "1", id: "", parameters: {}, outputs };
}

export function rawPost(path: string, body: string, length = body.length): string {
  return `POST ${path} HTTP/1.1\r\nhost: x\r\ncontent-length: ${length}\r\n\r\n${body}`;
}

/** Everything that the server sends until it closes the connection. */
export function readToClose(socket: Socket): Promise<string> {
  const chunks: Buffer[] = [];
  socket.on("data", (chunk: Buffer) => chunks.push(chunk));
  return new Promise((resolve) => socket.once("close", () => resolve(Buffer.concat(chunks).toString())));
}

function fakeService({ infer = (request) => respond(request.inputs), stream, admin }: Behaviour): ServerService {
  const one = async function* (request: InferRequest, call: ServerCall) {
    yield await infer(request, call);
  };
  const unary = async (operation: string, request: InferRequest, call: ServerCall): Promise<unknown> => {
    if (request.model === "missing")
      throw new InferenceError("NOT_FOUND", "Request for unknown model: 'missing' is not found");
    if (operation === "infer") return await infer(request, call);
    if (admin) return admin(operation, request);
    if (operation === "modelConfig")
      return createModelConfig({ input: [{ name: "X", dataType: "TYPE_INT32", dims: [-1] }] });
    if (operation !== "modelMetadata") return true;
    return {
      name: "m",
      versions: ["1"],
      platform: "",
      inputs: [{ name: "text", datatype: "BYTES", shape: [1] }],
      outputs: [],
    };
  };
  const inferStream = stream ?? one;
  return {
    unary,
    inferStream,
    admit: (request, call) => ({ decoupled: true, responses: inferStream(request, call) }),
  } as ServerService;
}

/** A front end on loopback that ends with the test. */
export async function start(
  behaviour: Behaviour = {},
  options: Partial<Omit<FrontEndOptions, "limits">> & { limits?: LimitOptions } = {},
): Promise<Started> {
  const logged: string[] = [];
  const write = (message: string) => void logged.push(message);
  const log = { debug: write, info: write, warn: write, error: write };
  const budget = new ServerBudget(resolveLimits(options.limits));
  const frontEnd = await startHttpFrontEnd(fakeService(behaviour), {
    host: "127.0.0.1",
    port: 0,
    log,
    ...options,
    limits: resolveLimits(options.limits),
    budget,
  });
  onTestFinished(() => frontEnd.destroy());
  const port = Number(frontEnd.address.split(":")[1]);
  const open: Started["open"] = (path, body, headers = {}, method = body === undefined ? "GET" : "POST") =>
    new Promise((resolve, reject) => {
      httpRequest({ host: "127.0.0.1", port, path, method, headers }, resolve).on("error", reject).end(body);
    });
  return {
    ...frontEnd,
    port,
    logged,
    budget,
    open,
    async send(...args) {
      const response = await open(...args);
      const body = await buffer(response);
      return { status: response.statusCode!, headers: response.headers, body, text: body.toString() };
    },
    async socket() {
      const socket = connect(port, "127.0.0.1").on("error", () => {});
      onTestFinished(() => void socket.destroy());
      await once(socket, "connect");
      return socket;
    },
  };
}
