import { fromRoot } from "../../paths.js";
import { type Peer, startPeer } from "./peer.js";

/** Starts `xinfer openai` with these flags. Its `httpAddress` has OpenAI's API. */
export function startGateway(...flags: string[]): Promise<Peer> {
  return startPeer("gateway", ({ httpPort }) =>
    Promise.resolve({
      command: process.execPath,
      args: [fromRoot("packages/cli/bin/xinfer.js"), "openai", `--port=${httpPort}`, ...flags],
      readyPath: "/health/ready",
    }),
  );
}
