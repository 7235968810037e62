import type { CallContext, InferRequest } from "@x/protocol";
import { type EncodedMessage, malformedReply } from "@x/protocol/grpc";
import type { ChannelSet } from "./connection.js";
import { Rpc } from "./rpc.js";

/** Sends one message, and gives the one that comes back. `request` is given if the message is an inference. */
export function unaryCall(
  connection: ChannelSet,
  path: string,
  message: EncodedMessage,
  context: CallContext,
  request?: InferRequest,
): Promise<Uint8Array> {
  return new Promise((resolve, reject) => {
    context.cancellation.throwIfCancelled();
    const frame = connection.frame(message);
    let reply: Uint8Array | undefined;
    const rpc: Rpc = new Rpc(connection, connection.channelFor(context.compression, request), path, context, {
      onMessage(bytes) {
        if (reply) throw malformedReply("it has more than one message");
        reply = bytes;
        rpc.read();
      },
      onEnd(error) {
        stopListening();
        if (error) reject(error);
        else if (reply) resolve(reply);
        else reject(malformedReply("it ended without a whole message"));
      },
    });
    const stopListening = context.cancellation.onCancel((reason) => rpc.cancel(reason));
    rpc.send(frame);
    rpc.halfClose();
  });
}
