import { type ClientHttp2Session, type ClientHttp2Stream, constants, type IncomingHttpHeaders } from "node:http2";
import type { InferenceError, Limits } from "@x/protocol";
import { invalidArgument, messageOf, toInferenceError } from "@x/protocol/internal";
import { forgetWhenClosed, malformedReply, type SpareFrames, STOPPING_TRAILER } from "@x/protocol/grpc";
import {
  ACCEPTED_ENCODINGS,
  compressFrame,
  decodeDetails,
  MessageReader,
  type MessageSink,
} from "@x/protocol/internal/grpc";
import type { CallHead, ChannelCall, ChannelListener, Outcome } from "../channel.js";
import type { StallGuard } from "./stall-guard.js";

const OK: Outcome = { kind: "status", code: 0, details: "", isStopping: false };
const ignore = (): void => undefined;

/** What a call needs of its channel. */
export interface ChannelAccess {
  readonly limits: Limits;
  readonly spares: SpareFrames;
  readonly guard: StallGuard | undefined;
  /** Whether the connection has gone, in which case the channel is about to say why. */
  readonly isLost: boolean;
  onCallEnd(call: Http2Call): void;
}

/** One gRPC call on an HTTP/2 stream. */
export class Http2Call implements ChannelCall, MessageSink {
  /** 0 until the call has a stream. */
  streamId = 0;
  readonly #owner: ChannelAccess;
  readonly #head: CallHead;
  readonly #listener: ChannelListener;
  #stream: ClientHttp2Stream | undefined;
  #reader: MessageReader | undefined;
  #unsent: Buffer | undefined;
  #onWritten: (() => void) | undefined;
  #isWriting = false;
  #isHalfClosed = false;
  /** The server's status. It is reported once the messages before it have been read. */
  #status: Outcome | undefined;
  #hasReadAll = false;
  #isOver = false;

  constructor(owner: ChannelAccess, head: CallHead, listener: ChannelListener) {
    this.#owner = owner;
    this.#head = head;
    this.#listener = listener;
  }

  /** Opens the stream, and sends what has been waiting for it. */
  start(session: ClientHttp2Session): void {
    if (this.#isOver) return;
    if (session.closed || session.destroyed) return this.end({ kind: "untaken" });
    const { path, headers, compression } = this.#head;
    let stream: ClientHttp2Stream;
    try {
      stream = this.#stream = session.request({
        ":method": "POST",
        ":path": path,
        "user-agent": "xinfer",
        ...headers,
        "content-type": "application/grpc",
        te: "trailers",
        "grpc-accept-encoding": ACCEPTED_ENCODINGS,
        "grpc-encoding": compression,
      });
    } catch (cause) {
      const error = invalidArgument(`the headers cannot be sent: ${messageOf(cause)}`, { cause, delivery: "not-run" });
      return this.end({ kind: "error", error });
    }
    this.streamId = stream.id ?? 1;
    stream.on("response", (reply) => this.#onResponse(stream, reply));
    stream.on("trailers", (trailers: IncomingHttpHeaders) => this.#onTrailers(trailers));
    stream.on("close", () => this.#onClose(stream));
    stream.on("error", ignore);
    forgetWhenClosed(stream);
    this.#flush();
  }

  send(frame: Buffer, onWritten: () => void): void {
    const { compression } = this.#head;
    this.#onWritten = onWritten;
    if (!compression) return this.#queue(frame);
    compressFrame(frame, compression).then(
      (packed) => this.#queue(packed),
      (error: unknown) => this.end({ kind: "error", error: toInferenceError(error) }),
    );
  }

  halfClose(): void {
    this.#isHalfClosed = true;
    this.#flush();
  }

  read(): void {
    this.#reader?.read();
  }

  cancel(): void {
    this.#release();
  }

  /** Ends the call now, and resets its stream if that is open. */
  end(outcome: Outcome): void {
    if (this.#isOver) return;
    this.#release();
    this.#listener.onEnd(outcome);
  }

  /** Ends the call, unless all of its reply is here and only waits to be read. */
  onConnectionLost(outcome: Outcome): void {
    if (!this.#hasWholeReply) this.end(outcome);
  }

  onMessage(bytes: Uint8Array): void {
    this.#listener.onMessage(bytes);
  }

  onEnd(error: InferenceError | undefined, isCutShort: boolean): void {
    const status = this.#status;
    this.#hasReadAll = true;
    if (error) return this.end({ kind: "error", error: malformedReply(error) });
    if (status?.kind === "status" && status.code === 0 && isCutShort)
      return this.end({ kind: "error", error: malformedReply("it ends in the middle of a message") });
    if (status) return this.end(status);
    // Node also ends the reading side of a stream that has been reset, and then says why.
    if (!this.#stream!.closed && !this.#stream!.destroyed) this.end(NO_STATUS);
  }

  get #hasWholeReply(): boolean {
    return this.#status !== undefined && this.#reader?.hasEnded === true && !this.#hasReadAll;
  }

  #queue(frame: Buffer): void {
    this.#unsent = frame;
    this.#flush();
  }

  #flush(): void {
    const stream = this.#stream;
    if (!stream || this.#isOver || stream.writableEnded || stream.destroyed) return;
    if (this.#unsent) {
      this.#isWriting = true;
      this.#owner.guard?.onWriteStart(this.#unsent.length);
      stream.write(this.#unsent, () => this.#afterWrite());
      this.#unsent = undefined;
    }
    const isCompressing = this.#onWritten !== undefined && !this.#isWriting;
    if (this.#isHalfClosed && !isCompressing) stream.end();
  }

  #afterWrite(): void {
    const onWritten = this.#onWritten;
    this.#onWritten = undefined;
    this.#stopWriting();
    if (!this.#isOver) onWritten?.();
  }

  #stopWriting(): void {
    if (this.#isWriting) this.#owner.guard?.onWriteEnd();
    this.#isWriting = false;
  }

  #onResponse(stream: ClientHttp2Stream, headers: IncomingHttpHeaders): void {
    if (this.#isOver) return;
    const status = statusIn(headers);
    if (status) return this.end((this.#status = status));
    const httpStatus = Number(headers[":status"]);
    if (httpStatus !== 200 || headers["content-type"]?.startsWith("application/grpc") === false)
      return this.end({ kind: "not-grpc", httpStatus });
    this.#listener.onHeaders();
    const { limits, spares } = this.#owner;
    const encoding = headers["grpc-encoding"] as string | undefined;
    this.#reader = new MessageReader(stream, { limits, spares, encoding, subject: "reply" }, this);
    this.#reader.read();
  }

  #onTrailers(trailers: IncomingHttpHeaders): void {
    this.#status = statusIn(trailers) ?? NO_STATUS;
    this.#reader?.takeRest();
  }

  #onClose({ rstCode }: ClientHttp2Stream): void {
    if (this.#isOver || this.#hasWholeReply) return;
    // The session's own error, which has the reason, comes after its streams have closed.
    if (this.#owner.isLost) setImmediate(() => this.end({ kind: "connection-lost", reason: "Connection dropped" }));
    else if (rstCode === constants.NGHTTP2_REFUSED_STREAM) this.end({ kind: "untaken" });
    else if (rstCode === constants.NGHTTP2_ENHANCE_YOUR_CALM) this.end({ kind: "excessive-load", forPings: false });
    else this.end(rstCode ? { kind: "reset", reason: `RST_STREAM with code ${rstCode}` } : NO_STATUS);
  }

  #release(): void {
    const stream = this.#stream;
    this.#isOver = true;
    this.#unsent = undefined;
    this.#reader?.stop();
    if (stream && !stream.destroyed) {
      stream.resume();
      // Once the server has finished, ending our side closes the stream without a reset, which servers count.
      if (!this.#status || this.#isWriting) stream.close(constants.NGHTTP2_CANCEL);
      // A second end() would cost an Error and its stack trace.
      else if (!stream.writableEnded) stream.end();
    }
    this.#stopWriting();
    this.#owner.onCallEnd(this);
  }
}

const NO_STATUS: Outcome = { kind: "reset", reason: "it ended without a gRPC status" };

function statusIn(headers: IncomingHttpHeaders): Outcome | undefined {
  const code = headers["grpc-status"];
  if (code === undefined) return undefined;
  const isStopping = headers[STOPPING_TRAILER] !== undefined;
  if (code === "0" && !isStopping) return OK;
  const details = decodeDetails(String(headers["grpc-message"] ?? ""));
  const number = /^\d+$/.test(String(code)) ? Number(code) : -1;
  const cause = Object.assign(new Error(details), { code: number, details, trailers: { ...headers } });
  return { kind: "status", code: number, details, isStopping, cause };
}
