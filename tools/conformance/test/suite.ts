import { afterAll, describe } from "vitest";
import type { InferenceClient } from "@x/client";
import type { Addresses } from "../../interop/peers/peer.js";
import { administrationCases } from "./cases/administration.js";
import { cancellationCases } from "./cases/cancellation.js";
import { connectionCases } from "./cases/connections.js";
import { discoveryCases } from "./cases/discovery.js";
import { inferenceCases } from "./cases/inference.js";
import { queueingCases } from "./cases/queueing.js";
import { noStreamCases, refusalCases } from "./cases/refusals.js";
import { sequenceCases } from "./cases/sequences.js";
import { sharedStreamCases } from "./cases/shared-streams.js";
import { generateCases, streamCases } from "./cases/streams.js";
import { jsonCases, tensorCases } from "./cases/tensors.js";
import { addressOf, CHANNELS, connect, noticesEarlyLeaving, type Target } from "./target.js";

/** Declares every case that a target's transport can express. */
export function conformanceSuite(target: Target): void {
  const { transport } = target;
  const groups = {
    discovery: discoveryCases,
    tensors: tensorCases,
    inference: inferenceCases,
    refusals: refusalCases,
    sequences: sequenceCases,
    streams: transport === "http" ? noStreamCases : streamCases,
    generate: generateCases,
    queueing: queueingCases,
    administration: administrationCases,
    ...(noticesEarlyLeaving(target) && { cancellation: cancellationCases }),
    ...(transport === "http" && { "JSON tensors": jsonCases }),
    ...(transport === "grpc" && { "shared streams": sharedStreamCases }),
    ...(transport !== "in-memory" && { connections: connectionCases }),
  };
  describe.each(Object.entries(groups))("%s", (_, cases) => {
    cases(target);
  });
}

/** A target on a network transport. Its client is made on first use, and closed after the enclosing tests. */
export function networkTarget(
  server: Target["server"],
  transport: "grpc" | "http",
  addresses: () => Addresses,
  options?: Parameters<typeof connect>[2],
): Target {
  let client: InferenceClient | undefined;
  const address = (): string => addressOf(addresses(), transport);
  afterAll(() => client?.close());
  return {
    server,
    transport,
    channel: options?.channel,
    address,
    client: () => (client ??= connect({ transport }, address(), options)),
  };
}

/** Declares the suite on HTTP and on both gRPC channels, and its unary inference again over reused streams. */
export function networkSuites(server: Target["server"], addresses: () => Addresses): void {
  describe("http", () => {
    conformanceSuite(networkTarget(server, "http", addresses));
  });
  describe("http on fetch", () => {
    const target = networkTarget(server, "http", addresses, { fetch });
    for (const cases of [discoveryCases, tensorCases, inferenceCases, sequenceCases, generateCases]) cases(target);
  });
  describe.each(CHANNELS)("grpc on %s", (channel) => {
    conformanceSuite(networkTarget(server, "grpc", addresses, { channel }));
    describe("with reuseStreams", () => {
      const target = networkTarget(server, "grpc", addresses, { channel, reuseStreams: true });
      for (const cases of [tensorCases, inferenceCases, sequenceCases]) cases(target);
    });
  });
}
