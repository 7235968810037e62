import { maxHeaderSize, STATUS_CODES } from "node:http";
import type { Duplex } from "node:stream";
import { InferenceError, type Limits } from "@x/protocol";
import { invalidArgument } from "@x/protocol/internal";
import { encodeError, ERROR_CODE_HEADER } from "@x/protocol/http";

/** Answers what never became a request: bytes that are not HTTP/1, or a sender that is too slow. */
export function answerClientError(
  fault: NodeJS.ErrnoException,
  socket: Duplex,
  limits: Limits,
  isReplying: boolean,
): void {
  if (socket.writable && !isReplying) {
    const [status, error] = explain(fault, limits);
    const body = encodeError(error);
    const head = [
      `HTTP/1.1 ${status} ${STATUS_CODES[status]}`,
      "connection: close",
      "content-type: application/json",
      `content-length: ${Buffer.byteLength(body)}`,
      `${ERROR_CODE_HEADER}: ${error.code}`,
    ];
    socket.write(`${head.join("\r\n")}\r\n\r\n${body}`);
  }
  socket.destroy();
}

function explain({ code, message }: NodeJS.ErrnoException, limits: Limits): [number, InferenceError] {
  if (code === "ERR_HTTP_REQUEST_TIMEOUT") {
    const details = `the request did not arrive within the limit of ${limits.receiveTimeoutMs} ms; raise limits.receiveTimeoutMs to allow it`;
    return [408, new InferenceError("DEADLINE_EXCEEDED", details)];
  }
  if (code === "HPE_HEADER_OVERFLOW") {
    const details = `the request's headers are over the limit of ${maxHeaderSize} bytes; raise Node's --max-http-header-size to allow them`;
    return [431, new InferenceError("RESOURCE_EXHAUSTED", details)];
  }
  if (code === "HPE_PAUSED_H2_UPGRADE") return [400, invalidArgument("this is the HTTP port; gRPC has another")];
  return [400, invalidArgument(`the request is not valid HTTP/1.1: ${message}`)];
}
