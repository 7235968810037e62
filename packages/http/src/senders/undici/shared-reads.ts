import type { OnReadOpts, Socket } from "node:net";

const READ_BYTES = 256 * 1024;
/** Holds the head of nearly any reply, and is small enough for Node's buffer pool. */
const HEAD_BYTES = 2048;

/** One buffer serves every socket of the thread: each read is used up before the next one begins. */
let readBuffer: Buffer | undefined;
let isLent = false;

/** What a socket's reads are for. */
export interface ReadTarget {
  readonly socket: Socket | undefined;
  /** Whether the next bytes are of a body that is copied out at once, so that nothing will keep a view of them. */
  readonly copiesReads: boolean;
}

/**
 * The `onread` option of a socket that reads into reused memory. A plain socket allocates each chunk, and fresh memory
 * is most of what a large reply costs. Only bytes of a body that is copied at once are lent. A reply's head, a stream's
 * events and whatever is left unread go to the socket's reader as copies.
 */
export function sharedReads(target: ReadTarget): OnReadOpts {
  const buffer = (readBuffer ??= Buffer.allocUnsafeSlow(READ_BYTES));
  return {
    buffer,
    callback(byteSize) {
      const socket = target.socket!;
      for (let start = 0; start < byteSize && !socket.destroyed;) {
        const lends = target.copiesReads;
        const end = lends || start > 0 ? byteSize : Math.min(byteSize, HEAD_BYTES);
        const bytes = buffer.subarray(start, end);
        isLent = lends;
        socket.push(lends ? bytes : Buffer.from(bytes));
        // The stream would announce the bytes only on the next tick, when the buffer may hold another socket's.
        socket.emit("readable");
        isLent = false;
        if (lends && socket.readableLength > 0) socket.unshift(Buffer.from(socket.read() as Buffer));
        start = end;
      }
      return socket.readableLength < READ_BYTES;
    },
  };
}

/** Whether a chunk is a view of the shared buffer that has outlived its read, and so may show other bytes. */
export function isStaleRead(chunk: Uint8Array): boolean {
  return !isLent && chunk.buffer === readBuffer?.buffer;
}
