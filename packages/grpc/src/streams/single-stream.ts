import { type CallContext, InferenceError, type InferRequest, type InferResponse } from "@x/protocol";
import { toInferenceError } from "@x/protocol/internal";
import { decodeStreamReply, encodeInferRequest, ERROR_CODES_HEADER, STREAM_INFER_PATH } from "@x/protocol/grpc";
import type { ChannelSet } from "../calls/connection.js";
import { Rpc, type RpcContext } from "../calls/rpc.js";
import { Responses } from "./responses.js";

/** Decoded responses that may wait for the reader. Behind them, HTTP/2's window holds the server back. */
const READ_AHEAD_BYTES = 64 * 1024;

/**
 * The context of a stream whose errors come as messages. `triton_grpc_error` would give exact codes on Triton, but
 * Triton 2.51 crashes after a few failures on streams that have it.
 */
export function withErrorCodes(context: RpcContext): RpcContext {
  return { ...context, headers: { ...context.headers, [ERROR_CODES_HEADER]: "true" } };
}

/** Runs one request on a call of its own, so that it can be slowed down and cancelled alone. */
export function singleStream(
  connection: ChannelSet,
  request: InferRequest,
  context: CallContext,
): AsyncIterable<InferResponse> {
  let rpc: Rpc;
  const leave = (): void => rpc.cancel(new InferenceError("CANCELLED", "the reader left the stream"));
  const responses = new Responses(request, connection.sequences, { capacity: READ_AHEAD_BYTES, onAbandon: leave });
  const read = (): void => rpc.read();
  try {
    context.cancellation.throwIfCancelled();
    const frame = connection.frame(encodeInferRequest(request, true));
    const channel = connection.channelFor(context.compression, request);
    rpc = new Rpc(connection, channel, STREAM_INFER_PATH, withErrorCodes(context), {
      onMessage(bytes) {
        const room = responses.accept(decodeStreamReply(bytes, connection.decoding), bytes.length);
        if (responses.channel.ended && !responses.over) leave();
        else if (room) void room.then(read);
        else read();
      },
      onEnd(error, isStopping) {
        stopListening();
        responses.callEnded(error, isStopping);
      },
    });
    const stopListening = context.cancellation.onCancel((reason) => {
      responses.channel.abort(reason);
      rpc.cancel(reason);
    });
    rpc.send(frame);
    rpc.halfClose();
  } catch (error) {
    responses.fail(toInferenceError(error));
  }
  return responses.channel;
}
