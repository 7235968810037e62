import { GrpcClient } from "@x/grpc";
import { HttpClient } from "@x/http";
import { tensor } from "@x/protocol";
import { beforeAll, describe, expect, test } from "vitest";
import { cancellationCases } from "../conformance/test/cases/cancellation.js";
import { discoveryCases } from "../conformance/test/cases/discovery.js";
import { inferenceCases } from "../conformance/test/cases/inference.js";
import { sharedStreamCases } from "../conformance/test/cases/shared-streams.js";
import { generateCases, streamCases } from "../conformance/test/cases/streams.js";
import { tensorCases } from "../conformance/test/cases/tensors.js";
import { expectFailure, FOREVER_MS, Journal, pair, rows } from "../conformance/test/helpers.js";
import { serveConformanceModels } from "../conformance/test/serve.js";
import { networkTarget } from "../conformance/test/suite.js";
import { addressOf, CHANNELS, connect } from "../conformance/test/target.js";
import { freePorts } from "../ports.js";
import { nginxPrefix, startNginx } from "./peers/nginx.js";
import type { Peer } from "./peers/peer.js";

let nginx: Peer;

beforeAll(async () => {
  const server = await serveConformanceModels();
  nginx = await startNginx(server);
  return () => nginx.close().finally(() => server.close());
});

describe.each([
  ["http", "http", undefined],
  ["grpc on grpc-js", "grpc", { channel: "grpc-js" }],
  ["grpc on http2", "grpc", { channel: "http2" }],
] as const)("%s through nginx", (_, transport, options) => {
  const target = networkTarget("xinfer", transport, () => nginx, options);
  for (const cases of [discoveryCases, tensorCases, inferenceCases, generateCases, cancellationCases]) cases(target);
  if (transport === "grpc") for (const cases of [streamCases, sharedStreamCases]) cases(target);

  test("with no server behind it, the error names the proxy's status", async () => {
    const nowhere = `127.0.0.1:${(await freePorts(1))[0]}`;
    await using alone = await startNginx({ httpAddress: nowhere, grpcAddress: nowhere });
    await using client = connect(target, addressOf(alone, transport));
    await expectFailure(client.infer("simple", pair), "UNAVAILABLE", "502");
  });
});

// By default nginx takes 128 calls at once on a connection, and retires the connection after 1,000.
describe.each(CHANNELS)("300 calls at once on %s through nginx", (channel) => {
  test.each([
    ["small calls", 1500, 4, false],
    ["calls larger than nginx's window", 1300, 17_000, false],
    ["reused streams", 1500, 4, true],
  ])("none of the %s is lost, with retries off", async (_, count, elements, reuseStreams) => {
    await using client = new GrpcClient(nginx.grpcAddress, { channel, reuseStreams, retry: false });
    const wrong: string[] = [];
    let next = 0;
    const lane = async (): Promise<void> => {
      while (next < count) {
        const value = next++;
        const call = client.infer("identity", { INPUT0: tensor(new Float32Array(elements).fill(value)) });
        const got = await call.then(({ outputs }) => outputs.OUTPUT0?.data.at(-1), String);
        if (got !== value) wrong.push(String(got));
      }
    };
    await Promise.all(Array.from({ length: 300 }, lane));
    expect([...new Set(wrong)]).toEqual([]);
  });
});

test("calls work under a path prefix, and events pass at once where the proxy buffers", async () => {
  const journal = new Journal();
  await using client = new HttpClient(`http://${nginx.httpAddress}${nginxPrefix}/`);
  expect((await client.infer("simple", pair)).outputs.OUTPUT0).toEqual(rows(7));
  for await (const _ of client.generateStream("repeat", { IN: [1, 2], DELAY_MS: FOREVER_MS, ...journal.parameters }))
    break;
  await journal.expectEvent("cancelled");
});
