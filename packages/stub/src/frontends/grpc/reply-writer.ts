import { constants, type OutgoingHttpHeaders, type ServerHttp2Stream } from "node:http2";
import type { InferenceError } from "@x/protocol";
import { type Deferred, deferred, releaseMemory, STATUS_NAMES } from "@x/protocol/internal";
import { type EncodedMessage, forgetWhenClosed, SpareFrames } from "@x/protocol/grpc";
import { ACCEPTED_ENCODINGS, compressFrame, encodeDetails } from "@x/protocol/internal/grpc";
import type { Account } from "../../budget/account.js";

/** How hard replies are compressed, in Triton's words. */
export type CompressionLevel = "none" | "low" | "medium" | "high";

const ZLIB_LEVELS = { low: 1, medium: 6, high: 9 };
const SMALLEST_COMPRESSED_BYTES = 256;
/** Replies may be this far ahead of the socket before their sender has to wait. */
const UNSENT_BYTES = 256 * 1024;
const MESSAGE_OVERHEAD_BYTES = 256;
/** A smaller reply is copied into one frame, which costs less than writing its pieces. */
const PIECES_FROM_BYTES = 16 * 1024;
/** Nothing is ever given back to it, so each frame is new. */
const NEW_FRAMES = new SpareFrames();

const HEADERS = {
  ":status": 200,
  "content-type": "application/grpc+proto",
  "grpc-accept-encoding": ACCEPTED_ENCODINGS,
};
const PLAIN_HEADERS = { ...HEADERS, "grpc-encoding": "identity" };
const GZIP_HEADERS = { ...HEADERS, "grpc-encoding": "gzip" };
const WITH_TRAILERS = { waitForTrailers: true, sendDate: false };
const OK = { "grpc-status": "0" };

/** The sending side of one call: its headers, its replies with back-pressure, and its status. */
export class ReplyWriter {
  readonly #stream: ServerHttp2Stream;
  readonly #account: Account;
  readonly #level: number | undefined;
  #onClosed: (() => void) | undefined;
  /** Compressing happens off the event loop, so replies and the status wait their turn. */
  #turn: Promise<void> | undefined;
  #unsentBytes = 0;
  #room: Deferred<void> | undefined;

  /** `onClosed` runs once, when the stream has closed or been reset. */
  constructor(stream: ServerHttp2Stream, account: Account, compression: CompressionLevel, onClosed: () => void) {
    this.#stream = stream;
    this.#account = account;
    this.#level = compression === "none" ? undefined : ZLIB_LEVELS[compression];
    this.#onClosed = onClosed;
    stream.on("close", () => this.#close());
    forgetWhenClosed(stream);
  }

  /** Whether nothing more can be sent. */
  get isReset(): boolean {
    return this.#stream.closed || this.#stream.destroyed;
  }

  /** While the caller is not keeping up, a promise for when it has caught up. */
  get room(): Promise<void> | undefined {
    return this.#room?.promise;
  }

  /** Sends a reply, and frees `spent` once the socket has taken it. */
  send(message: EncodedMessage, spent: readonly ArrayBufferLike[] | undefined): void {
    const level = this.#level;
    const isWhole = level !== undefined || message.length < PIECES_FROM_BYTES;
    const pieces = isWhole ? [message.toFrame(NEW_FRAMES)] : message.toFramePieces();
    const weight = message.length + MESSAGE_OVERHEAD_BYTES;
    this.#account.send(weight);
    this.#unsentBytes += weight;
    if (this.#unsentBytes > UNSENT_BYTES) this.#room ??= deferred();
    const onWritten = (error?: Error | null): void => {
      // On a destroyed stream, Node calls a write done while the socket may still be reading it.
      if (!error && !this.#stream.destroyed) spent?.forEach(releaseMemory);
      this.#account.sent(weight);
      if ((this.#unsentBytes -= weight) <= UNSENT_BYTES) this.makeRoom();
    };
    if (level === undefined) return this.#write(pieces, onWritten);
    this.#inTurn(async () => {
      const plain = pieces[0]!;
      const isWorthIt = plain.length >= SMALLEST_COMPRESSED_BYTES && !this.isReset;
      const packed = isWorthIt ? await compressFrame(plain, "gzip", level) : plain;
      this.#write([packed.length < plain.length ? packed : plain], onWritten);
    });
  }

  /** Sends the status after the replies: `error`, or else OK. `trailer` is the name of one more, set to "true". */
  end(error: InferenceError | undefined, trailer?: string): void {
    let status: OutgoingHttpHeaders = trailer === undefined ? OK : { ...OK, [trailer]: "true" };
    if (error)
      status = { "grpc-status": STATUS_NAMES.indexOf(error.code), "grpc-message": encodeDetails(error.details) };
    if (this.#turn) this.#inTurn(() => this.#sendStatus(status));
    else this.#sendStatus(status);
  }

  /** Drops the replies that have not left, and tells the caller that it has used too much. */
  reset(): void {
    this.#stream.close(constants.NGHTTP2_ENHANCE_YOUR_CALM);
    this.#close();
  }

  /** Lets go of whoever waits for `room`. */
  makeRoom(): void {
    this.#room?.resolve();
    this.#room = undefined;
  }

  #inTurn(step: () => Promise<void> | void): void {
    this.#turn = Promise.resolve(this.#turn)
      .then(step)
      .catch(() => this.#stream.close(constants.NGHTTP2_INTERNAL_ERROR));
  }

  #write(pieces: readonly Uint8Array[], onWritten: (error?: Error | null) => void): void {
    const stream = this.#stream;
    if (this.isReset) return;
    if (!stream.headersSent) stream.respond(this.#level === undefined ? PLAIN_HEADERS : GZIP_HEADERS, WITH_TRAILERS);
    const last = pieces.length - 1;
    stream.cork();
    for (let index = 0; index < last; index++) stream.write(pieces[index]);
    stream.write(pieces[last], onWritten);
    stream.uncork();
  }

  #sendStatus(status: OutgoingHttpHeaders): void {
    const stream = this.#stream;
    if (this.isReset) return;
    if (!stream.headersSent) {
      stream.respond({ ...HEADERS, ...status }, { endStream: true });
      return this.#afterStatus();
    }
    stream.on("wantTrailers", () => {
      stream.sendTrailers(status);
      this.#afterStatus();
    });
    stream.end();
  }

  /** A caller that is still sending is told to stop, once Node has sent the status, which it does on its next turn. */
  #afterStatus(): void {
    const stream = this.#stream;
    if (stream.readableEnded) return;
    setImmediate(() => {
      if (!this.isReset && stream.state.remoteClose !== 1) stream.close(constants.NGHTTP2_NO_ERROR);
    });
  }

  #close(): void {
    const onClosed = this.#onClosed;
    this.#onClosed = undefined;
    onClosed?.();
  }
}
