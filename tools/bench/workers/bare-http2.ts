// The floor for gRPC: the same messages on node:http2, each result in fresh memory, with no validation or deadline.
import { connect } from "node:http2";
import { ModelInferRequest } from "@x/protocol/messages";
import { answerCommands } from "../harness/commands.js";
import { fill, type Load, runLanes, valueAt } from "../harness/load.js";

const WINDOW_BYTES = 64 * 1024 * 1024;
const session = connect(`http://${process.argv[2]}`, {
  settings: { initialWindowSize: WINDOW_BYTES, maxFrameSize: 4 * 1024 * 1024 },
  maxSessionMemory: 4096,
}).on("connect", () => session.setLocalWindowSize(WINDOW_BYTES));
const headers = {
  ":method": "POST",
  ":path": "/inference.GRPCInferenceService/ModelInfer",
  "content-type": "application/grpc",
  te: "trailers",
};
let prepared: { model: string; request: Buffer } | undefined;

function encode({ model, elements }: Load): Buffer {
  const inputs = [{ name: "INPUT0", datatype: "FP32", shape: [BigInt(elements)] }];
  const rawInputContents = [new Uint8Array(fill(new Float32Array(elements)).buffer)];
  const message = ModelInferRequest.encode(
    ModelInferRequest.fromPartial({ modelName: model, inputs, rawInputContents }),
  ).finish();
  const request = Buffer.concat([Buffer.alloc(5), message]);
  request.writeUInt32BE(message.length, 1);
  return request;
}

function call(request: Buffer, elements: number): Promise<void> {
  return new Promise((resolve, reject) => {
    const reply = Buffer.allocUnsafe(4 * elements + 256);
    let size = 0;
    session
      .request(headers)
      .on("data", (chunk: Buffer) => (size += chunk.copy(reply, size)))
      .on("end", () =>
        reply.readFloatLE(size - 4) === valueAt(elements - 1) ? resolve() : reject(new Error("a reply is wrong")),
      )
      .end(request);
  });
}

function load(slice: Load): Promise<unknown> {
  if (prepared?.model !== slice.model) prepared = { model: slice.model, request: encode(slice) };
  const { request } = prepared;
  return runLanes(
    Array.from({ length: slice.concurrency }, () => () => call(request, slice.elements)),
    slice,
  );
}

await answerCommands({ load, release: () => void (prepared = undefined) });
session.destroy();
