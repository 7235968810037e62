import { createServer, type Http2Server } from "node:http2";
import { BinaryReader, BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { ModelConfigResponse, ModelInferResponse, ModelMetadataResponse } from "@x/protocol/messages";
import { metadataOf, replyOf } from "./model.js";

const PREFIX_BYTES = 5;
const WINDOW_BYTES = 64 * 1024 * 1024;
const [RAW_INPUT_FIELD, RAW_OUTPUT_FIELD] = [7, 6];

/** Node's HTTP/2 server with no model: it drops each request's tensor, and sends one of the same size. */
export function bareGrpcServer(): Http2Server {
  const settings = { initialWindowSize: WINDOW_BYTES, maxFrameSize: 4 * 1024 * 1024 };
  return createServer({ settings, maxSessionMemory: 4096 })
    .on("session", (session) => session.setLocalWindowSize(WINDOW_BYTES))
    .on("stream", (stream, headers) => {
      // Everything but the tensor is in the first kilobyte.
      let head = Buffer.alloc(0);
      stream.on(
        "data",
        (chunk: Buffer) => head.length < 1024 && (head = Buffer.concat([head, chunk.subarray(0, 1024)])),
      );
      // The load generator is ended in the middle of its calls.
      stream.on("error", () => {});
      stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
      stream.on("end", () => {
        if (stream.destroyed || stream.closed) return;
        const parts = replyTo(headers[":path"]!.split("/").at(-1)!, head.subarray(PREFIX_BYTES));
        const prefix = Buffer.alloc(PREFIX_BYTES);
        prefix.writeUInt32BE(
          parts.reduce((size, part) => size + part.length, 0),
          1,
        );
        stream.respond({ ":status": 200, "content-type": "application/grpc" }, { waitForTrailers: true });
        for (const part of [prefix, ...parts]) stream.write(part);
        stream.end();
      });
    });
}

function replyTo(method: string, head: Buffer): Uint8Array[] {
  if (method === "ModelMetadata")
    return [ModelMetadataResponse.encode(ModelMetadataResponse.fromPartial(metadataOf(-1n))).finish()];
  if (method === "ModelConfig")
    return [ModelConfigResponse.encode(ModelConfigResponse.fromPartial({ config: { name: "identity" } })).finish()];
  if (method !== "ModelInfer") return [];
  const reader = new BinaryReader(head);
  while (reader.tag()[0] !== RAW_INPUT_FIELD) reader.skip(WireType.LengthDelimited);
  const tensor = replyOf(reader.uint32());
  const outputs = [{ name: "OUTPUT0", datatype: "FP32", shape: [BigInt(tensor.length / 4)] }];
  const writer = ModelInferResponse.encode(
    ModelInferResponse.fromPartial({ modelName: "identity", outputs }),
    new BinaryWriter(),
  );
  return [writer.tag(RAW_OUTPUT_FIELD, WireType.LengthDelimited).uint32(tensor.length).finish(), tensor];
}
