import type { Socket } from "node:net";
import { unrefTimer } from "@x/protocol/internal";

const CHECK_MS = 10;
/** Less than any socket holds. A client that makes a small call now and then has no timer to pay for. */
const UNWATCHED_BYTES = 16 * 1024;

/**
 * Node's HTTP/2 stops reading a connection while a write to it is blocked. If the server runs on Node too, and both send
 * more than the sockets hold, each would wait for the other for ever. So a socket that is stuck is made to read.
 */
export class StallGuard {
  readonly #socket: Socket;
  #writes = 0;
  #hasWritten = false;
  #unwatchedBytes = 0;
  #bytesAtLastCheck: number | undefined;
  #timer: ReturnType<typeof setInterval> | undefined;

  constructor(socket: Socket) {
    this.#socket = socket;
  }

  onWriteStart(bytes: number): void {
    this.#writes++;
    this.#hasWritten = true;
    if ((this.#unwatchedBytes += bytes) < UNWATCHED_BYTES) return;
    this.#unwatchedBytes = 0;
    this.#timer ??= unrefTimer(setInterval(() => this.#check(), CHECK_MS));
  }

  onWriteEnd(): void {
    this.#writes--;
  }

  /** Stops watching until the next write. */
  stop(): void {
    clearInterval(this.#timer);
    this.#timer = this.#bytesAtLastCheck = undefined;
  }

  #check(): void {
    const socket = this.#socket;
    if (socket.destroyed) return this.stop();
    // A write that was cancelled counts as ended, though it may still block the socket. So the last check also resumes.
    const isLast = this.#writes === 0 && !this.#hasWritten;
    this.#hasWritten = false;
    if (isLast || socket.bytesWritten === this.#bytesAtLastCheck) socket.pause().resume();
    this.#bytesAtLastCheck = socket.bytesWritten;
    if (isLast) this.stop();
  }
}
