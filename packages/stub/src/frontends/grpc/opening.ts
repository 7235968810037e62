// Node's HTTP/2 stops reading a connection while a write to it is blocked. When both ends run on Node and each writes
// more than the sockets hold, they wait for each other for ever. Our own HTTP/2 channel breaks such a stall itself, but
// a client on grpc-js has no way to, so the server keeps reading for it.
import type { Socket } from "node:net";
import { Duplex } from "node:stream";

const PREFACE = Buffer.from("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
const SETTINGS_START = PREFACE.length + 9;
const SETTING_BYTES = 6;
const INITIAL_WINDOW_SIZE = 4;
/** Sockets hold this much, so a client with no wider a window never blocks the server's writes. */
const DEFAULT_WINDOW_BYTES = 65_535;

/**
 * Waits for a client's first bytes, and gives what the HTTP/2 session is to run on. `windowBytes` is how much the
 * client may send before the session has read it.
 */
export function awaitOpening(socket: Socket, windowBytes: number, onOpened: (connection: Duplex) => void): void {
  let opening: Buffer = Buffer.alloc(0);
  const onData = (chunk: Buffer): void => {
    opening = Buffer.concat([opening, chunk]);
    if (isIncomplete(opening)) return;
    socket.off("data", onData).pause().unshift(opening);
    onOpened(isGrpcJsWithWideWindow(opening) ? alwaysReading(socket, 2 * windowBytes) : socket);
  };
  socket.on("data", onData);
}

function isIncomplete(opening: Buffer): boolean {
  const known = Math.min(opening.length, PREFACE.length);
  if (PREFACE.compare(opening, 0, known, 0, known) !== 0) return false;
  return opening.length < SETTINGS_START + (hasOneSetting(opening) ? SETTING_BYTES : 0);
}

function hasOneSetting(opening: Buffer): boolean {
  return opening.length >= SETTINGS_START && opening.readUIntBE(PREFACE.length, 3) === SETTING_BYTES;
}

/** grpc-js sends one setting, its window. Another client that does the same only costs a copy of its bytes. */
function isGrpcJsWithWideWindow(opening: Buffer): boolean {
  if (opening.length < SETTINGS_START + SETTING_BYTES || !hasOneSetting(opening)) return false;
  const isWindow = opening.readUInt16BE(SETTINGS_START) === INITIAL_WINDOW_SIZE;
  return isWindow && opening.readUInt32BE(SETTINGS_START + 2) > DEFAULT_WINDOW_BYTES;
}

/** The socket behind a buffer that goes on filling, up to `bufferBytes`, while the session is not reading. */
function alwaysReading(socket: Socket, bufferBytes: number): Duplex {
  const buffered = new Duplex({
    readableHighWaterMark: bufferBytes,
    read: () => void socket.resume(),
    writev(pieces, done) {
      socket.cork();
      pieces.forEach(({ chunk }, index) =>
        socket.write(chunk as Buffer, index === pieces.length - 1 ? done : undefined),
      );
      socket.uncork();
    },
    final: (done) => void socket.end(done),
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  socket.on("data", (chunk: Buffer) => buffered.push(chunk) || socket.pause());
  socket.on("close", () => buffered.destroy());
  socket.resume();
  return buffered.on("error", () => undefined);
}
