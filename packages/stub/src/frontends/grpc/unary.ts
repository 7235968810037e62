import type { RequestOf } from "@x/protocol";
import { checkLimit, clockMs, invalidArgument, toInferenceError } from "@x/protocol/internal";
import {
  type AdminOperation,
  checkAdminRequest,
  decodeInferRequest,
  type EncodedMessage,
  encodeInferResponse,
  loadAdminCodecs,
} from "@x/protocol/grpc";
import type { FrontEndOptions, ServerService } from "../../contracts/service.js";
import type { Handler, ServerRpc } from "./rpc.js";

/** Turns one request message into its reply. What it adds to `spent` is freed once that is sent. */
export type UnaryMethod = (bytes: Uint8Array, rpc: ServerRpc, spent: ArrayBufferLike[]) => Promise<EncodedMessage>;

/** Runs a method with one request and one reply. */
export function unaryHandler(rpc: ServerRpc, method: UnaryMethod): Handler {
  const answer = async (bytes: Uint8Array): Promise<void> => {
    try {
      const spent: ArrayBufferLike[] = [];
      rpc.handOver();
      const reply = await method(bytes, rpc, spent);
      checkLimit(rpc.limits, "maxMessageBytes", reply.length, "the server's reply is");
      rpc.send(reply, spent);
      rpc.finish();
    } catch (error) {
      rpc.fail(toInferenceError(error));
    }
  };
  let request: Uint8Array | undefined;
  return {
    mayIdle: false,
    onMessage(bytes) {
      if (request) return rpc.fail(invalidArgument("this method takes one request message, but got more"));
      request = bytes;
      rpc.read();
    },
    onHalfClose(error) {
      if (request && !error) void answer(request);
      else rpc.fail(error ?? invalidArgument("this method takes one request message, but got none"));
      request = undefined;
    },
  };
}

/** `ModelInfer`. */
export function inferMethod(service: ServerService, { limits, tracer }: FrontEndOptions): UnaryMethod {
  return async (bytes, rpc, spent) => {
    const decodeStart = tracer ? clockMs() : 0;
    const { request } = decodeInferRequest(bytes, { limits, consume: true });
    const span = rpc.startSpan("infer", request.model);
    span?.record("decode", decodeStart, clockMs());
    try {
      const response = await service.unary("infer", request, rpc.call(span, spent));
      const encodeStart = span ? clockMs() : 0;
      const reply = encodeInferResponse(response);
      span?.record("encode", encodeStart, clockMs(), { bytes: reply.length });
      span?.end({ code: "OK" });
      return reply;
    } catch (error) {
      span?.end({ code: toInferenceError(error).code });
      throw error;
    }
  };
}

/** Any other method of the inference service. */
export function adminMethod<Name extends AdminOperation>(service: ServerService, operation: Name): UnaryMethod {
  return async (bytes, rpc) => {
    const codecs = (await loadAdminCodecs()).ADMIN_CODECS[operation];
    checkAdminRequest(operation, bytes, rpc.limits);
    const request: RequestOf<Name> = codecs.request.decode(bytes);
    return codecs.response.encode(await service.unary(operation, request, rpc.call()));
  };
}

/** `grpc.health.v1.Health/Check`. Like Triton's, it reports readiness whichever service is named. */
export function healthMethod(service: ServerService): UnaryMethod {
  return async (_, rpc) => {
    const ready = await service.unary("serverReady", {}, rpc.call()).catch(() => false);
    return (await loadAdminCodecs()).HEALTH_REPLY.encode(ready);
  };
}
