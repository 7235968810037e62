import { ResponseStream, type StreamSink } from "./response-stream.js";

/** A stream for the other xinfer packages, to which the constructor is hidden. `write` runs at the first read. */
export function createStream<T>(write: (sink: StreamSink<T>) => Promise<void>): ResponseStream<T> {
  return new ResponseStream(write);
}
