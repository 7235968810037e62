import { connect, type IncomingHttpHeaders, type OutgoingHttpHeaders } from "node:http2";
import { deferred, STATUS_NAMES } from "@x/protocol/internal";
import { onTestFinished } from "vitest";
import { readFrames } from "../../../../grpc/test/support.js";

/** A call made with bare HTTP/2, so that the test sees and sends exactly what is on the wire. */
export function call(address: string, path: string, headers: OutgoingHttpHeaders = {}) {
  const session = connect(`http://${address}`).on("error", () => undefined);
  onTestFinished(() => session.destroy());
  const stream = session.request({
    ":method": "POST",
    ":path": path,
    "content-type": "application/grpc",
    te: "trailers",
    ...headers,
  });
  const messages: Buffer[] = [];
  const status = deferred<IncomingHttpHeaders>();
  readFrames(stream, (message) => messages.push(message));
  stream.on("error", () => undefined).on("trailers", status.resolve);
  stream.on("response", (reply) => "grpc-status" in reply && status.resolve(reply));
  const ended = Promise.all([status.promise, new Promise((resolve) => stream.on("end", resolve))]);
  const result = ended.then(([trailers]) => ({
    code: STATUS_NAMES[Number(trailers["grpc-status"])],
    details: decodeURI(String(trailers["grpc-message"])),
    messages,
  }));
  return { session, stream, result };
}
