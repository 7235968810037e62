// gRPC on `node:http2`, as the client's channel and the server's front end share it. It is not public API.
export { ACCEPTED_ENCODINGS, compressFrame } from "./compression.js";
export { decodeDetails, encodeDetails, formatTimeout, parseTimeout } from "./headers.js";
export { PREFIX_BYTES } from "./frame-reader.js";
export { HTTP2_FRAME_BYTES, MessageReader, type MessageReaderOptions, type MessageSink } from "./message-reader.js";
export { type PingOptions, startPings } from "./pings.js";
