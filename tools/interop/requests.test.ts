// The same HTTP requests go to the real Triton and to our server. Where the answers differ, the case says so.
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import type { Peer } from "./peers/peer.js";
import { adder, int32, removeScratch, TWINS } from "./twins.js";

const MODELS = {
  // It never gives EXTRA.
  sparse: adder(1, { output: [int32("Y"), int32("EXTRA")] }),
  batching: adder(1, { maxBatchSize: 8, input: [int32("X", [1])], output: [int32("Y", [1])] }),
};
const REQUEST = { inputs: [{ name: "X", datatype: "INT32", shape: [1], data: [1] }] };

afterAll(removeScratch);

describe.each(TWINS)("$name", (twin) => {
  const isTriton = twin.name === "Triton";
  let server: Peer;

  beforeAll(async () => {
    server = await twin.start([`--model-repository=${twin.repository(MODELS)}`]);
    return () => server.close();
  });

  async function post(route: string, body: object): Promise<[number, unknown]> {
    const init = { method: "POST", headers: { connection: "close" }, body: JSON.stringify(body) };
    const response = await fetch(`http://${server.httpAddress}/v2/models/${route}`, init);
    return [response.status, await response.json()];
  }

  /** The status line for a request whose body is spaces and then its JSON, in this many chunks. */
  async function postInChunks(count: number): Promise<string | undefined> {
    const json = JSON.stringify(REQUEST);
    const head = "POST /v2/models/sparse/infer HTTP/1.1\r\nHost: a\r\nConnection: close\r\nTransfer-Encoding: chunked";
    const socket = connect(Number(server.httpAddress.split(":")[1]), "127.0.0.1");
    socket.write(`${head}\r\n\r\n${"1\r\n \r\n".repeat(count - 1)}${json.length.toString(16)}\r\n${json}\r\n0\r\n\r\n`);
    return (await text(socket)).split("\r\n")[0];
  }

  test("generate takes an input that is nested as the model's shape is", async () => {
    expect(await post("batching/generate", { X: [[4]] })).toMatchObject([200, { Y: 5 }]);
  });

  test("a body may have 65,536 chunks, and only Triton 2.51 takes more", async () => {
    expect(await postInChunks(65_536)).toBe("HTTP/1.1 200 OK");
    expect(await postInChunks(65_537)).toBe(isTriton ? "HTTP/1.1 200 OK" : "HTTP/1.1 400 Bad Request");
  });

  test("an output that was named and is left out goes unnoticed on Triton, and is an error on our server", async () => {
    expect(await post("sparse/infer", { ...REQUEST, outputs: [{ name: "Y" }, { name: "EXTRA" }] })).toMatchObject(
      isTriton ? [200, { outputs: [{ name: "Y" }] }] : [500, { error: expect.stringContaining("'EXTRA'") }],
    );
  });
});
