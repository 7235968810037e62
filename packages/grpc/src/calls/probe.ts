import { METHOD_PATHS } from "@x/protocol/grpc";
import { PREFIX_BYTES } from "@x/protocol/internal/grpc";
import type { ChannelCall, GrpcChannel } from "../channels/channel.js";

const ignore = (): void => undefined;

/** Sends a health check to test the connection itself, so any answer will do, a refusal included. */
export function sendProbe(channel: GrpcChannel, onAnswer: () => void, onWritten = ignore): ChannelCall {
  const head = { path: METHOD_PATHS.serverLive, headers: {}, compression: undefined };
  const call = channel.open(head, { onHeaders: ignore, onMessage: onAnswer, onEnd: onAnswer });
  call.send(Buffer.alloc(PREFIX_BYTES), onWritten);
  call.halfClose();
  return call;
}
