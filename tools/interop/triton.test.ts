import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { GrpcClient } from "@x/grpc";
import { beforeAll, expect, test } from "vitest";
import { selfSigned } from "../certificates.js";
import { addend, EVENTUALLY, expectFailure, pair, rows, scratchFolder } from "../conformance/test/helpers.js";
import { networkSuites } from "../conformance/test/suite.js";
import { addressOf, CHANNELS, connect } from "../conformance/test/target.js";
import type { Peer } from "./peers/peer.js";
import { startTriton } from "./peers/triton.js";

let triton: Peer;

beforeAll(async () => {
  triton = await startTriton();
  return () => triton.close();
});

networkSuites("triton", () => triton);

test("a step after the idle limit says that the sequence may have expired", async () => {
  await using own = await startTriton({ models: ["accumulate"] });
  await using admin = new GrpcClient(own.grpcAddress);
  const config = await admin.getModelConfig("accumulate");
  await admin.loadModel("accumulate", {
    config: { ...config, sequenceBatching: { maxSequenceIdleMicroseconds: 50_000 } },
  });
  for (const transport of ["http", "grpc"] as const) {
    await using client = connect({ transport }, addressOf(own, transport));
    const step = (start: boolean) => client.infer("accumulate", addend(1), { sequence: { id: transport, start } });
    await step(true);
    const lateStep = () => delay(200).then(() => step(false).then(() => "accepted", String));
    await expect.poll(lateStep, EVENTUALLY).toMatch(/INVALID_ARGUMENT.*may have expired/);
  }
});

test("gRPC with mutual TLS works, and not without the client's certificate", async () => {
  const { cert, key } = selfSigned();
  const folder = scratchFolder();
  const [certFile, keyFile] = [join(folder, "cert.pem"), join(folder, "key.pem")];
  await Promise.all([writeFile(certFile, cert), writeFile(keyFile, key)]);
  const files = [`--grpc-server-cert=${certFile}`, `--grpc-server-key=${keyFile}`, `--grpc-root-cert=${certFile}`];
  await using secured = await startTriton({ models: ["simple"], args: ["--grpc-use-ssl-mutual=true", ...files] });

  for (const channel of CHANNELS) {
    await using known = new GrpcClient(secured.grpcAddress, { channel, tls: { ca: cert, cert, key } });
    expect((await known.infer("simple", pair)).outputs.OUTPUT0).toEqual(rows(7));
    await using anonymous = new GrpcClient(secured.grpcAddress, { channel, tls: { ca: cert } });
    await expectFailure(anonymous.infer("simple", pair), "UNAVAILABLE");
  }
});
