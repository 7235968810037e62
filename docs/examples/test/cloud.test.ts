import { readFileSync } from "node:fs";
import { createServer, type IncomingMessage } from "node:http";
import { buffer } from "node:stream/consumers";
import { defineModel, serve, tensor } from "@x/stub";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { listen } from "../../../tools/ports.js";
import { sageMakerClient } from "../cloud/sagemaker.js";
import { vertexAiClient } from "../cloud/vertex-ai.js";

const SIZE_HEADER = "inference-header-content-length";
const X = tensor(Float32Array.from({ length: 50_000 }, (_, index) => index));
const VECTOR = { datatype: "FP32", dims: [-1] } as const;
const echo = defineModel({ inputs: { X: VECTOR }, outputs: { Y: VECTOR }, execute: ({ inputs }) => ({ Y: inputs.X }) });
let server: Awaited<ReturnType<typeof serve>>;

beforeAll(async () => {
  server = await serve({ models: { echo, other: echo } });
  return () => server.close();
});

/**
 * What Triton's SageMaker and Vertex AI front ends share. They take the JSON's size from the content type alone.
 * SageMaker's also gives it there, where Vertex AI's uses the usual header. Our server does the rest.
 */
async function asTriton(request: IncomingMessage, route: string, method: string, vendor: string): Promise<Response> {
  const binaryType = `application/vnd.${vendor}-triton.binary+json;json-header-size=`;
  const type = request.headers["content-type"] ?? "";
  const headers = new Headers({ "accept-encoding": "identity" });
  if (type.startsWith(binaryType)) headers.set(SIZE_HEADER, type.slice(binaryType.length));
  const body = method === "POST" ? await buffer(request) : null;
  const reply = await fetch(`http://${server.httpAddress}/${route}`, { method, headers, body });
  if (vendor === "vertex-ai") return reply;
  const size = reply.headers.get(SIZE_HEADER);
  const contentType = size ? binaryType + size : "application/json";
  return new Response(reply.body, { status: reply.status, headers: { "content-type": contentType } });
}

/** A cloud's front door: it has one path, takes only POST, and wants credentials. */
async function endpoint(path: string, answer: (request: IncomingMessage) => Promise<Response>): Promise<string> {
  const route = (request: IncomingMessage): Promise<Response> | Response => {
    if (request.headers.authorization !== "Bearer good") return new Response("{}", { status: 403 });
    return request.url === path && request.method === "POST" ? answer(request) : new Response(null, { status: 400 });
  };
  const door = createServer((request, response) => {
    void Promise.resolve(route(request)).then(async (reply) => {
      response.writeHead(reply.status, [...reply.headers].flat()).end(new Uint8Array(await reply.arrayBuffer()));
    });
  });
  onTestFinished(() => door.close().closeAllConnections());
  return `http://${await listen(door)}`;
}

describe("SageMaker", () => {
  async function connect(token = "good") {
    const origin = await endpoint("/endpoints/e/invocations", async (request) => {
      const reply = await asTriton(request, "v2/models/echo/infer", "POST", "sagemaker");
      if (reply.ok) return reply;
      const wrapped = {
        Message: "Received an error",
        OriginalMessage: await reply.text(),
        OriginalStatusCode: reply.status,
      };
      return Response.json(wrapped, { status: 424 });
    });
    return sageMakerClient(`${origin}/endpoints/e`, (url, init) =>
      fetch(url, { ...init, headers: { ...init.headers, authorization: `Bearer ${token}` } }),
    );
  }

  test("carries binary tensors both ways", async () => {
    await using client = await connect();
    expect((await client.infer("echo", { X })).outputs).toEqual({ Y: X });
  });

  test("gives Triton's own error, and says what the endpoint lacks", async () => {
    await using client = await connect();
    await expect(client.infer("echo", { Z: X })).rejects.toThrow(/^INVALID_ARGUMENT: .*'Z'/);
    await expect(client.model("echo")).rejects.toThrow(/^UNIMPLEMENTED: .*only infer/);
    await using stranger = await connect("bad");
    await expect(stranger.infer("echo", { X })).rejects.toThrow(/^PERMISSION_DENIED/);
  });
});

describe("Vertex AI", () => {
  const PATH = "/v1/projects/p/locations/l/endpoints/1";
  const READS = /^v2(\/health\/\w+|\/models\/[^/]+(\/versions\/\d+)?(\/(ready|config|stats))?)?$/;

  async function connect() {
    const origin = await endpoint(`${PATH}:rawPredict`, async (request) => {
      const route = String(request.headers["x-vertex-ai-triton-redirect"] ?? "v2/models/echo/infer");
      const method = READS.test(route) ? "GET" : /\/(infer|index)$/.test(route) ? "POST" : undefined;
      return method ? await asTriton(request, route, method, "vertex-ai") : new Response(null, { status: 400 });
    });
    return vertexAiClient(origin + PATH, () => Promise.resolve("good"));
  }

  test("carries binary tensors to a model that is not the default, through a handle", async () => {
    await using client = await connect();
    expect(await (await client.model("other")).infer({ X })).toMatchObject({ model: "other", outputs: { Y: X } });
  });

  test("reaches health and the index, and gives Triton's own error", async () => {
    await using client = await connect();
    expect([await client.isServerReady(), (await client.getModelRepositoryIndex()).length]).toEqual([true, 2]);
    await expect(client.infer("absent", { X })).rejects.toThrow(/^NOT_FOUND: Request for unknown model/);
  });
});

test.each(["sagemaker.ts", "vertex-ai.ts"])("the manual prints %s as it is tested", (name) => {
  const read = (path: string): string => readFileSync(new URL(path, import.meta.url), "utf8");
  expect(read("../../cloud-endpoints.md")).toContain(read(`../cloud/${name}`));
});
