import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { beforeAll } from "vitest";
import { stageRepository } from "../../../conformance/repository.js";
import { networkSuites } from "../../../conformance/test/suite.js";
import { startNodeTriton } from "../../peers/node-backend.js";
import type { Peer } from "../../peers/peer.js";

let triton: Peer;

beforeAll(async () => {
  const repository = await mkdtemp(join(tmpdir(), "xinfer-twins-"));
  await stageRepository(repository, "node");
  triton = await startNodeTriton({ repository });
  return async () => {
    await triton.close();
    await rm(repository, { recursive: true });
  };
});

networkSuites("triton", () => triton);
