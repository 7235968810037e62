// The entry point of a model process.
import { closeSync } from "node:fs";
import { Socket, type SocketConstructorOpts } from "node:net";
import { Mapping } from "@x/shm/mapping";
import { ignore } from "../model/failures.js";
import { POOL_DESCRIPTOR, SOCKET_DESCRIPTOR } from "../channel/launch.js";
import { TensorPool } from "../channel/tensor-pool.js";
import { exitWithHost } from "./orphan-guard.js";
import { ModelSession } from "./session.js";

const [hostId, memory] = process.argv.slice(2);
const buffer = Buffer.allocUnsafeSlow(256 * 1024);
const socket = new Socket({
  fd: SOCKET_DESCRIPTOR,
  onread: { buffer, callback: (length: number) => session.link.receive(buffer, length) },
} as SocketConstructorOpts);
const session: ModelSession = new ModelSession(socket, memory === "pool" ? openPool() : undefined);

socket.on("error", ignore).on("close", () => process.exit(0));
exitWithHost(Number(hostId));
// Ctrl-C and service managers signal the whole group. The host ends its model processes itself, once it has drained.
process.on("SIGINT", ignore).on("SIGTERM", ignore);
process.on("exit", () => session.link.flush());
process.on("unhandledRejection", (reason) => session.reportRejection(reason));
process.on("uncaughtException", (thrown) => {
  session.reportCrash(thrown);
  process.exit(1);
});
// A reader of the host's output that has gone away must not end the model.
process.stdout.on("error", ignore);

function openPool(): TensorPool {
  const mapping = Mapping.fromDescriptor(POOL_DESCRIPTOR);
  closeSync(POOL_DESCRIPTOR);
  return new TensorPool(mapping, "process");
}
