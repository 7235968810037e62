import type { ModelReference } from "@x/protocol";
import { clockMs } from "@x/protocol/internal";
import {
  chooseEncoding,
  compressBody,
  decodeRawRequest,
  encodeInferResponse,
  GatheringDecoder,
  type HttpInferRequest,
  inferRequestDecoder,
  JSON_SIZE_HEADER,
  readJsonSize,
} from "@x/protocol/http";
import type { ServerService } from "../../contracts/service.js";
import type { Exchange } from "./exchange.js";

/** Serves `/infer`. */
export async function serveInfer(service: ServerService, target: ModelReference, exchange: Exchange): Promise<void> {
  const { span, limits } = exchange;
  const decodeStart = span ? clockMs() : 0;
  const jsonByteSize = readJsonSize(exchange.header(JSON_SIZE_HEADER));
  const isRaw = jsonByteSize === 0 || (jsonByteSize === undefined && exchange.header("content-length") === "0");
  const { request, binaryOutputs } = await (isRaw
    ? readRawRequest(service, target, exchange)
    : exchange.read((byteSize) => inferRequestDecoder(target, { jsonByteSize, byteSize }, limits)));
  span?.record("decode", decodeStart, clockMs());

  const spent: ArrayBufferLike[] = [];
  const response = await service.unary("infer", request, exchange.call(spent));
  exchange.releaseWhenSent(spent);

  const encodeStart = span ? clockMs() : 0;
  const body = encodeInferResponse(response, binaryOutputs);
  const encoding = chooseEncoding(exchange.header("accept-encoding"));
  if (encoding)
    exchange.reply(200, await compressBody(body, encoding, exchange.cancellation), ["content-encoding", encoding]);
  else exchange.reply(200, body);
  span?.record("encode", encodeStart, clockMs(), { bytes: body.byteSize });
}

async function readRawRequest(
  service: ServerService,
  target: ModelReference,
  exchange: Exchange,
): Promise<HttpInferRequest> {
  const { limits } = exchange;
  const config = await service.unary("modelConfig", target, exchange.call());
  return await exchange.read(
    (byteSize) =>
      new GatheringDecoder(byteSize, limits, "maxMessageBytes", (bytes) =>
        decodeRawRequest(target, config, bytes, limits),
      ),
  );
}
